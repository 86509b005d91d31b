"""Rounding rows to 8 bits, and the bounds on a true distance that the rounded rows give.

A row x is kept as `centre + scale * code`, in units of 1 / gain, with the length of its rounding
error. For every metric, an estimate is `offset_q + offset_x - weight_q * scale_x * sum`, where `sum`
is the tile's integer result. By the triangle inequality the true distance lies within the two
errors of it; for inner product, Cauchy-Schwarz gives `slack_q * slack_x`. The errors are measured,
not assumed, so any grid is correct and a poor one is only slow. Small whole numbers round with no
error at all, and their bounds meet.

In many dimensions, distances crowd together and 8 bits leave too many rows in doubt. A fine grid has
16-bit codes, for the metrics that are dot products. Its tile takes twice as long.
"""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, spaced_sample, unit_rows
from nearbench.base.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, INNER_PRODUCT, MANHATTAN
from nearbench.kernels.compile import add, add_product, helper, inlined, larger
from nearbench.kernels.tile import AIM_PER_OFFSET, AIM_PER_SLACK, AIM_THRESHOLD

# Wider rows could overflow the tile's 32-bit sums.
MOST_CODED_COLUMNS = 65_000
# The product of two rows of fine codes of this length, with their rounding, fits those sums.
_FINE_LENGTH = 46_000
# Covers the rounding of the tile's float32 test: a few operations of 6e-8 each.
_FLOAT32_ROUNDING = 2e-6
# Past this, in grid units, squares could overflow float32, and the row skips the tile's test.
_LONGEST = 1e12

# The fields of a query's terms.
QUERY_WEIGHT = 0
QUERY_OFFSET = 1
QUERY_SLACK = 2
QUERY_FIELDS = 3


class Grid(NamedTuple):
    centre: Array
    centre_length: float
    gain: float  # a power of two, so that applying it is exact
    step: float  # shared by all rows, or 0 where each row has its own scale
    whole: bool
    fine: bool = False


def fit_grid(vectors: Array, metric: int) -> Grid:
    sample = spaced_sample(vectors, 255)
    sample = (unit_rows(sample) if metric == COSINE else sample).astype(np.float64)
    low, high = sample.min(), sample.max()
    whole = metric != COSINE and high - low <= 255 and abs(low) < 1000 and not (sample != sample.round()).any()
    if whole:
        gain = 2.0 ** np.floor(np.log2(255 / max(high - low, 1)))
        step = 1.0
        middle = low * gain + 128 if low >= 0 else np.ceil((low + high) * gain / 2)
        centre = np.full(sample.shape[1], middle)
    else:
        sample.sort(axis=0)
        shared = metric in (MANHATTAN, CHEBYSHEV)
        middle = (sample[0] + sample[-1]) / 2 if shared else sample[len(sample) // 2]
        extents = np.abs(sample - middle).max(axis=1)
        extent = max(extents.max() if shared else np.median(extents), 1e-9 * np.abs(middle).max(), 1e-100)
        gain = 2.0 ** -np.ceil(np.log2(extent))
        centre = middle * gain
        # The margin leaves room for rows that lie beyond the sample.
        step = float(np.float32(1.2 * extent * gain / 127)) if shared else 0.0
    return Grid(centre, float(np.sqrt(np.square(centre).sum())), float(gain), step, bool(whole))


@helper
def round_row(metric: int, grid: Grid, values: Array, codes: Array) -> tuple[float, float, float, float]:
    """Fill `codes` and return the row's scale, offset, error and length. 8-bit codes are biased by 128."""
    centre = grid.centre
    gain = grid.gain
    columns = len(values)
    scale = grid.step or _own_scale(grid, values)
    inverse = 1 / scale
    error = offset = 0.0
    if metric == MANHATTAN or metric == CHEBYSHEV:  # noqa: SIM109 (numba compiles `in` slowly)
        widest = 0.0
        for column in range(columns):
            code, miss = _round(values[column] * gain, centre[column], scale, inverse, 127.0)
            codes[column] = np.int32(code) + 128
            offset = add(offset, code + 128)
            error = add(error, abs(miss))
            widest = larger(widest, abs(miss))
        if metric == MANHATTAN:
            offset *= scale
        else:
            offset = 0.0
            error = widest
        length = 255.0 * columns * scale + error
    else:
        if grid.fine:
            # A row too long for its scale could overflow the sums, so it gets zeros and an error to match.
            inverse = inverse if scale < _LONGEST / 128 else 0.0
            squares, error = _round_for_products(grid, values, scale, inverse, 32767.0, 0, codes.view(np.int16))
        else:
            squares, error = _round_for_products(grid, values, scale, inverse, 127.0, 128, codes)
        offset = squares * scale * scale
        error = np.sqrt(error)
        length = np.sqrt(offset) + error
    if metric == COSINE or metric == INNER_PRODUCT:  # noqa: SIM109
        along_centre = largest = 0.0
        for column in range(columns):
            along_centre = add(along_centre, centre[column] * (values[column] * gain - centre[column]))
            largest = larger(largest, abs(values[column]))
        if metric == INNER_PRODUCT:
            offset = -along_centre
        elif not largest:
            error += gain  # a zero row is at sqrt(2) from everything, wherever its codes put it
    if error or not grid.whole:
        # Room for float64 rounding here, in the estimate's cancellation and in the true distance.
        error += 2e-7 * (length + scale) + 4e-16 * columns * grid.centre_length
    return scale, offset, error, length


@inlined
def _own_scale(grid: Grid, values: Array) -> float:
    extent = 1e-8
    squares = 0.0
    for column in range(len(values)):
        value = values[column] * grid.gain - grid.centre[column]
        extent = larger(extent, abs(value))
        squares = add_product(squares, value, value)
    scale = max(extent / 32767, np.sqrt(squares) / _FINE_LENGTH) if grid.fine else extent / 127
    return np.float64(np.float32(min(scale, _LONGEST / 127)))


@inlined
def _round(value: float, centre: float, scale: float, inverse: float, top: float) -> tuple[float, float]:
    code = np.rint(-larger(-larger((value - centre) * inverse, -top - 1), -top))
    return code, value - (centre + scale * code)


@inlined
def _round_for_products(
    grid: Grid, values: Array, scale: float, inverse: float, top: float, bias: int, codes: Array
) -> tuple[float, float]:
    """The sums of the squares of the codes, and of their errors."""
    squares = error = 0.0
    for column in range(len(values)):
        code, miss = _round(values[column] * grid.gain, grid.centre[column], scale, inverse, top)
        codes[column] = np.int32(code) + bias
        squares = add_product(squares, code, code)
        error = add_product(error, miss, miss)
    return squares, error


@inlined
def _product_terms(grid: Grid, length: float) -> tuple[float, float]:
    """A row's typical error for each unit of length, and its share of a dot product's rounding."""
    typical = 2.0**-12 if grid.whole or grid.fine else 2.0**-7
    return typical, np.sqrt(1e-15 * len(grid.centre)) * (length + grid.centre_length)


@inlined
def row_gates(metric: int, grid: Grid, offset: float, error: float, length: float) -> tuple[float, float]:
    """A row's GATE_SLACK and GATE_OFFSET, each widened so that float32 rounding can only let more rows pass."""
    if metric == INNER_PRODUCT:
        typical, rounding = _product_terms(grid, length)
        error = max(error, typical * length) + rounding
    slack = error * (1 + _FLOAT32_ROUNDING)
    lowered = offset - abs(offset) * _FLOAT32_ROUNDING
    if metric == EUCLIDEAN or metric == COSINE:  # noqa: SIM109
        lowered -= slack * slack
    return slack, lowered if length < _LONGEST and abs(lowered) < _LONGEST**2 else np.nan


@inlined
def query_terms(
    metric: int, grid: Grid, scale: float, offset: float, error: float, length: float
) -> tuple[float, float, float]:
    """A query's weight, offset and slack."""
    if metric == INNER_PRODUCT:
        typical, rounding = _product_terms(grid, length)
        slack = length + (error + _FLOAT32_ROUNDING * length) / typical + rounding
        return scale, offset - grid.centre_length**2, slack
    if metric == MANHATTAN:
        return 2.0, offset, error
    if metric == CHEBYSHEV:
        return 1.0, offset, error
    return 2 * scale, offset, error


@inlined
def aim(metric: int, gain: float, terms: Array, limit: float, aims: Array) -> None:
    """Set the tile's test so that it passes every row whose lower bound may be under `limit`."""
    weight = terms[QUERY_WEIGHT]
    offset = terms[QUERY_OFFSET]
    slack = terms[QUERY_SLACK]
    # A row's estimate may be as high as `allowed`, plus `per_slack` times its own slack.
    if metric == INNER_PRODUCT:
        per_slack = slack
        allowed = limit * gain * gain
    elif metric == MANHATTAN or metric == CHEBYSHEV:  # noqa: SIM109
        per_slack = 1.0
        allowed = limit * gain + slack
    else:
        radius = (np.sqrt(2 * limit + 2e-12) if metric == COSINE else limit) * gain + slack
        per_slack = 2 * radius
        allowed = radius * radius
    threshold = offset - allowed - (abs(offset) + abs(allowed)) * _FLOAT32_ROUNDING - 1e-20
    fits_float32 = abs(threshold) + per_slack + weight < _LONGEST**2
    inverse = 1 / weight
    aims[AIM_PER_SLACK] = per_slack * inverse * (1 + _FLOAT32_ROUNDING)
    aims[AIM_PER_OFFSET] = -inverse
    aims[AIM_THRESHOLD] = threshold * inverse if fits_float32 else np.nan


@inlined
def bounds(metric: int, unit: float, estimate: float, query_slack: float, slack: float) -> tuple[float, float]:
    """The least and the most that the float64 distance can be. `unit` is 1 / gain."""
    if metric == INNER_PRODUCT:
        spread = query_slack * slack
        return (estimate - spread) * unit * unit, (estimate + spread) * unit * unit
    if metric == EUCLIDEAN or metric == COSINE:  # noqa: SIM109
        estimate = np.sqrt(max(estimate, 0.0))
    lower = max(estimate - query_slack - slack, 0.0) * unit
    upper = (estimate + query_slack + slack) * unit
    if metric == COSINE:
        return lower * lower / 2 - 1e-12, upper * upper / 2 + 1e-12
    return lower, upper

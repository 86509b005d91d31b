"""Float64 distances between a query and chosen rows: what "exact" means in nearbench."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, read_only, row_blocks
from nearbench.base.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, INNER_PRODUCT, MANHATTAN
from nearbench.kernels.compile import add, add_product, fetch, helper, inlined, kernel, larger, prefetch
from nearbench.kernels.heap import offer, sort_heap

_STORED_TYPES = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint8), np.dtype(np.int16))
_NOTHING = [read_only(np.empty((0, 0), dtype)) for dtype in _STORED_TYPES]


class Rows(NamedTuple):
    """A matrix in one of four types, the others empty, so that each kernel compiles once."""

    singles: Array
    doubles: Array
    octets: Array
    shorts: Array


def stored_type(matrix: Array) -> np.dtype:
    if matrix.dtype in _STORED_TYPES:
        return matrix.dtype
    return _STORED_TYPES[0 if np.can_cast(matrix.dtype, np.float32) else 1]


def as_rows(matrix: Array) -> Rows:
    dtype = stored_type(matrix)
    members = _NOTHING.copy()
    members[_STORED_TYPES.index(dtype)] = read_only(np.require(matrix, dtype, ["C", "A"]))
    return Rows(*members)


def compact(matrix: Array) -> Array:
    """The same values as uint8 if that loses nothing, as with pixels and SIFT; else the matrix itself."""
    octets = np.empty(matrix.shape, np.uint8)
    with np.errstate(invalid="ignore"):
        for block in row_blocks(matrix):
            octets[block] = matrix[block]
            if not np.array_equal(octets[block], matrix[block]):
                return matrix
    return octets


@inlined
def row_count(rows: Rows) -> int:
    return len(rows.singles) + len(rows.doubles) + len(rows.octets) + len(rows.shorts)


@inlined
def single_rows(matrix: Array, other: Rows) -> Rows:
    """`as_rows` of a read-only float32 matrix, inside a kernel. Any `other` lends its types."""
    return Rows(matrix, other.doubles[:0], other.octets[:0], other.shorts[:0])


@inlined
def _copy(source: Array, values: Array) -> None:
    for column in range(len(source)):
        values[column] = source[column]


@helper
def load_row(rows: Rows, row: int, metric: int, values: Array) -> None:
    """Widen a row into `values`; for cosine, to length 1 unless it is zero."""
    if len(rows.singles):
        _copy(rows.singles[row], values)
    elif len(rows.doubles):
        _copy(rows.doubles[row], values)
    elif len(rows.octets):
        _copy(rows.octets[row], values)
    else:
        _copy(rows.shorts[row], values)
    if metric == COSINE:
        squares = 0.0
        for column in range(len(values)):
            squares = add_product(squares, values[column], values[column])
        factor = 1 / np.sqrt(squares) if squares else 0.0
        for column in range(len(values)):
            values[column] *= factor


@inlined
def _distance(metric: int, query: Array, vector: Array) -> float:
    if metric == MANHATTAN:
        gaps = 0.0
        for column in range(len(query)):
            gaps = add(gaps, abs(query[column] - vector[column]))
        return gaps
    if metric == CHEBYSHEV:
        widest = 0.0
        for column in range(len(query)):
            widest = larger(widest, abs(query[column] - vector[column]))
        return widest
    real = query.dtype.type
    total = squares = real(0)
    if metric == EUCLIDEAN:
        for column in range(len(query)):
            gap = query[column] - real(vector[column])
            total = add_product(total, gap, gap)
        return np.sqrt(total)
    for column in range(len(query)):
        value = real(vector[column])
        total = add_product(total, query[column], value)
        squares = add_product(squares, value, value)
    if metric == INNER_PRODUCT:
        return 0.0 - total
    return max(0.0, 1 - total / np.sqrt(squares)) if squares else 1.0


@inlined
def _measure(metric: int, query: Array, matrix: Array, chosen: Array, distances: Array) -> None:
    row_bytes = matrix.strides[0]
    start = np.int64(matrix.ctypes.data)
    # Chosen rows lie far apart, so keep about 4 kB of them on their way from memory.
    ahead = 1 + 4096 // max(row_bytes, 256)
    for slot in range(-ahead, len(chosen)):
        if slot + ahead < len(chosen):
            for offset in range(0, min(row_bytes, 4096), 64):
                prefetch(start + chosen[slot + ahead] * row_bytes + offset)
        if slot >= 0:
            distances[slot] = _distance(metric, query, matrix[chosen[slot]]) if chosen[slot] >= 0 else np.inf


@inlined
def fetch_row(rows: Rows, row: int) -> None:
    if len(rows.singles):
        fetch(rows.singles[row])
    elif len(rows.doubles):
        fetch(rows.doubles[row])
    elif len(rows.octets):
        fetch(rows.octets[row])
    else:
        fetch(rows.shorts[row])


@helper
def measure(metric: int, query: Array, rows: Rows, chosen: Array, distances: Array) -> None:
    """Distances from a query, as `load_row` gives it, to the chosen rows. Row -1 is infinitely far.

    The arithmetic is that of the query's type, so a float32 query is quicker and not exact.
    """
    if len(rows.singles):
        _measure(metric, query, rows.singles, chosen, distances)
    elif len(rows.doubles):
        _measure(metric, query, rows.doubles, chosen, distances)
    elif len(rows.octets):
        _measure(metric, query, rows.octets, chosen, distances)
    else:
        _measure(metric, query, rows.shorts, chosen, distances)


@kernel
def measure_candidates(
    metric: int,
    rows: Rows,
    queries: Rows,
    candidates: Array,
    measured: Array,
    values: Array,
    ids: Array,
    distances: Array,
) -> None:
    """Fill `measured`, and sort the best candidates into the heaps unless those have no columns."""
    for query in range(len(candidates)):
        load_row(queries, query, metric, values)
        measure(metric, values, rows, candidates[query], measured[query])
        if ids.shape[1]:
            for slot in range(candidates.shape[1]):
                offer(ids[query], distances[query], candidates[query, slot], measured[query, slot])
            sort_heap(ids[query], distances[query])

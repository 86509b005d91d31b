"""Chores that several adapters share, and the shift that the facade applies for all of them."""

import numpy as np

from nearbench.base.arrays import Array, spaced_sample
from nearbench.base.errors import InputError
from nearbench.base.metrics import METRICS


def effort_ladder(rows: int, k: int) -> list[int]:
    """Lengths of a graph's candidate list to propose: from k up, short of a quarter of the rows."""
    longer = [k * factor for factor in (2, 4, 10, 25, 80)]
    return [k, *(effort for effort in longer if 4 * effort < rows)]


def far_from_zero(vectors: Array, metric: str, spreads: float, distinct: bool = False) -> Array | None:
    """The middle of each column that lies that many spreads from zero, if shifting keeps the metric.

    With `distinct`, a repeated value counts once.
    """
    if not METRICS[metric].survives_shift:
        return None
    sample = np.sort(spaced_sample(vectors, 255), axis=0).astype(np.float64)
    if distinct:
        sample[1:][sample[1:] == sample[:-1]] = np.inf
        sample.sort(axis=0)
    # Quartiles that are values of the data: whole numbers stay whole, and outliers have no say.
    places = np.isfinite(sample).sum(axis=0) * np.array([[1], [2], [3]]) // 4
    low, middle, high = np.take_along_axis(sample, places, axis=0)
    shift = np.where(np.abs(middle) > spreads * (high - low), middle, 0.0)
    return shift if shift.any() else None


def shift_for(vectors: Array, metric: str) -> Array | None:
    """What to subtract so that float32 keeps the detail of wider values, such as timestamps."""
    if np.can_cast(vectors.dtype, np.float32):
        return None
    if 0 < np.abs(spaced_sample(vectors, 255)).max() < 1e-33:
        raise InputError("the values are all within ±1e-33, too small for the float32 that indexes take; scale them")
    # A repeated value, such as a filler of 0 or 1e9, has no detail to lose.
    return far_from_zero(vectors, metric, spreads=64, distinct=True)

"""The full rows on which a shortlist is measured, in the narrowest type that keeps neighbours in order."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors, aligned_zeros, row_blocks, unit_rows
from nearbench.base.metrics import COSINE, EUCLIDEAN
from nearbench.base.threads import in_parallel
from nearbench.kernels.clustered.space import FARTHEST
from nearbench.kernels.distance import Rows, as_rows, compact

_LARGEST_SHORT = 32767
# A 16-bit step may be this share of a narrow gap between neighbours. About one neighbour in 1,000 then changes.
_COARSEST_STEP = 0.1


class Originals(NamedTuple):
    """A query is measured as (query - shift) * gain, clipped at `farthest`, in the type of `blank`."""

    rows: Rows
    shift: Array
    gain: float
    farthest: float
    blank: Array


def _in_float64(rows: Array) -> Originals:
    return Originals(as_rows(rows), np.zeros(rows.shape[1]), 1.0, np.inf, np.empty(0))


def _in_float32(rows: Array, shift: Array, gain: float) -> Originals:
    return Originals(as_rows(rows), shift, gain, FARTHEST, np.empty(0, np.float32))


def keep_originals(vectors: Vectors, metric: int, narrow_gap: float, threads: int) -> Originals:
    no_shift = np.zeros(vectors.shape[1])
    narrowed = compact(vectors)
    if narrowed is not vectors:
        # The cosines of pixels can differ by less than float32 tells apart.
        return _in_float64(narrowed) if metric == COSINE else _in_float32(narrowed, no_shift, 1.0)
    shift = no_shift
    reach = 1.0
    if metric != COSINE:
        low = vectors.min(axis=0).astype(np.float64)
        high = vectors.max(axis=0).astype(np.float64)
        shift = (low + high) / 2 if metric == EUCLIDEAN else no_shift
        reach = float(max((high - shift).max(), (shift - low).max())) or 1.0
    gain = _LARGEST_SHORT / reach
    if 1 / gain > _COARSEST_STEP * narrow_gap:
        return _in_float64(vectors)
    shorts = aligned_zeros(vectors.shape, np.int16)

    def round_block(block: slice) -> None:
        values = unit_rows(vectors[block]) if metric == COSINE else vectors[block] - shift
        shorts[block] = np.rint(values * gain)

    in_parallel(round_block, list(row_blocks(vectors)), threads)
    # The length of a query changes no cosine, and no ranking by inner product.
    return _in_float32(shorts, shift, gain if metric == EUCLIDEAN else 1.0)

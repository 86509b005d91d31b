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
    row_gain: float  # a row is kept as (row - shift) * row_gain

    @property
    def matrix(self) -> Array:
        return max(self.rows, key=len)


def _in_float64(rows: Array) -> Originals:
    return Originals(as_rows(rows), np.zeros(rows.shape[1]), 1.0, np.inf, np.empty(0), 1.0)


def _in_float32(rows: Array, shift: Array, gain: float, row_gain: float) -> Originals:
    return Originals(as_rows(rows), shift, gain, FARTHEST, np.empty(0, np.float32), row_gain)


def keep_originals(vectors: Vectors, metric: int, narrow_gap: float, threads: int, headroom: float = 1) -> Originals:
    """Later rows may reach `headroom` times as far as these."""
    no_shift = np.zeros(vectors.shape[1])
    narrowed = compact(vectors)
    if narrowed is not vectors:
        # The cosines of pixels can differ by less than float32 tells apart.
        return _in_float64(narrowed) if metric == COSINE else _in_float32(narrowed, no_shift, 1.0, 1.0)
    shift = no_shift
    reach = 1.0
    if metric != COSINE:
        low = vectors.min(axis=0).astype(np.float64)
        high = vectors.max(axis=0).astype(np.float64)
        shift = (low + high) / 2 if metric == EUCLIDEAN else no_shift
        reach = headroom * float(max((high - shift).max(), (shift - low).max())) or 1.0
    gain = _LARGEST_SHORT / reach
    if is_too_coarse(gain, narrow_gap):
        return _in_float64(vectors)
    # The length of a query changes no cosine, and no ranking by inner product.
    query_gain = gain if metric == EUCLIDEAN else 1.0
    return _in_float32(_rounded(vectors, metric, shift, gain, threads), shift, query_gain, gain)


def is_too_coarse(row_gain: float, narrow_gap: float) -> bool:
    return 1 / row_gain > _COARSEST_STEP * narrow_gap


def _rounded(vectors: Vectors, metric: int, shift: Array, gain: float, threads: int) -> Array:
    shorts = aligned_zeros(vectors.shape, np.int16)

    def round_block(block: slice) -> None:
        values = unit_rows(vectors[block]) if metric == COSINE else vectors[block] - shift
        shorts[block] = np.rint(values * gain)

    in_parallel(round_block, list(row_blocks(vectors)), threads)
    return shorts


def kept_like(originals: Originals, vectors: Vectors, metric: int, threads: int) -> Array | None:
    """More rows in the same form, or None if it cannot hold them."""
    dtype = originals.matrix.dtype
    if dtype == np.uint8:
        narrowed = compact(vectors)
        return None if narrowed is vectors else narrowed
    if dtype != np.int16:
        return vectors
    if metric != COSINE:
        extremes = np.stack([vectors.min(axis=0), vectors.max(axis=0)])
        if np.abs(extremes - originals.shift).max() * originals.row_gain > _LARGEST_SHORT:
            return None
    return _rounded(vectors, metric, originals.shift, originals.row_gain, threads)


def restore(matrix: Array, shift: Array, row_gain: float, vectors: Vectors, threads: int) -> None:
    """Fill `vectors` with the rows, as nearly as they were kept."""
    is_shifted = shift.any()

    def restore_block(block: slice) -> None:
        if is_shifted:
            vectors[block] = matrix[block] / row_gain + shift
        else:
            np.multiply(matrix[block], np.float32(1 / row_gain), out=vectors[block])

    in_parallel(restore_block, list(row_blocks(matrix)), threads)

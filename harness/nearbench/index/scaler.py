"""Per-column scaling, fitted on the base rows alone."""

import numpy as np

from nearbench.base.arrays import Array, row_blocks
from nearbench.base.errors import InputError


class Scaler:
    """A constant column is only shifted."""

    _centre: Array
    _spread: Array

    def __init__(self, vectors: Array, scaling: str) -> None:
        if scaling not in ("minmax", "zscore"):
            raise InputError(f"scaling should be none, minmax or zscore, not {scaling!r}")
        low = vectors.min(axis=0).astype(np.float64)
        high = vectors.max(axis=0).astype(np.float64)
        self._centre = low
        spread = high - low
        if scaling == "zscore":
            self._centre = np.where(low == high, low, vectors.mean(axis=0, dtype=np.float64))
            squares = sum(np.square(vectors[block] - self._centre).sum(axis=0) for block in row_blocks(vectors))
            spread = np.sqrt(squares / len(vectors))
        self._spread = np.where(spread > 0, spread, 1.0)

    def __call__(self, matrix: Array) -> Array:
        result = np.empty(matrix.shape, np.result_type(matrix.dtype.newbyteorder("="), np.float32))
        for block in row_blocks(matrix):
            result[block] = (matrix[block] - self._centre) / self._spread
        return result

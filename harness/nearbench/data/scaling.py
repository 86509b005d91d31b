"""Per-column scaling, fitted on the base rows alone."""

from typing import Literal, get_args

import numpy as np

from nearbench.base.arrays import Array, row_blocks

type Scaling = Literal["none", "minmax", "zscore"]
SCALINGS: tuple[str, ...] = get_args(Scaling.__value__)


def scaled(vectors: Array, queries: Array, scaling: str) -> tuple[Array, Array]:
    """Both arrays scaled by the columns of `vectors`. A constant column is only shifted."""
    if scaling == "none":
        return vectors, queries
    low = vectors.min(axis=0).astype(np.float64)
    high = vectors.max(axis=0).astype(np.float64)
    centre = low
    spread = high - low
    if scaling == "zscore":
        centre = np.where(low == high, low, vectors.mean(axis=0, dtype=np.float64))
        squares = sum(np.square(vectors[block] - centre).sum(axis=0) for block in row_blocks(vectors))
        spread = np.sqrt(squares / len(vectors))
    spread = np.where(spread > 0, spread, 1.0)

    def apply(matrix: Array) -> Array:
        result = np.empty(matrix.shape, np.result_type(matrix.dtype.newbyteorder("="), np.float32))
        for block in row_blocks(matrix):
            result[block] = (matrix[block] - centre) / spread
        return result

    return apply(vectors), apply(queries)

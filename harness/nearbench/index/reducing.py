"""What is done to rows and queries before an index sees them: truncation, then PCA, then one bit for each column."""

import numpy as np

from nearbench.base.arrays import Array, Vectors, read_only, row_blocks, spaced_sample
from nearbench.index.pca import Projection
from nearbench.index.settings import Reductions

_SAMPLED_ROWS = 2000
# A column is cut at 0, as other libraries do, unless that leaves under this share of its values on one side.
_LEAST_SIDE = 0.1


class Reducer:
    _columns: int
    _project: Projection | None
    _cuts: Array | None

    def __init__(self, vectors: Vectors, reductions: Reductions, metric: str, threads: int) -> None:
        reductions.check(*vectors.shape)
        self._columns = reductions.truncate or vectors.shape[1]
        self._project = None
        self._cuts = None
        if reductions.pca:
            self._project = Projection(vectors[:, : self._columns], reductions.pca, metric, threads)
        if reductions.binary:
            sample = self(spaced_sample(vectors, _SAMPLED_ROWS))
            is_lopsided = np.abs((sample > 0).mean(axis=0) - 0.5) > 0.5 - _LEAST_SIDE
            self._cuts = np.where(is_lopsided, sample.mean(axis=0, dtype=np.float64), 0).astype(np.float32)

    def use_threads(self, threads: int) -> None:
        if self._project:
            self._project.threads = threads

    def __call__(self, rows: Vectors) -> Array:
        rows = rows[:, : self._columns]
        if self._project:
            rows = self._project(rows)
        if self._cuts is None:
            return read_only(np.ascontiguousarray(rows))
        packed = np.empty((len(rows), -(-rows.shape[1] // 8)), np.uint8)
        for block in row_blocks(rows):
            packed[block] = np.packbits(rows[block] > self._cuts, axis=1)
        return read_only(packed)

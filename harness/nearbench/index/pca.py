"""Projection onto the principal components, without whitening."""

import numpy as np

from nearbench.base.arrays import Array, Vectors, read_only, row_blocks, spaced_sample, unit_rows
from nearbench.base.axes import blas_threads, one_blas_thread, principal_axes
from nearbench.base.errors import Unsupported
from nearbench.base.metrics import METRICS
from nearbench.base.threads import in_parallel, split_evenly

_BLOCK_VALUES = 1 << 21


def metric_after_pca(metric: str) -> str:
    """Centring changes angles, but distances between unit rows rank as their cosines do."""
    return "euclidean" if METRICS[metric].ignores_length else metric


def check_components(components: int, rows: int, columns: int) -> None:
    if components > min(rows, columns):
        raise Unsupported(f"pca = {components} is more than {rows} rows of {columns} dimensions allow")


class Projection:
    """Rows are normalised first for cosine, and not centred for inner product."""

    threads: int
    _normalise: bool
    _axes: Array
    _before: Array | None
    _after: Array

    def __init__(self, vectors: Vectors, components: int, metric: str, threads: int) -> None:
        check_components(components, *vectors.shape)
        self._normalise = METRICS[metric].ignores_length
        self.threads = threads
        mean = np.zeros(vectors.shape[1])
        if METRICS[metric_after_pca(metric)].survives_shift:
            for block in row_blocks(vectors, _BLOCK_VALUES):
                mean += self._rows(vectors[block]).sum(axis=0, dtype=np.float64)
            mean /= len(vectors)
        with blas_threads(threads):
            blocks = (self._rows(vectors[block]) for block in row_blocks(vectors, _BLOCK_VALUES))
            axes = principal_axes(blocks, mean, vectors.shape)
        self._axes = np.ascontiguousarray(axes[:, :components], np.float32)
        # Subtracting the mean after the product saves a pass, and costs precision only far from the origin.
        spread = np.sqrt(np.square(self._rows(spaced_sample(vectors, 100)) - mean).sum(axis=1).mean())
        self._before = None
        self._after = np.zeros(components, np.float32)
        if np.linalg.norm(mean) > 4 * spread:
            self._before = mean.astype(np.float32)
        else:
            self._after = (mean @ self._axes).astype(np.float32)

    def _rows(self, rows: Vectors) -> Array:
        return unit_rows(rows) if self._normalise else rows

    def __call__(self, rows: Vectors) -> Vectors:
        reduced = np.empty((len(rows), self._axes.shape[1]), np.float32)

        def project(chunk: slice) -> None:
            part = self._rows(rows[chunk])
            np.matmul(part if self._before is None else part - self._before, self._axes, out=reduced[chunk])
            reduced[chunk] -= self._after

        with one_blas_thread():
            in_parallel(project, split_evenly(len(rows), self.threads, 1024, 64), self.threads)
        return read_only(reduced)

"""Projection onto the principal components, without whitening."""

from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from nearbench.base.arrays import read_only, row_blocks, spaced_sample, unit_rows
from nearbench.base.threads import in_parallel, split
from nearbench.index.protocol import Array, Unsupported, Vectors


def check_components(components: int, rows: int, columns: int) -> None:
    if components > min(rows, columns):
        raise Unsupported(f"pca = {components} is more than {rows} rows of {columns} dimensions allow")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _scatter(rows: Array, mean: Array) -> Array:
    """Centred first and brought near 1, rows multiply safely in float32, at twice the speed."""
    centred = rows - mean.astype(np.float32)
    extent = float(max(centred.max(), -centred.min())) or 1.0
    centred /= np.float32(extent)
    return (centred.T @ centred).astype(np.float64) * extent**2


class Projection:
    """Rows are normalised first for cosine, and not centred for inner product."""

    def __init__(self, vectors: Vectors, components: int, metric: str, threads: int) -> None:
        check_components(components, *vectors.shape)
        self._normalise, self._threads = metric == "cosine", threads
        blocks = list(row_blocks(vectors, 1 << 21))
        mean: Any = np.zeros(vectors.shape[1])
        if metric != "inner_product":
            mean = sum(self._rows(vectors[b]).sum(axis=0, dtype=np.float64) for b in blocks) / len(vectors)
        with _blas().limit(limits=threads):
            if len(vectors) < vectors.shape[1]:
                axes = np.linalg.svd(self._rows(vectors) - mean, full_matrices=False)[2].T
            else:
                axes = np.linalg.eigh(sum(_scatter(self._rows(vectors[block]), mean) for block in blocks))[1][:, ::-1]
        self._axes = np.ascontiguousarray(axes[:, :components], np.float32)
        # Subtracting after the product saves a pass, and costs precision only far from the origin.
        spread = np.sqrt(np.square(self._rows(spaced_sample(vectors, 100)) - mean).sum(axis=1).mean())
        self._before = mean.astype(np.float32) if np.linalg.norm(mean) > 4 * spread else None
        self._after = (mean @ self._axes * (self._before is None)).astype(np.float32)

    def _rows(self, rows: Vectors) -> Array:
        return unit_rows(rows) if self._normalise else rows

    def __call__(self, rows: Vectors) -> Vectors:
        reduced = np.empty((len(rows), self._axes.shape[1]), np.float32)

        def project(chunk: slice) -> None:
            part = self._rows(rows[chunk])
            np.matmul(part if self._before is None else part - self._before, self._axes, out=reduced[chunk])
            reduced[chunk] -= self._after

        # BLAS's own threads would spin on after the product, and slow the search that follows.
        with _blas().limit(limits=1):
            in_parallel(project, split(len(rows), self._threads, 1024, 64), self._threads)
        return read_only(reduced)

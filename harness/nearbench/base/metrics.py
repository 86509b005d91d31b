"""The table of metrics: all that the rest of nearbench needs to know about each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nearbench.base.arrays import Array, row_blocks
from nearbench.base.errors import InputError

# What the kernels switch on.
EUCLIDEAN = 0
MANHATTAN = 1
CHEBYSHEV = 2
COSINE = 3
INNER_PRODUCT = 4


@dataclass(frozen=True)
class Metric:
    name: str
    kernel: int
    plain: Callable[[Array, Array], Array]  # from float64 rows to one query, by NumPy alone
    kind: Literal["dense", "bits", "sparse"] = "dense"
    survives_shift: bool = False  # moving every row alike keeps all distances
    survives_pca: bool = False  # so does a rotation, so PCA loses only what it drops
    ignores_length: bool = False  # rows may be scaled to length 1, and then rank as under euclidean
    signed: bool = False  # distances may be below zero
    rounding: float = 0.0  # the absolute error of a distance near zero


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _euclidean(rows: Array, query: Array) -> Array:
    return _lengths(rows - query)


def _manhattan(rows: Array, query: Array) -> Array:
    return np.abs(rows - query).sum(axis=1)


def _chebyshev(rows: Array, query: Array) -> Array:
    return np.abs(rows - query).max(axis=1)


def _cosine(rows: Array, query: Array) -> Array:
    lengths = _lengths(rows) * np.sqrt(query @ query)
    return 1 + _inner_product(rows, query) / np.where(lengths > 0, lengths, 1)


def _inner_product(rows: Array, query: Array) -> Array:
    return -np.einsum("ij,j->i", rows, query)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", EUCLIDEAN, _euclidean, survives_shift=True, survives_pca=True),
        Metric("manhattan", MANHATTAN, _manhattan, survives_shift=True),
        Metric("chebyshev", CHEBYSHEV, _chebyshev, survives_shift=True),
        Metric("cosine", COSINE, _cosine, survives_pca=True, ignores_length=True, rounding=1e-14),
        Metric("inner_product", INNER_PRODUCT, _inner_product, survives_pca=True, signed=True),
    )
}
DENSE_METRICS = tuple(name for name, metric in METRICS.items() if metric.kind == "dense")


def check_metric(metric: str) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")


def plain_distances(vectors: Array, queries: Array, metric: str) -> Array:
    """(queries, rows) by NumPy alone, for a few queries: the check on the scan, and on adapters."""
    distances = np.empty((len(queries), len(vectors)))
    for block in row_blocks(vectors, 1 << 15):
        rows = vectors[block].astype(np.float64)
        for number, query in enumerate(queries.astype(np.float64)):
            distances[number, block] = METRICS[metric].plain(rows, query)
    return distances

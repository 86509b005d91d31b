"""The table of metrics: all that the rest of nearbench needs to know about each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from nearbench.base.arrays import Array, is_sparse, row_blocks
from nearbench.base.errors import InputError

# What the kernels switch on.
EUCLIDEAN = 0
MANHATTAN = 1
CHEBYSHEV = 2
COSINE = 3
INNER_PRODUCT = 4
HAMMING = 5
JACCARD = 6

Kind: TypeAlias = Literal["dense", "bits", "sparse"]


@dataclass(frozen=True)
class Metric:
    name: str
    kernel: int
    plain: Callable[[Array, Array], Array]  # from rows to one query, by NumPy and SciPy alone
    kinds: tuple[Kind, ...] = ("dense",)  # an array is taken as the first
    is_of_sets: bool = False  # it asks only whether a value is zero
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
    if is_sparse(rows):
        lengths = np.sqrt(squared_lengths(rows)) * np.sqrt(squared_lengths(query))
    else:
        lengths = _lengths(rows) * np.sqrt(query @ query)
    return 1 + _inner_product(rows, query) / np.where(lengths > 0, lengths, 1)


def _inner_product(rows: Array, query: Array) -> Array:
    return -(_products(rows, query) if is_sparse(rows) else np.einsum("ij,j->i", rows, query))


def _hamming(rows: Array, query: Array) -> Array:
    return np.unpackbits(np.bitwise_xor(rows, query), axis=1).sum(axis=1)


def _products(rows: Any, query: Any) -> Array:
    """Of sparse rows. Only the query's own columns are looked at, for there may be billions."""
    places = np.searchsorted(query.indices, rows.indices).clip(max=query.nnz - 1)
    weights = np.where(query.indices[places] == rows.indices, query.data[places], 0) if query.nnz else 0
    return _row_sums(rows, rows.data.astype(np.float64) * weights)


def _row_sums(rows: Any, values: Array) -> Array:
    return np.bincount(np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr)), values, rows.shape[0])


def squared_lengths(rows: Any) -> Array:
    """Of sparse rows, in float64."""
    return _row_sums(rows, np.square(rows.data, dtype=np.float64))


def _jaccard(rows: Any, query: Any) -> Array:
    shared = _products(rows, query)
    return 1 - shared / (np.diff(rows.indptr) + query.nnz - shared).clip(1)


_BOTH: tuple[Kind, ...] = ("dense", "sparse")
METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", EUCLIDEAN, _euclidean, survives_shift=True, survives_pca=True),
        Metric("manhattan", MANHATTAN, _manhattan, survives_shift=True),
        Metric("chebyshev", CHEBYSHEV, _chebyshev, survives_shift=True),
        Metric("cosine", COSINE, _cosine, _BOTH, survives_pca=True, ignores_length=True, rounding=1e-14),
        Metric("inner_product", INNER_PRODUCT, _inner_product, _BOTH, survives_pca=True, signed=True),
        Metric("hamming", HAMMING, _hamming, ("bits",)),
        Metric("jaccard", JACCARD, _jaccard, ("sparse",), is_of_sets=True, rounding=1e-14),
    )
}
DENSE_METRICS = tuple(name for name, metric in METRICS.items() if "dense" in metric.kinds)
SPARSE_METRICS = tuple(name for name, metric in METRICS.items() if "sparse" in metric.kinds)


def check_metric(metric: str) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")


def plain_distances(vectors: Array, queries: Array, metric: str) -> Array:
    """(queries, rows) by NumPy alone, for a few queries: the check on the scan, and on adapters."""
    distances = np.empty((queries.shape[0], vectors.shape[0]))
    if is_sparse(vectors):
        for number in range(len(distances)):
            distances[number] = METRICS[metric].plain(vectors, queries[number : number + 1])
        return distances
    dtype = np.uint8 if METRICS[metric].kinds == ("bits",) else np.float64
    for block in row_blocks(vectors, 1 << 15):
        rows = vectors[block].astype(dtype)
        for number, query in enumerate(queries.astype(dtype)):
            distances[number, block] = METRICS[metric].plain(rows, query)
    return distances

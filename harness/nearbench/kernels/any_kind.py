"""Exact search and true distances, for checked rows of any kind."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, check_k, is_sparse
from nearbench.base.kinds import as_arrays, as_kind, check_same_bits, kind_of, rows_among, single_bits
from nearbench.base.limits import available_cores
from nearbench.base.metrics import check_metric
from nearbench.base.threads import split_evenly, thread_count
from nearbench.kernels.distance import stored_type
from nearbench.kernels.exact import ExactScan, Rescorer
from nearbench.kernels.other_kinds.base import ChunkedScan
from nearbench.kernels.other_kinds.bits import BitScan
from nearbench.kernels.other_kinds.sparse import SparseScan, sparse_distances

_GATHERED_VALUES = 1 << 22
_SAVED_ROWS = "fixed.npz"


def exact_scan(rows: Any, metric: str, threads: int, keep: bool = True) -> ExactScan | ChunkedScan:
    kind = kind_of(rows, metric)
    if kind == "bits":
        return BitScan(rows, threads)
    return SparseScan(rows, metric, threads) if kind == "sparse" else ExactScan(rows, metric, threads, keep)


class FixedScan:
    """An exact scan of any kind that answers with ids alone."""

    def __init__(self, rows: Any, metric: str, threads: int) -> None:
        self._scan = exact_scan(rows, metric, threads)

    def save(self, folder: Path) -> None:
        """Of bits or sparse rows."""
        assert isinstance(self._scan, ChunkedScan)
        arrays: dict[str, Any] = as_arrays(self._scan.restored_rows(), "rows")
        np.savez(folder / _SAVED_ROWS, **arrays)

    @staticmethod
    def is_saved_in(folder: Path) -> bool:
        return (folder / _SAVED_ROWS).exists()

    @classmethod
    def load(cls, folder: Path, metric: str, threads: int) -> "FixedScan":
        with np.load(folder / _SAVED_ROWS) as arrays:
            return cls(rows_among(arrays, "rows"), metric, threads)

    def search(self, queries: Any, k: int) -> Array:
        return self._scan.search(queries, k)[0]

    def among(self, ids: Array) -> "FixedScan":
        subset = copy.copy(self)
        subset._scan = self._scan.among(ids)
        return subset


def exact_neighbors(
    vectors: Any, queries: Any, k: int = 10, metric: str = "euclidean", threads: int | None = None
) -> tuple[Array, Array]:
    """The true k nearest rows of `vectors` for each query, by float64 arithmetic on the values given.

    Returns int64 ids and ascending float64 distances, each (queries, k); ties go to the lowest id.
    `vectors` may be a memory map, which is read in blocks, or a SciPy sparse matrix. For hamming they are
    booleans, or packed bytes as uint8. `threads` defaults to every core.
    """
    check_metric(metric)
    threads = thread_count(threads)
    rows = as_kind(vectors, metric, "vectors")
    asked = as_kind(queries, metric, "queries", like=rows)
    check_same_bits(single_bits(vectors, metric), single_bits(queries, metric), "the queries")
    return exact_scan(rows, metric, threads, keep=False).search(asked, check_k(k, rows.shape[0]))


def distances_to(rows: Any, queries: Any, ids: Array, metric: str) -> Array:
    """The float64 distance from each query to each of its `ids`; infinite for -1."""
    if is_sparse(rows):
        return sparse_distances(rows, queries, ids, metric)
    are_bits = kind_of(rows, metric) == "bits"
    if not are_bits and rows.flags.c_contiguous and rows.flags.aligned and stored_type(rows) == rows.dtype:
        return Rescorer(rows, metric, available_cores()).distances(queries, ids)
    # Other layouts would be converted whole, so fetch only the rows that are needed.
    distances = np.empty(ids.shape)
    for part in split_evenly(len(ids), 1, max(1, _GATHERED_VALUES // (ids.shape[1] * rows.shape[1]))):
        if are_bits:
            distances[part] = np.bitwise_count(rows[ids[part]] ^ queries[part, None]).sum(axis=2)
        else:
            places = np.arange(ids[part].size).reshape(-1, ids.shape[1])
            distances[part] = Rescorer(rows[ids[part].ravel()], metric, 1).distances(queries[part], places)
    return np.where(ids >= 0, distances, np.inf)

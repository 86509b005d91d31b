"""What the two scans share in Python: heaps, chunks of queries, threads and filters."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from nearbench.base.arrays import Array, check_answers_fit
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels.heap import empty_heaps, merge_and_sort

_CHUNK_QUERIES = 128
# Starting a thread costs about as much as this many pairs of a query and a row.
_WORTH_A_THREAD = 1_000_000


class ChunkedScan(ABC):
    def __init__(self, rows: int, threads: int) -> None:
        self._rows = rows
        self._passing = rows
        self._threads = threads
        self._is_allowed = np.empty(0, bool)  # for each row; empty if all are

    @abstractmethod
    def _scan(self, queries: Any, chunk: slice, ids: Array, distances: Array) -> None:
        """Fill the heaps of that chunk of the queries."""

    @abstractmethod
    def restored_rows(self) -> Any:
        """Rows that make the same scan. Unlike its own arrays, they suit any CPU."""

    def among(self, ids: Array, keep: bool = True) -> Self:
        """A scan that finds only these rows. It still reads all."""
        subset = copy.copy(self)
        subset._passing = len(ids)
        subset._is_allowed = np.zeros(self._rows, bool)
        subset._is_allowed[ids] = True
        return subset

    def search(self, queries: Any, k: int) -> tuple[Array, Array]:
        """(ids, distances), each (queries, k), nearest first, ties to the lowest id. With under k rows, all of them."""
        count = queries.shape[0]
        k = min(k, self._passing)
        check_answers_fit(count, k)
        ids, distances = empty_heaps(1, count, k)

        def search_chunk(chunk: slice) -> None:
            self._scan(queries, chunk, ids[0, chunk], distances[0, chunk])
            merge_and_sort(ids, distances, chunk.start, chunk.stop)

        threads = self._threads if count * self._rows > _WORTH_A_THREAD else 1
        in_parallel(search_chunk, split_evenly(count, threads, _CHUNK_QUERIES), threads)
        return ids[0, :, -k:].copy(), distances[0, :, -k:].copy()

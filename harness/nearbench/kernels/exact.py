"""Exact search from Python: blocks, threads, and the choice of packing."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, as_matrix, check_answers_fit, check_k
from nearbench.base.metrics import METRICS, check_metric
from nearbench.base.threads import in_parallel, split_evenly, thread_count
from nearbench.kernels.candidates import capacity, new_scratch
from nearbench.kernels.distance import as_rows, compact, measure_candidates, stored_type
from nearbench.kernels.heap import empty_heaps, merge_and_sort
from nearbench.kernels.panels import Block, Packing, pack, packed_row_bytes
from nearbench.kernels.quantize import MOST_CODED_COLUMNS, fit_grid
from nearbench.kernels.scan import scan
from nearbench.kernels.tile import TILE_QUERIES

_BLOCK_BYTES = 32 << 20
# Packing costs about as much as this many plain passes over the rows.
_FEW_QUERIES = 4
# Starting a thread costs about 0.1 ms, the time to read this many codes.
_WORTH_A_THREAD = 6_000_000


class ExactScan:
    """Exact search of checked vectors. With `keep`, their codes are made once and stay in memory."""

    def __init__(self, vectors: Array, metric: str, threads: int, keep: bool = True) -> None:
        self._vectors = vectors
        self._metric = METRICS[metric].kernel
        self._threads = threads
        self._grid = fit_grid(vectors, self._metric)
        self._packing = Packing.CODED if vectors.shape[1] <= MOST_CODED_COLUMNS else Packing.FLOAT
        self._kept = None
        if keep and self._packing == Packing.CODED:
            self._kept = [pack(vectors, 0, self._metric, self._grid, Packing.CODED, threads)]

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        """(ids, distances), each (queries, k), nearest first, ties to the lowest id."""
        check_answers_fit(len(queries), k)
        if self._kept is None and len(queries) < _FEW_QUERIES:
            return self._sweep(queries, k, Packing.NONE)[:2]
        # With long rows and such a k, a tenth of the rows would be measured one by one, and a tile is cheaper.
        rows, columns = self._vectors.shape
        many = 40 * k > rows and columns >= 512 and len(queries) >= 3 * _FEW_QUERIES and not self._grid.whole
        ids, distances, gave_up = self._sweep(queries, k, Packing.FLOAT if many else self._packing)
        if len(gave_up):
            packing = Packing.FLOAT if len(gave_up) >= 3 * _FEW_QUERIES else Packing.NONE
            ids[gave_up], distances[gave_up], _ = self._sweep(queries[gave_up], k, packing)
        return ids, distances

    def _stream(self, packing: Packing) -> Iterator[list[Block]]:
        vectors = self._vectors
        columns = vectors.shape[1]
        row_bytes = packed_row_bytes(columns, packing)
        if stored_type(vectors) != vectors.dtype or not vectors.flags.c_contiguous:
            row_bytes += columns * stored_type(vectors).itemsize  # a converted copy
        for span in split_evenly(len(vectors), 1, max(64, _BLOCK_BYTES // max(row_bytes, 1))):
            yield pack(vectors[span], span.start, self._metric, self._grid, packing, self._threads)

    def _sweep(self, queries: Array, k: int, packing: Packing) -> tuple[Array, Array, Array]:
        rows, columns = self._vectors.shape
        count = len(queries)
        work = rows * (columns + 32) * math.ceil(count / TILE_QUERIES) * (1 if packing == Packing.CODED else 4)
        threads = self._threads if work > _WORTH_A_THREAD else 1
        # Few queries share out the rows, many share out themselves.
        parts = threads if count < 2 * TILE_QUERIES * threads else 1
        most = max(TILE_QUERIES, min(480, 1_500_000 // capacity(k, columns)))
        chunks = split_evenly(count, threads // parts, most, TILE_QUERIES)
        ids, distances = empty_heaps(parts, count, k)
        credit = np.empty((parts, count))
        # Well-rounded data needs a few times k ln(rows / k) hits.
        fair = 16 * k * (1 + math.log(rows / k)) + rows * (0.001 + columns / 7500)
        credit.fill(1000 + fair if packing == Packing.CODED else math.inf)

        def scan_chunk(blocks: list[Block], task: tuple[int, slice]) -> None:
            part, chunk = task
            scratch = new_scratch(chunk.stop - chunk.start, columns, k, packing)
            heaps = ids[part, chunk], distances[part, chunk]
            scan(
                self._metric,
                self._grid,
                blocks[part],
                as_rows(queries[chunk]),
                scratch,
                *heaps,
                credit[part, chunk],
            )

        kept = self._kept if packing == Packing.CODED else None
        packed: Iterable[list[Block]] = kept or self._stream(packing)
        for whole, *pieces in packed:
            blocks = pieces if parts > 1 else [whole]
            tasks = [(part, chunk) for part in range(len(blocks)) for chunk in chunks]
            in_parallel(partial(scan_chunk, blocks), tasks, threads)
            del whole, pieces, blocks  # before the next block is packed
        sorters = threads if ids.size > 20_000 else 1
        in_parallel(lambda chunk: merge_and_sort(ids, distances, chunk.start, chunk.stop), chunks, sorters)
        return ids[0, :, -k:].copy(), distances[0, :, -k:].copy(), (credit.min(axis=0) < 0).nonzero()[0]


def exact_neighbors(
    vectors: Any, queries: Any, k: int = 10, metric: str = "euclidean", threads: int | None = None
) -> tuple[Array, Array]:
    """The true k nearest rows of `vectors` for each query, by float64 arithmetic on the values given.

    Returns int64 ids and ascending float64 distances, each (queries, k); ties go to the lowest id.
    `vectors` may be a memory map: it is read in blocks. `threads` defaults to every core.
    """
    check_metric(metric)
    threads = thread_count(threads)
    vectors = as_matrix(vectors, "vectors")
    queries = as_matrix(queries, "queries", vectors.shape[1])
    return ExactScan(vectors, metric, threads, keep=False).search(queries, check_k(k, len(vectors)))


class Rescorer:
    """True distances to rows that something else has chosen."""

    def __init__(self, vectors: Array, metric: str, threads: int, shrink: bool = False) -> None:
        self._rows = as_rows(compact(vectors) if shrink else vectors)
        self._metric = METRICS[metric].kernel
        self._threads = threads

    def distances(self, queries: Array, candidates: Array) -> Array:
        """The distance to each candidate; infinite for -1."""
        return self._measure(queries, candidates, 0)[0]

    def nearest(self, queries: Array, candidates: Array, k: int) -> Array:
        """The k nearest of each query's candidates, nearest first."""
        return self._measure(queries, candidates, k)[1][:, -k:].copy()

    def _measure(self, queries: Array, candidates: Array, k: int) -> tuple[Array, Array]:
        candidates = np.require(candidates, np.int64, ["C", "W"])
        measured = np.empty(candidates.shape)
        ids, distances = empty_heaps(len(queries), k)

        def measure_chunk(chunk: slice) -> None:
            measure_candidates(
                self._metric, self._rows, as_rows(queries[chunk]), candidates[chunk], measured[chunk],
                np.empty(queries.shape[1]), ids[chunk], distances[chunk],
            )  # fmt: skip

        threads = self._threads if 8 * candidates.size * (queries.shape[1] + 64) > _WORTH_A_THREAD else 1
        in_parallel(measure_chunk, split_evenly(len(queries), threads, 1024), threads)
        return measured, ids

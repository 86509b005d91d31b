"""Exact search from Python: blocks, threads, and the choice of packing."""

import copy
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import FLOAT32, Array, check_answers_fit, read_only, spaced_sample
from nearbench.base.metrics import CHEBYSHEV, MANHATTAN, METRICS
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels.candidates import capacity, new_scratch
from nearbench.kernels.distance import as_rows, measure_candidates, stored_type
from nearbench.kernels.heap import empty_heaps, merge_and_sort
from nearbench.kernels.panels import EVERY_ROW, Block, Packing, pack, packed_row_bytes
from nearbench.kernels.pinned import Spares
from nearbench.kernels.quantize import MOST_CODED_COLUMNS, Grid, fit_grid
from nearbench.kernels.scan import scan
from nearbench.kernels.single import Single, new_single, scan_single
from nearbench.kernels.tile import TILE_QUERIES

_BLOCK_BYTES = 32 << 20
# Packing costs about as much as this many plain passes over the rows.
_FEW_QUERIES = 4
# Starting a thread costs about 0.1 ms, the time to read this many codes.
_WORTH_A_THREAD = 6_000_000
# Rounding a query and measuring its neighbours take about as long as a tile takes for this many rows.
_ROWS_IN_A_QUERY = 200
# The candidates that the queries of one chunk may hold.
_CHUNK_CANDIDATES = 4_000_000
# From this many rows, columns and queries, a trial on one row in _TRIAL_STRIDE chooses the packing.
_TRIAL_ROWS = 1024
_TRIAL_COLUMNS = 512
_TRIAL_QUERIES = 48
_TRIAL_STRIDE = 16
# The time for one wide row and one query, beside that in an 8-bit tile. Rows measured one by one wait for memory.
_FINE_COST = 2.3
_FLOAT_COST = 12
_MEASURING_COST = 40


class _Found(NamedTuple):
    ids: Array
    distances: Array
    gave_up: Array  # the queries whose rows of the two arrays above are not to be used
    measured: int  # the distances that were measured one by one


class ExactScan:
    """Exact search of checked vectors. With `keep`, their codes are made once and stay in memory."""

    def __init__(self, vectors: Array, metric: str, threads: int, keep: bool = True, grid: Grid | None = None) -> None:
        self._vectors = vectors
        self._metric = METRICS[metric].kernel
        self._threads = threads
        self._grid = grid or fit_grid(vectors, self._metric)
        self._packing = Packing.CODED if vectors.shape[1] <= MOST_CODED_COLUMNS else Packing.FLOAT
        self._cover(EVERY_ROW, keep)

    def _cover(self, members: Array, keep: bool) -> None:
        self._members = members
        self._rows = len(members) or len(self._vectors)
        self._columns = self._vectors.shape[1]
        kept = None
        if keep and self._packing == Packing.CODED:
            kept = pack(self._vectors, members, 0, self._metric, self._grid, Packing.CODED, self._threads)
        self._keep(kept)

    def _keep(self, kept: list[Block] | None) -> None:
        self._kept = kept
        self._is_small = kept is not None and self._threads_for(1, Packing.CODED) == 1
        self._spares: Spares[Single] = Spares()

    def among(self, ids: Array, keep: bool = True) -> "ExactScan":
        """A scan of only these rows, which rise and are not none. Its time and memory follow their number."""
        subset = copy.copy(self)
        subset._cover(ids.astype(np.int64), keep)
        return subset

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        """(ids, distances), each (queries, k), nearest first, ties to the lowest id. With under k rows, all of them."""
        ids, distances = self._search(queries, min(k, self._rows))
        return self._members[ids] if len(self._members) else ids, distances

    def _search(self, queries: Array, k: int) -> tuple[Array, Array]:
        if self._is_small and len(queries) == 1 and queries.dtype is FLOAT32 and queries.flags.c_contiguous:
            ids = np.empty((1, k), np.int64)
            distances = np.empty((1, k))
            single = self._spares.take(k, self._new_single)
            is_done = scan_single(single, read_only(queries), ids, distances)
            self._spares.give_back(k, single)
            if is_done:
                return ids, distances
        check_answers_fit(len(queries), k)
        ids, distances, gave_up, _ = self._sweep(queries, k, self._choose_packing(queries, k))
        if len(gave_up):
            packing = Packing.FLOAT if len(gave_up) >= 3 * _FEW_QUERIES else Packing.NONE
            ids[gave_up], distances[gave_up], *_ = self._sweep(queries[gave_up], k, packing)
        return ids, distances

    def _new_single(self, k: int) -> Single:
        assert self._kept
        return new_single(self._metric, self._grid, self._kept[0], k, self._first_credit(k))

    def _choose_packing(self, queries: Array, k: int) -> Packing:
        if self._kept is None and len(queries) < _FEW_QUERIES:
            return Packing.NONE
        if self._packing != Packing.CODED or self._columns < _TRIAL_COLUMNS or len(queries) < _TRIAL_QUERIES:
            return self._packing
        if self._grid.whole or self._rows < _TRIAL_ROWS:
            return Packing.CODED
        every_row = self._members if len(self._members) else np.arange(self._rows)
        trial = self.among(every_row[::_TRIAL_STRIDE], keep=False)
        asked = spaced_sample(queries, TILE_QUERIES)
        found = trial._sweep(asked, math.ceil(k / _TRIAL_STRIDE), Packing.CODED)
        in_doubt = found.measured / (len(asked) * trial._rows)
        costs = {Packing.CODED: 1 + _MEASURING_COST * in_doubt, Packing.FLOAT: _FLOAT_COST}
        if self._metric not in (MANHATTAN, CHEBYSHEV):
            costs[Packing.FINE] = _FINE_COST + _MEASURING_COST * k / self._rows
        return min(costs, key=costs.__getitem__)

    def _grid_for(self, packing: Packing) -> Grid:
        return self._grid._replace(fine=True) if packing == Packing.FINE else self._grid

    def _threads_for(self, queries: int, packing: Packing) -> int:
        tiles = math.ceil(queries / TILE_QUERIES) * (1 if packing == Packing.CODED else 4)
        work = (self._rows * tiles + _ROWS_IN_A_QUERY * queries) * (self._columns + 32)
        return self._threads if work > _WORTH_A_THREAD else 1

    def _first_credit(self, k: int) -> float:
        """Well-rounded data needs a few times k ln(rows / k) hits."""
        return 1000 + 16 * k * (1 + math.log(self._rows / k)) + self._rows * (0.001 + self._columns / 7500)

    def _stream(self, packing: Packing) -> Iterator[list[Block]]:
        vectors = self._vectors
        members = self._members
        row_bytes = packed_row_bytes(self._columns, packing)
        if len(members) or stored_type(vectors) != vectors.dtype or not vectors.flags.c_contiguous:
            row_bytes += self._columns * stored_type(vectors).itemsize  # a converted or gathered copy
        for span in split_evenly(self._rows, 1, max(64, _BLOCK_BYTES // max(row_bytes, 1))):
            rows = vectors[members[span] if len(members) else span]
            yield pack(rows, EVERY_ROW, span.start, self._metric, self._grid_for(packing), packing, self._threads)

    def _sweep(self, queries: Array, k: int, packing: Packing) -> _Found:
        columns = self._columns
        count = len(queries)
        grid = self._grid_for(packing)
        threads = self._threads_for(count, packing)
        # Few queries share out the rows, many share out themselves.
        parts = threads if count < 2 * TILE_QUERIES * threads else 1
        most = max(TILE_QUERIES, min(504, _CHUNK_CANDIDATES // capacity(k, columns, packing)))
        chunks = split_evenly(count, threads // parts, most, TILE_QUERIES)
        ids, distances = empty_heaps(parts, count, k)
        credit = np.empty((parts, count))
        credit.fill(self._first_credit(k) if packing.is_coded else math.inf)
        measured = []

        def scan_chunk(blocks: list[Block], task: tuple[int, slice]) -> None:
            part, chunk = task
            scratch = new_scratch(chunk.stop - chunk.start, columns, k, packing)
            asked = as_rows(queries[chunk])
            heaps = ids[part, chunk], distances[part, chunk]
            measured.append(scan(self._metric, grid, blocks[part], asked, scratch, *heaps, credit[part, chunk]))

        packed: Iterable[list[Block]] = (
            [self._kept] if self._kept and packing == Packing.CODED else self._stream(packing)
        )
        for whole, *pieces in packed:
            blocks = pieces if parts > 1 else [whole]
            tasks = [(part, chunk) for part in range(len(blocks)) for chunk in chunks]
            in_parallel(partial(scan_chunk, blocks), tasks, threads)
            del whole, pieces, blocks  # before the next block is packed
        sorters = threads if ids.size > 20_000 else 1
        in_parallel(lambda chunk: merge_and_sort(ids, distances, chunk.start, chunk.stop), chunks, sorters)
        gave_up = (credit.min(axis=0) < 0).nonzero()[0]
        return _Found(ids[0, :, -k:].copy(), distances[0, :, -k:].copy(), gave_up, sum(measured))


class Rescorer:
    """True distances to rows that something else has chosen."""

    def __init__(self, vectors: Array, metric: str, threads: int) -> None:
        self._rows = as_rows(vectors)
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

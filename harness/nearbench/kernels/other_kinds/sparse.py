"""Exact search of sparse rows, through lists of the rows that have each column.

A query adds its products up in float64, for one block of rows at a time, so that the sums stay in the cache.
Under each metric, a row can beat the k-th best only if its sum is above a straight line in its own size.
"""

from typing import Any, NamedTuple

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.metrics import COSINE, INNER_PRODUCT, JACCARD, METRICS, squared_lengths
from nearbench.kernels.compile import helper, inlined, kernel
from nearbench.kernels.heap import offer
from nearbench.kernels.other_kinds.base import ChunkedScan

_BLOCK_ROWS = 8192
_TESTED_TOGETHER = 64
# Where a block's rows are this many times its products, only the rows that got a product are tested.
_FEW_PRODUCTS = 6
_ROUNDING = 1e-12


class _Lists(NamedTuple):
    metric: int
    columns: Array  # those that some row has, rising
    starts: Array  # (columns + 1,)
    rows: Array
    values: Array
    sizes: Array  # for each row


class _Rows(NamedTuple):
    starts: Array
    columns: Array
    values: Array
    sizes: Array


class _Scratch(NamedTuple):
    sums: Array  # for a block; all 0 between blocks
    weights: Array  # for each of a query's lists
    firsts: Array  # where the block begins in each
    cursors: Array  # and where it ends
    ends: Array


def _sizes_of(rows: Any, metric: int) -> Array:
    """The length for cosine, where 1 stands for an empty row's, and else the count of the columns."""
    if metric != COSINE:
        return np.diff(rows.indptr).astype(np.float64)
    lengths = np.sqrt(squared_lengths(rows))
    return np.where(lengths > 0, lengths, 1)


@inlined
def _distance_of(metric: int, total: float, query_size: float, size: float) -> float:
    """From the sum of the products."""
    if metric == INNER_PRODUCT:
        return 0.0 - total
    if metric == COSINE:
        return max(0.0, 1 - total / (query_size * size))
    return 1 - total / (query_size + size - total) if total else 1.0


@inlined
def _line(metric: int, kth: float, query_size: float) -> tuple[float, float]:
    """Its slope and level. A row whose sum is not above it loses, or ties and comes later."""
    if kth == np.inf:
        return 0.0, -np.inf
    if metric == INNER_PRODUCT:
        return 0.0, -kth
    similarity = 1 - kth - _ROUNDING if kth != 1 else 0.0
    if metric == JACCARD:
        slope = similarity / (1 + similarity)
        return slope, slope * query_size
    return similarity * query_size, 0.0


@kernel
def _invert(starts: Array, places: Array, values: Array, lists: _Lists, cursors: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            cursor = cursors[places[entry]]
            lists.rows[cursor] = row
            lists.values[cursor] = values[entry]
            cursors[places[entry]] += 1


@inlined
def _open_lists(lists: _Lists, queries: _Rows, query: int, scratch: _Scratch) -> int:
    count = 0
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        low = _first_reaching(lists.columns, 0, len(lists.columns), queries.columns[entry])
        if low < len(lists.columns) and lists.columns[low] == queries.columns[entry]:
            scratch.weights[count] = queries.values[entry]
            scratch.cursors[count] = lists.starts[low]
            scratch.ends[count] = lists.starts[low + 1]
            count += 1
    return count


@inlined
def _first_reaching(rising: Array, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        is_under = rising[np.uint64(middle)] < value
        low = middle + 1 if is_under else low
        high = high if is_under else middle
    return low


@helper
def _add_list(rows: Array, values: Array, weight: float, first_row: int, sums: Array) -> None:
    """Apart from the scan, whose other variables would crowd this loop out of the registers."""
    for entry in range(len(rows)):
        sums[np.uint64(rows[entry] - first_row)] += weight * values[entry]


@inlined
def _add_products(lists: _Lists, count: int, first_row: int, scratch: _Scratch) -> int:
    """Returns how many there were in the block."""
    products = 0
    for term in range(count):
        first = scratch.cursors[term]
        last = _first_reaching(lists.rows, first, min(scratch.ends[term], first + _BLOCK_ROWS), first_row + _BLOCK_ROWS)
        _add_list(lists.rows[first:last], lists.values[first:last], scratch.weights[term], first_row, scratch.sums)
        scratch.firsts[term] = first
        scratch.cursors[term] = last
        products += last - first
    return products


@inlined
def _any_above(sums: Array, sizes: Array, slope: float, level: float) -> bool:
    above = 0
    for place in range(len(sizes)):
        above += sums[place] > slope * sizes[place] + level
    return above > 0


@kernel
def _scan(lists: _Lists, is_allowed: Array, queries: _Rows, scratch: _Scratch, ids: Array, distances: Array) -> None:
    metric = lists.metric
    sums = scratch.sums
    for query in range(len(ids)):
        count = _open_lists(lists, queries, query, scratch)
        query_size = queries.sizes[query]
        for first_row in range(0, len(lists.sizes), _BLOCK_ROWS):
            sizes = lists.sizes[first_row : first_row + _BLOCK_ROWS]
            products = _add_products(lists, count, first_row, scratch)
            slope, level = _line(metric, distances[query, 0], query_size)
            if _FEW_PRODUCTS * products < len(sizes) and slope >= 0 and level >= 0:
                # These rows do not come in order, so the line stays where it is and the heap settles ties.
                for term in range(count):
                    for row in lists.rows[scratch.firsts[term] : scratch.cursors[term]]:
                        place = np.uint64(row - first_row)
                        if sums[place] > slope * sizes[place] + level and (not len(is_allowed) or is_allowed[row]):
                            distance = _distance_of(metric, sums[place], query_size, sizes[place])
                            if distance <= distances[query, 0]:
                                offer(ids[query], distances[query], row, distance)
                        sums[place] = 0
                continue
            for start in range(0, len(sizes), _TESTED_TOGETHER):
                stop = min(start + _TESTED_TOGETHER, len(sizes))
                if _any_above(sums[start:stop], sizes[start:stop], slope, level):
                    for other in range(start, stop):
                        is_hit = sums[other] > slope * sizes[other] + level
                        if is_hit and (not len(is_allowed) or is_allowed[first_row + other]):
                            distance = _distance_of(metric, sums[other], query_size, sizes[other])
                            offer(ids[query], distances[query], first_row + other, distance)
                            slope, level = _line(metric, distances[query, 0], query_size)
            for other in range(len(sizes)):
                sums[other] = 0


class SparseScan(ChunkedScan):
    """Of checked sparse rows. It keeps no reference to them."""

    def __init__(self, rows: Any, metric: str, threads: int) -> None:
        super().__init__(rows.shape[0], threads)
        number = METRICS[metric].kernel
        if rows.shape[1] <= rows.nnz:
            counts = np.bincount(rows.indices)
            columns = np.flatnonzero(counts)
            places = (np.cumsum(counts > 0) - 1)[rows.indices]
            counts = counts[columns]
        else:  # as with hashed words, where a table of all the columns could be far larger than the data
            columns, places, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
        starts = np.concatenate([[0], counts.cumsum()])
        members = np.empty(rows.nnz, np.int32 if rows.shape[0] < 2**31 else np.int64)
        values = np.empty(rows.nnz, rows.dtype)
        self._lists = _Lists(number, columns.astype(np.int64), starts, members, values, _sizes_of(rows, number))
        _invert(rows.indptr.astype(np.int64), places, rows.data.copy(), self._lists, starts.copy())

    def restored_rows(self) -> Any:
        from scipy.sparse import csr_array

        lists = self._lists
        columns = np.repeat(lists.columns, np.diff(lists.starts))
        return csr_array((lists.values, (lists.rows, columns)), (self._rows, lists.columns.max(initial=0) + 1))

    def _scan(self, queries: Any, chunk: slice, ids: Array, distances: Array) -> None:
        part = queries if len(ids) == queries.shape[0] else queries[chunk]
        asked = _in_parts(part, self._lists.metric)
        firsts, cursors, ends = np.empty((3, part.nnz), np.int64)
        scratch = _Scratch(np.zeros(_BLOCK_ROWS), np.empty(part.nnz), firsts, cursors, ends)
        _scan(self._lists, self._is_allowed, asked, scratch, ids, distances)


@kernel
def _measure(metric: int, rows: _Rows, queries: _Rows, ids: Array, distances: Array) -> None:
    """The products are added in the order of the columns, as in the scan."""
    for query in range(len(ids)):
        for slot in range(ids.shape[1]):
            row = ids[query, slot]
            if row < 0:
                distances[query, slot] = np.inf
                continue
            total = 0.0
            entry = rows.starts[row]
            for own in range(queries.starts[query], queries.starts[query + 1]):
                while entry < rows.starts[row + 1] and rows.columns[entry] < queries.columns[own]:
                    entry += 1
                if entry < rows.starts[row + 1] and rows.columns[entry] == queries.columns[own]:
                    total += queries.values[own] * rows.values[entry]
            distances[query, slot] = _distance_of(metric, total, queries.sizes[query], rows.sizes[row])


def _in_parts(rows: Any, metric: int) -> _Rows:
    starts = rows.indptr.astype(np.int64)
    return _Rows(starts, rows.indices.astype(np.int64), rows.data.astype(np.float64), _sizes_of(rows, metric))


def sparse_distances(rows: Any, queries: Any, ids: Array, metric: str) -> Array:
    """From each query to each of its `ids`; infinite for -1."""
    number = METRICS[metric].kernel
    needed, places = np.unique(ids.clip(0), return_inverse=True)
    distances = np.empty(ids.shape)
    places = np.where(ids >= 0, places.reshape(ids.shape), -1)
    _measure(number, _in_parts(rows[needed], number), _in_parts(queries, number), places, distances)
    return distances

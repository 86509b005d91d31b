"""The working memory of a scan, and the measuring of the candidates that wait in it."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros
from nearbench.kernels.compile import helper, inlined
from nearbench.kernels.distance import (
    Rows,
    load_row,
    measure,
    row_count,
)
from nearbench.kernels.heap import heap_width, offer
from nearbench.kernels.panels import Block, Packing, words_in_row
from nearbench.kernels.tile import (
    FLOAT_PANEL_ROWS,
    TILE_QUERIES,
)

# One thread's fair share of an L3 cache.
_SHARED_BYTES = 4 << 20


class Scratch(NamedTuple):
    words: Array  # (tiles, words, TILE_QUERIES): the queries, packed
    visits: Array  # (tiles, 1 + words): the words that each tile needs
    aims: Array  # (queries, 4): the tile's test
    terms: Array  # (queries, 3): weight, offset, reach
    limits: Array  # (queries, k): the heap of upper bounds
    candidates: Array  # (queries, capacity, 3): row, lower bound, upper bound
    counts: Array
    cursors: Array
    sums: Array
    masks: Array
    values: Array  # one row in float64
    codes: Array
    chosen: Array
    measured: Array


def capacity(k: int, columns: int) -> int:
    """Room for candidates. Distances crowd together in many dimensions, and more rows stay in doubt."""
    return int((2 * k + 256) * (1 + min(columns, 8192) / 512))


def new_scratch(queries: int, columns: int, k: int, packing: Packing) -> Scratch:
    tiles, words = -(-queries // TILE_QUERIES), words_in_row(columns, packing)
    stored = aligned_zeros((TILE_QUERIES * FLOAT_PANEL_ROWS + queries * heap_width(k),), np.float64)
    return Scratch(
        words=np.zeros((tiles, words, TILE_QUERIES * (2 if packing == Packing.FLOAT else 1)), np.int32),
        visits=np.empty((tiles, 1 + words), np.int32),
        aims=np.zeros((tiles * TILE_QUERIES, 4), np.float32),
        terms=np.empty((queries, 3)),
        limits=stored[TILE_QUERIES * FLOAT_PANEL_ROWS :].reshape(queries, heap_width(k)),
        candidates=np.empty((queries, capacity(k, columns), 3)),
        counts=np.zeros(queries, np.int64),
        cursors=np.empty(queries, np.int64),
        sums=stored[: TILE_QUERIES * FLOAT_PANEL_ROWS].view(np.int32).reshape(TILE_QUERIES, -1),
        masks=np.empty(TILE_QUERIES, np.int64),
        values=np.empty(columns),
        codes=np.zeros(4 * words, np.uint8),
        chosen=np.empty(capacity(k, columns), np.int64),
        measured=np.empty(capacity(k, columns)),
    )


@inlined
def offer_chosen(metric: int, block: Block, scratch: Scratch, count: int, ids: Array, distances: Array) -> None:
    measure(metric, scratch.values, block.rows, scratch.chosen[:count], scratch.measured)
    for slot in range(count):
        if scratch.measured[slot] <= distances[0]:
            offer(ids, distances, block.first_id + scratch.chosen[slot], scratch.measured[slot])


@inlined
def _drop_overtaken(scratch: Scratch, query: int) -> int:
    candidates, limit, kept = scratch.candidates[query], scratch.limits[query, 0], 0
    for slot in range(scratch.counts[query]):
        row, lower, upper = candidates[slot, 0], candidates[slot, 1], candidates[slot, 2]
        candidates[kept, 0], candidates[kept, 1], candidates[kept, 2] = row, lower, upper
        kept += lower <= limit
    scratch.counts[query] = kept
    return kept


@helper
def settle(
    metric: int,
    block: Block,
    queries: Rows,
    scratch: Scratch,
    first: int,
    last: int,
    reach: int,
    room: int,
    ids: Array,
    distances: Array,
) -> int:
    """Measure candidates of queries `first` to `last`, `reach` rows at a time, until `room` would hold the rest.

    The likeliest go first, for their true distances rule out most others. Returns how many were measured.
    """
    measured, loaded = 0, -1
    for likeliest in (True, False):
        waiting = 0
        for query in range(first, last):
            waiting += _drop_overtaken(scratch, query)
        if waiting <= room:
            break
        for start in range(0, row_count(block.rows), reach):
            for query in range(first, last):
                candidates, count = scratch.candidates[query], 0
                bar, kth = scratch.limits[query, 0] if likeliest else np.inf, distances[query, 0]
                slot = scratch.cursors[query] if start else 0
                while slot < scratch.counts[query] and candidates[slot, 0] < start + reach:
                    row, lower, upper = (
                        np.int64(candidates[slot, 0]),
                        candidates[slot, 1],
                        candidates[slot, 2],
                    )
                    due = (upper <= bar) & (lower <= kth)
                    candidates[slot, 1] = np.nan if due else lower  # NaN is under no limit, so it is dropped
                    slot += 1
                    if lower != upper:
                        scratch.chosen[count] = row
                        count += due
                    elif due:
                        offer(ids[query], distances[query], block.first_id + row, lower)
                scratch.cursors[query] = slot
                if count:
                    if loaded != query:
                        load_row(queries, query, metric, scratch.values)
                    offer_chosen(metric, block, scratch, count, ids[query], distances[query])
                    measured, loaded = measured + count, query
        for query in range(first, last):
            scratch.counts[query] *= likeliest
            for slot in range(ids.shape[1]):
                scratch.limits[query, slot] = distances[query, slot]
    return measured


@inlined
def settle_all(metric: int, block: Block, queries: Rows, scratch: Scratch, ids: Array, distances: Array) -> None:
    rows, columns, waiting = row_count(block.rows), len(scratch.values), 0
    for query in range(len(ids)):
        waiting += scratch.counts[query]
    # Long rows that several queries need are measured while they are in the cache.
    shared = columns >= 512 and waiting > 10 * rows
    together, reach = (len(ids), 1 + _SHARED_BYTES // (4 * columns)) if shared else (1, rows)
    for first in range(0, len(ids), together):
        settle(metric, block, queries, scratch, first, first + together, reach, np.int64(0), ids, distances)

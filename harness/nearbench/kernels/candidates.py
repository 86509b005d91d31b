"""The working memory of a scan, and the measuring of the candidates that wait in it."""

import math
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros
from nearbench.kernels.compile import helper, inlined
from nearbench.kernels.distance import Rows, load_row, measure
from nearbench.kernels.heap import heap_width, offer
from nearbench.kernels.panels import Block, Packing, block_size, words_in_row
from nearbench.kernels.quantize import QUERY_FIELDS
from nearbench.kernels.tile import (
    AIM_FIELDS,
    FLOAT_PANEL_ROWS,
    TILE_QUERIES,
)

# One thread's fair share of an L3 cache.
_SHARED_BYTES = 4 << 20


# The fields of a candidate.
CANDIDATE_ROW = 0
LOWER_BOUND = 1
UPPER_BOUND = 2
CANDIDATE_FIELDS = 3


class Scratch(NamedTuple):
    words: Array  # (tiles, TILE_QUERIES, words): the queries, packed
    visits: Array  # (tiles, 1 + words): the words that each tile needs
    aims: Array  # (queries, AIM_FIELDS)
    terms: Array  # (queries, QUERY_FIELDS)
    limits: Array  # (queries, k): the heap of upper bounds
    candidates: Array  # (queries, capacity, CANDIDATE_FIELDS)
    counts: Array  # (queries,): the candidates that wait
    cursors: Array  # (queries,): how far `settle` has come through them
    sums: Array  # (TILE_QUERIES, rows in a panel): the last tile's results
    masks: Array  # (TILE_QUERIES,): its hits, a bit for each row
    values: Array  # one row in float64
    codes: Array  # the same row in 8 bits
    chosen: Array  # rows to measure now
    places: Array  # where they lie, in a block that has members
    measured: Array  # their distances


def capacity(k: int, columns: int, packing: Packing) -> int:
    """Room for candidates. Distances crowd together in many dimensions, and 8 bits leave more rows in doubt."""
    crowding = min(columns, 8192) / 512 if packing == Packing.CODED else 0
    return int((2 * k + 256) * (1 + crowding))


def new_scratch(queries: int, columns: int, k: int, packing: Packing) -> Scratch:
    tiles = math.ceil(queries / TILE_QUERIES)
    words = words_in_row(columns, packing)
    room = capacity(k, columns, packing)
    stored = aligned_zeros((TILE_QUERIES * FLOAT_PANEL_ROWS + queries * heap_width(k),), np.float64)
    return Scratch(
        words=np.zeros((tiles, TILE_QUERIES, words * (2 if packing == Packing.FLOAT else 1)), np.int32),
        visits=np.empty((tiles, 1 + words), np.int32),
        aims=np.zeros((tiles * TILE_QUERIES, AIM_FIELDS), np.float32),
        terms=np.empty((queries, QUERY_FIELDS)),
        limits=stored[TILE_QUERIES * FLOAT_PANEL_ROWS :].reshape(queries, heap_width(k)),
        candidates=np.empty((queries, room, CANDIDATE_FIELDS)),
        counts=np.zeros(queries, np.int64),
        cursors=np.empty(queries, np.int64),
        sums=stored[: TILE_QUERIES * FLOAT_PANEL_ROWS].view(np.int32).reshape(TILE_QUERIES, -1),
        masks=np.empty(TILE_QUERIES, np.int64),
        values=aligned_zeros((columns,), np.float64),
        codes=np.zeros(4 * words, np.uint8),
        chosen=np.empty(room, np.int64),
        places=np.empty(room, np.int64),
        measured=np.empty(room),
    )


@inlined
def offer_chosen(metric: int, block: Block, scratch: Scratch, count: int, ids: Array, distances: Array) -> None:
    places = scratch.chosen
    if len(block.members):
        places = scratch.places
        for slot in range(count):
            places[slot] = block.members[scratch.chosen[slot]]
    measure(metric, scratch.values, block.rows, places[:count], scratch.measured)
    for slot in range(count):
        if scratch.measured[slot] <= distances[0]:
            offer(ids, distances, block.first_id + scratch.chosen[slot], scratch.measured[slot])


@inlined
def store_candidate(candidates: Array, slot: int, row: int, lower: float, upper: float) -> None:
    candidates[slot, CANDIDATE_ROW] = row
    candidates[slot, LOWER_BOUND] = lower
    candidates[slot, UPPER_BOUND] = upper


@inlined
def _drop_overtaken(scratch: Scratch, query: int) -> int:
    candidates = scratch.candidates[query]
    limit = scratch.limits[query, 0]
    kept = 0
    for slot in range(scratch.counts[query]):
        lower = candidates[slot, LOWER_BOUND]
        store_candidate(candidates, kept, candidates[slot, CANDIDATE_ROW], lower, candidates[slot, UPPER_BOUND])
        kept += lower <= limit  # with no branch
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
    stretch: int,
    room: int,
    ids: Array,
    distances: Array,
) -> int:
    """Measure candidates of queries `first` to `last`, `stretch` rows at a time, until `room` would hold the rest.

    The likeliest go first, for their true distances rule out most others. Returns how many were measured.
    """
    measured = 0
    loaded = -1
    for likeliest in (True, False):
        waiting = 0
        for query in range(first, last):
            waiting += _drop_overtaken(scratch, query)
        if waiting <= room:
            break
        for start in range(0, block_size(block), stretch):
            for query in range(first, last):
                candidates = scratch.candidates[query]
                highest_due = scratch.limits[query, 0] if likeliest else np.inf
                kth = distances[query, 0]
                slot = scratch.cursors[query] if start else 0
                count = 0
                while slot < scratch.counts[query] and candidates[slot, CANDIDATE_ROW] < start + stretch:
                    row = np.int64(candidates[slot, CANDIDATE_ROW])
                    lower = candidates[slot, LOWER_BOUND]
                    upper = candidates[slot, UPPER_BOUND]
                    due = (upper <= highest_due) & (lower <= kth)
                    candidates[slot, LOWER_BOUND] = np.nan if due else lower  # NaN is under no limit, so it is dropped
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
                    measured += count
                    loaded = query
        for query in range(first, last):
            if not likeliest:
                scratch.counts[query] = 0
            for slot in range(ids.shape[1]):
                scratch.limits[query, slot] = distances[query, slot]
    return measured


@inlined
def settle_all(metric: int, block: Block, queries: Rows, scratch: Scratch, ids: Array, distances: Array) -> int:
    rows = block_size(block)
    columns = len(scratch.values)
    waiting = 0
    for query in range(len(ids)):
        waiting += scratch.counts[query]
    # Long rows that several queries need are measured while they are in the cache.
    shared = columns >= 512 and waiting > 2 * rows
    together = len(ids) if shared else 1
    stretch = 1 + _SHARED_BYTES // (4 * columns) if shared else rows
    measured = 0
    for first in range(0, len(ids), together):
        last = first + together
        measured += settle(metric, block, queries, scratch, first, last, stretch, np.int64(0), ids, distances)
    return measured

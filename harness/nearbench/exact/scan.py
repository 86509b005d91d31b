"""The scan of one block by one chunk of queries, for every metric and packing.

Each query keeps a heap of the k lowest *upper* bounds so far; its root is the limit. A row whose
lower bound is not under the limit has k earlier rows at least as near, so it loses even a tie, and
is dropped. The others wait as candidates. Most are overtaken by later rows, and only those still
standing at the end are measured in float64. A float64 panel gives bounds that meet.

A query whose bounds prune too little gives up, and its caller sends it through float64 panels.
"""

from typing import NamedTuple

import numpy as np

from nearbench.arrays import aligned_zeros
from nearbench.exact.compile import helper, inlined, kernel, lowest_bit
from nearbench.exact.distance import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    MANHATTAN,
    Rows,
    load_row,
    measure,
    row_count,
)
from nearbench.exact.heap import heap_width, offer, offer_bound
from nearbench.exact.panels import Block, Packing, words_in_row
from nearbench.exact.quantize import Grid, aim, bounds, query_terms, round_row
from nearbench.exact.tile import (
    CODED_PANEL_ROWS,
    FLOAT_KINDS,
    FLOAT_PANEL_ROWS,
    PANEL_BYTES,
    TILE_QUERIES,
    tile,
)
from nearbench.protocol import Array

# Panels that all the queries of a chunk visit before the next: a quarter to a half of an L2 cache.
_STRETCH_BYTES = 256 * 1024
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
def _list_visits(skip_zeros: bool, words: Array, visits: Array) -> None:
    """Leave out words that are zero in all of a tile's queries, as half are in sparse data: they add nothing."""
    count = 0
    for word in range(len(words)):
        bits = np.int32(not skip_zeros)
        for member in range(words.shape[1]):
            words[count, member] = words[word, member]
            bits |= words[word, member]
        visits[count + 1] = word + 1
        count += bits != 0
    visits[0] = count


@inlined
def _offer_chosen(
    metric: int, block: Block, scratch: Scratch, count: int, ids: Array, distances: Array
) -> None:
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
def _settle(
    metric: int, block: Block, queries: Rows, scratch: Scratch, first: int, last: int, reach: int, room: int,
    ids: Array, distances: Array,
) -> int:  # fmt: skip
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
                    row, lower, upper = np.int64(candidates[slot, 0]), candidates[slot, 1], candidates[slot, 2]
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
                    _offer_chosen(metric, block, scratch, count, ids[query], distances[query])
                    measured, loaded = measured + count, query
        for query in range(first, last):
            scratch.counts[query] *= likeliest
            for slot in range(ids.shape[1]):
                scratch.limits[query, slot] = distances[query, slot]
    return measured


@inlined
def _aim_floats(metric: int, limit: float, aims: Array) -> None:
    """A float64 tile sums squares for euclidean and minus the cosine for cosine."""
    aims[0] = limit * limit * (1 + 1e-15) if metric == EUCLIDEAN else limit
    if metric == COSINE:
        aims[0] = limit - 1 + 4e-16


@inlined
def _float_distance(metric: int, total: float) -> float:
    if metric == COSINE:
        return max(0.0, 1 + total)
    return np.sqrt(total) if metric == EUCLIDEAN else total


@kernel
def scan(
    metric: int, grid: Grid, block: Block, queries: Rows, scratch: Scratch, ids: Array, distances: Array,
    credit: Array,
) -> None:  # fmt: skip
    """Bring the heaps up to date with `block`. A query has given up when its credit is below zero."""
    words, gates, offsets = block.words, block.gates, block.offsets
    rows, count, columns = row_count(block.rows), len(ids), len(scratch.values)
    if not words.shape[1]:
        for start in range(0, rows, len(scratch.chosen)):
            size = min(len(scratch.chosen), rows - start)
            for slot in range(size):
                scratch.chosen[slot] = start + slot
            for query in range(count):
                load_row(queries, query, metric, scratch.values)
                _offer_chosen(metric, block, scratch, size, ids[query], distances[query])
        return

    coded, unit = len(offsets) > 0, 1 / grid.gain
    kind, height = (metric, CODED_PANEL_ROWS) if coded else (metric + FLOAT_KINDS, FLOAT_PANEL_ROWS)
    aims, limits, counts, sums = scratch.aims, scratch.limits, scratch.counts, scratch.sums
    float_aims, float_sums = aims.view(np.float64), sums.view(np.float64)
    float_words, code_words = scratch.words.view(np.float64), scratch.codes.view(np.int32)
    for query in range(count):
        load_row(queries, query, metric, scratch.values)
        for slot in range(ids.shape[1]):
            limits[query, slot] = distances[query, slot]
        if coded:
            scale, offset, error, length = round_row(metric, grid, scratch.values, scratch.codes)
            terms = scratch.terms[query]
            terms[0], terms[1], terms[2] = query_terms(metric, grid, scale, offset, error, length)
            for word in range(len(code_words)):
                scratch.words[query // TILE_QUERIES, word, query % TILE_QUERIES] = code_words[word]
            aim(metric, grid.gain, terms, limits[query, 0], aims[query])
        else:
            for column in range(columns):
                float_words[query // TILE_QUERIES, column, query % TILE_QUERIES] = scratch.values[column]
            _aim_floats(metric, limits[query, 0], float_aims[query])
    for number in range(len(scratch.words)):
        _list_visits(coded and metric != CHEBYSHEV, scratch.words[number], scratch.visits[number])

    # Credit is counted in hits of about 6 ns. A row earns half of what it would cost in float64.
    earned, measuring_cost = height * (0.01 + columns / 750), 3 + columns / 32
    stretch = max(1, _STRETCH_BYTES // (PANEL_BYTES * (words.shape[1] + 5)))
    for start in range(0, len(words), stretch):
        stop = min(start + stretch, len(words))
        for first in range(0, count, TILE_QUERIES):
            active = 0
            for query in range(first, min(first + TILE_QUERIES, count)):
                if credit[query] >= 0:
                    active |= 1 << (query - first)
                    credit[query] += earned * (stop - start)
            tile_words, visits = scratch.words[first // TILE_QUERIES], scratch.visits[first // TILE_QUERIES]
            for panel in range(start, stop if active else start):
                struck = active & tile(kind, words[panel], gates[panel], tile_words, visits, aims[first], sums, scratch.masks)
                while struck:
                    member = lowest_bit(struck)
                    struck &= struck - 1
                    query, mask = first + member, scratch.masks[member]
                    terms, candidates = scratch.terms[query], scratch.candidates[query]
                    if counts[query] + height > len(candidates):
                        room = 2 * len(candidates) // 3
                        measured = _settle(metric, block, queries, scratch, query, query + 1, rows, room, ids, distances)
                        credit[query] -= measuring_cost * measured
                    while mask:
                        lane = lowest_bit(mask)
                        mask &= mask - 1
                        row = panel * height + lane
                        if row >= rows:
                            break
                        credit[query] -= 1
                        if coded:
                            estimate = terms[1] + offsets[row] - terms[0] * gates[panel, 0, lane] * sums[member, lane]
                            lower, upper = bounds(metric, unit, estimate, terms[2], gates[panel, 1, lane])
                        else:
                            lower = upper = _float_distance(metric, float_sums[member, lane])
                        slot = counts[query]
                        candidates[slot, 0], candidates[slot, 1], candidates[slot, 2] = row, lower, upper
                        counts[query] = slot + (lower < limits[query, 0])
                        offer_bound(limits[query], upper)
                    if coded:
                        aim(metric, grid.gain, terms, limits[query, 0], aims[query])
                    else:
                        _aim_floats(metric, limits[query, 0], float_aims[query])
    waiting = 0
    for query in range(count):
        counts[query] *= credit[query] >= 0
        waiting += counts[query]
    # Long rows that several queries need are measured while they are in the cache.
    shared = columns >= 512 and waiting > 10 * rows
    together, reach = (count, 1 + _SHARED_BYTES // (4 * columns)) if shared else (1, rows)
    for first in range(0, count, together):
        _settle(metric, block, queries, scratch, first, first + together, reach, np.int64(0), ids, distances)

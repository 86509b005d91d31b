"""The scan of one block by one chunk of queries, for every metric and packing.

Each query keeps a heap of the k lowest *upper* bounds so far; its root is the limit. A row whose
lower bound is not under the limit has k earlier rows at least as near, so it loses even a tie, and
is dropped. The others wait as candidates. Most are overtaken by later rows, and only those still
standing at the end are measured in float64. A float64 panel gives bounds that meet.

A query whose bounds prune too little gives up, and its caller sends it through float64 panels.
"""

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.metrics import CHEBYSHEV, COSINE, EUCLIDEAN
from nearbench.kernels.candidates import Scratch, offer_chosen, settle, settle_all
from nearbench.kernels.compile import helper, inlined, kernel, lowest_bit
from nearbench.kernels.distance import Rows, load_row, row_count
from nearbench.kernels.heap import offer_bound
from nearbench.kernels.panels import Block
from nearbench.kernels.quantize import Grid, aim, bounds, query_terms, round_row
from nearbench.kernels.tile import (
    CODED_PANEL_ROWS,
    FLOAT_KINDS,
    FLOAT_PANEL_ROWS,
    PANEL_BYTES,
    TILE_QUERIES,
    tile,
)

# Panels that all the queries of a chunk visit before the next: a quarter to a half of an L2 cache.
_STRETCH_BYTES = 256 * 1024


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
def _aim_floats(metric: int, limit: float, aims: Array) -> None:
    """A float64 tile sums squares for euclidean, and minus the cosine for cosine."""
    bar = aims.view(np.float64)
    bar[0] = limit * limit * (1 + 1e-15) if metric == EUCLIDEAN else limit - 1 + 4e-16 if metric == COSINE else limit


@inlined
def _float_distance(metric: int, total: float) -> float:
    if metric == COSINE:
        return max(0.0, 1 + total)
    return np.sqrt(total) if metric == EUCLIDEAN else total


@helper
def _measure_every_row(
    metric: int, block: Block, queries: Rows, scratch: Scratch, ids: Array, distances: Array
) -> None:
    rows = row_count(block.rows)
    for start in range(0, rows, len(scratch.chosen)):
        size = min(len(scratch.chosen), rows - start)
        for slot in range(size):
            scratch.chosen[slot] = start + slot
        for query in range(len(ids)):
            load_row(queries, query, metric, scratch.values)
            offer_chosen(metric, block, scratch, size, ids[query], distances[query])


@helper
def _pack_queries(metric: int, grid: Grid, coded: bool, queries: Rows, scratch: Scratch, distances: Array) -> None:
    float_words, code_words = scratch.words.view(np.float64), scratch.codes.view(np.int32)
    for query in range(len(distances)):
        number, member, terms = query // TILE_QUERIES, query % TILE_QUERIES, scratch.terms[query]
        load_row(queries, query, metric, scratch.values)
        for slot in range(distances.shape[1]):
            scratch.limits[query, slot] = distances[query, slot]
        if coded:
            scale, offset, error, length = round_row(metric, grid, scratch.values, scratch.codes)
            terms[0], terms[1], terms[2] = query_terms(metric, grid, scale, offset, error, length)
            for word in range(len(code_words)):
                scratch.words[number, word, member] = code_words[word]
            aim(metric, grid.gain, terms, distances[query, 0], scratch.aims[query])
        else:
            for column in range(len(scratch.values)):
                float_words[number, column, member] = scratch.values[column]
            _aim_floats(metric, distances[query, 0], scratch.aims[query])
    for number in range(len(scratch.words)):
        _list_visits(coded and metric != CHEBYSHEV, scratch.words[number], scratch.visits[number])


@inlined
def _take_hits(metric: int, gain: float, block: Block, panel: int, scratch: Scratch, query: int, member: int) -> int:
    """Bound the rows that passed the tile's test, keep those still in doubt, and aim again. Return how many passed."""
    coded, gates, sums, mask = len(block.offsets) > 0, block.gates[panel], scratch.sums[member], scratch.masks[member]
    terms, limits, candidates = scratch.terms[query], scratch.limits[query], scratch.candidates[query]
    first_row, count, hits = panel * (CODED_PANEL_ROWS if coded else FLOAT_PANEL_ROWS), scratch.counts[query], 0
    if row_count(block.rows) - first_row < 64:
        mask &= (1 << (row_count(block.rows) - first_row)) - 1
    while mask:
        lane, slot = np.uint64(lowest_bit(mask)), np.uint64(count)
        mask &= mask - 1
        row = np.uint64(first_row) + lane
        if coded:
            estimate = terms[1] + block.offsets[row] - terms[0] * gates[0, lane] * sums[lane]
            lower, upper = bounds(metric, 1 / gain, estimate, terms[2], gates[1, lane])
        else:
            lower = upper = _float_distance(metric, sums.view(np.float64)[lane])
        candidates[slot, 0], candidates[slot, 1], candidates[slot, 2] = row, lower, upper
        count, hits = count + (lower < limits[0]), hits + 1
        offer_bound(limits, upper)
    scratch.counts[query] = count
    if coded:
        aim(metric, gain, terms, limits[0], scratch.aims[query])
    else:
        _aim_floats(metric, limits[0], scratch.aims[query])
    return hits


@kernel
def scan(
    metric: int, grid: Grid, block: Block, queries: Rows, scratch: Scratch, ids: Array, distances: Array, credit: Array
) -> None:
    """Bring the heaps up to date with `block`. A query has given up when its credit is below zero."""
    words, gates, rows, count = block.words, block.gates, row_count(block.rows), len(ids)
    if not words.shape[1]:
        _measure_every_row(metric, block, queries, scratch, ids, distances)
        return
    coded, capacity, sums, masks = len(block.offsets) > 0, len(scratch.chosen), scratch.sums, scratch.masks
    kind, height = (metric, CODED_PANEL_ROWS) if coded else (metric + FLOAT_KINDS, FLOAT_PANEL_ROWS)
    _pack_queries(metric, grid, coded, queries, scratch, distances)
    # Credit is counted in hits of about 6 ns. A row earns half of what it would cost in float64.
    earned, measuring_cost = height * (0.01 + len(scratch.values) / 750), 3 + len(scratch.values) / 32
    stretch = max(1, _STRETCH_BYTES // (PANEL_BYTES * (words.shape[1] + 5)))
    for start in range(0, len(words), stretch):
        stop = min(start + stretch, len(words))
        for number in range(len(scratch.words)):
            first, active = number * TILE_QUERIES, 0
            for query in range(first, min(first + TILE_QUERIES, count)):
                if credit[query] >= 0:
                    active |= 1 << (query - first)
                    credit[query] += earned * (stop - start)
            asked, visits, aims = scratch.words[number], scratch.visits[number], scratch.aims[first]
            for panel in range(start, stop if active else start):
                struck = active & tile(kind, words[panel], gates[panel], asked, visits, aims, sums, masks)
                while struck:
                    member = lowest_bit(struck)
                    struck &= struck - 1
                    query = first + member
                    if scratch.counts[query] + height > capacity:
                        room = 2 * capacity // 3
                        measured = settle(metric, block, queries, scratch, query, query + 1, rows, room, ids, distances)
                        credit[query] -= measuring_cost * measured
                    credit[query] -= _take_hits(metric, grid.gain, block, panel, scratch, query, member)
    for query in range(count):
        scratch.counts[query] *= credit[query] >= 0
    settle_all(metric, block, queries, scratch, ids, distances)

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
from nearbench.kernels.candidates import Scratch, offer_chosen, settle, settle_all, store_candidate
from nearbench.kernels.compile import helper, inlined, kernel, lowest_bit
from nearbench.kernels.distance import Rows, load_row
from nearbench.kernels.heap import offer_bound
from nearbench.kernels.panels import Block, block_size
from nearbench.kernels.quantize import (
    QUERY_OFFSET,
    QUERY_SLACK,
    QUERY_WEIGHT,
    Grid,
    aim,
    bounds,
    query_terms,
    round_row,
)
from nearbench.kernels.tile import (
    CODED_PANEL_ROWS,
    FINE_KIND,
    FLOAT_KINDS,
    FLOAT_PANEL_ROWS,
    GATE_SCALE,
    GATE_SLACK,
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
    for word in range(len(visits) - 1):
        bits = np.int32(not skip_zeros)
        for member in range(TILE_QUERIES):
            bits |= words[member, word]
        visits[count + 1] = word
        count += bits != 0
    visits[0] = count


@inlined
def _aim_floats(metric: int, limit: float, aims: Array) -> None:
    """A float64 tile sums squares for euclidean, and minus the cosine for cosine."""
    threshold = limit
    if metric == EUCLIDEAN:
        threshold = limit * limit * (1 + 1e-15)
    elif metric == COSINE:
        threshold = limit - 1 + 4e-16
    aims.view(np.float64)[0] = threshold


@inlined
def _float_distance(metric: int, total: float) -> float:
    if metric == COSINE:
        return max(0.0, 1 + total)
    return np.sqrt(total) if metric == EUCLIDEAN else total


@helper
def _measure_every_row(
    metric: int, block: Block, queries: Rows, scratch: Scratch, ids: Array, distances: Array
) -> None:
    rows = block_size(block)
    for start in range(0, rows, len(scratch.chosen)):
        size = min(len(scratch.chosen), rows - start)
        for slot in range(size):
            scratch.chosen[slot] = start + slot
        for query in range(len(ids)):
            load_row(queries, query, metric, scratch.values)
            offer_chosen(metric, block, scratch, size, ids[query], distances[query])


@helper
def _pack_queries(metric: int, grid: Grid, coded: bool, queries: Rows, scratch: Scratch, distances: Array) -> None:
    code_words = scratch.codes.view(np.int32)
    for query in range(len(distances)):
        number = query // TILE_QUERIES
        member = query % TILE_QUERIES
        terms = scratch.terms[query]
        load_row(queries, query, metric, scratch.values)
        for slot in range(distances.shape[1]):
            scratch.limits[query, slot] = distances[query, slot]
        if coded:
            scale, offset, error, length = round_row(metric, grid, scratch.values, scratch.codes)
            weight, offset, slack = query_terms(metric, grid, scale, offset, error, length)
            terms[QUERY_WEIGHT] = weight
            terms[QUERY_OFFSET] = offset
            terms[QUERY_SLACK] = slack
            for word in range(len(code_words)):
                scratch.words[number, member, word] = code_words[word]
            aim(metric, grid.gain, terms, distances[query, 0], scratch.aims[query])
        else:
            float_words = scratch.words[number, member].view(np.float64)
            for column in range(len(scratch.values)):
                float_words[column] = scratch.values[column]
            _aim_floats(metric, distances[query, 0], scratch.aims[query])
    for number in range(len(scratch.words)):
        _list_visits(coded and metric != CHEBYSHEV, scratch.words[number], scratch.visits[number])


@inlined
def _take_hits(metric: int, gain: float, block: Block, panel: int, scratch: Scratch, query: int, member: int) -> int:
    """Bound the rows that passed the tile's test, keep those still in doubt, and aim again. Return how many passed."""
    coded = len(block.offsets) > 0
    gates = block.gates[panel]
    sums = scratch.sums[member]
    mask = scratch.masks[member]
    terms = scratch.terms[query]
    limits = scratch.limits[query]
    candidates = scratch.candidates[query]
    first_row = panel * (CODED_PANEL_ROWS if coded else FLOAT_PANEL_ROWS)
    count = scratch.counts[query]
    hits = 0
    if block_size(block) - first_row < 64:
        mask &= (1 << (block_size(block) - first_row)) - 1
    while mask:
        lane = np.uint64(lowest_bit(mask))
        mask &= mask - 1
        row = np.uint64(first_row) + lane
        if coded:
            product = terms[QUERY_WEIGHT] * gates[GATE_SCALE, lane] * sums[lane]
            estimate = terms[QUERY_OFFSET] + block.offsets[row] - product
            lower, upper = bounds(metric, 1 / gain, estimate, terms[QUERY_SLACK], gates[GATE_SLACK, lane])
        else:
            lower = upper = _float_distance(metric, sums.view(np.float64)[lane])
        store_candidate(candidates, np.uint64(count), row, lower, upper)
        count += lower < limits[0]  # with no branch
        hits += 1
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
) -> int:
    """Bring the heaps up to date with `block`, and return how many distances were measured one by one.

    A query has given up when its credit is below zero.
    """
    words = block.words
    gates = block.gates
    rows = block_size(block)
    count = len(ids)
    if not words.shape[1]:
        _measure_every_row(metric, block, queries, scratch, ids, distances)
        return rows * count
    coded = len(block.offsets) > 0
    capacity = len(scratch.chosen)
    sums = scratch.sums
    masks = scratch.masks
    kind = metric if coded else metric + FLOAT_KINDS
    if grid.fine:
        kind = FINE_KIND
    measured_so_far = 0
    height = CODED_PANEL_ROWS if coded else FLOAT_PANEL_ROWS
    _pack_queries(metric, grid, coded, queries, scratch, distances)
    # The unit of credit is the time to handle one hit, about 6 ns. Each panel that a query passes earns it
    # half of the time that the same rows would take in float64 panels. Hits and measured rows spend it.
    earned = height * (0.01 + len(scratch.values) / 750)
    measuring_cost = 3 + len(scratch.values) / 32
    stretch = max(1, _STRETCH_BYTES // (PANEL_BYTES * (words.shape[1] + 5)))
    for start in range(0, len(words), stretch):
        stop = min(start + stretch, len(words))
        for number in range(len(scratch.words)):
            first = number * TILE_QUERIES
            active = 0
            for query in range(first, min(first + TILE_QUERIES, count)):
                if credit[query] >= 0:
                    active |= 1 << (query - first)
                    credit[query] += earned * (stop - start)
            asked = scratch.words[number]
            visits = scratch.visits[number]
            aims = scratch.aims[first]
            for panel in range(start, stop if active else start):
                with_hits = active & tile(kind, words[panel], gates[panel], asked, visits, aims, sums, masks)
                while with_hits:
                    member = lowest_bit(with_hits)
                    with_hits &= with_hits - 1
                    query = first + member
                    if scratch.counts[query] + height > capacity:
                        room = 2 * capacity // 3
                        measured = settle(metric, block, queries, scratch, query, query + 1, rows, room, ids, distances)
                        credit[query] -= measuring_cost * measured
                        measured_so_far += measured
                    credit[query] -= _take_hits(metric, grid.gain, block, panel, scratch, query, member)
    for query in range(count):
        if credit[query] < 0:
            scratch.counts[query] = 0
    return measured_so_far + settle_all(metric, block, queries, scratch, ids, distances)

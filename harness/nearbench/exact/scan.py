"""The scan of one block by one chunk of queries, for every metric and packing.

Each query keeps a heap of the k lowest *upper* bounds so far; its root is the limit. A row whose
lower bound is not under the limit has k earlier rows at least as near, so it loses even a tie, and
is dropped. The others wait as candidates. Most are overtaken by later rows, and only those still
standing at the end are measured in float64. A float64 panel gives bounds that meet.

A query whose bounds prune too little gives up, and its caller sends it through float64 panels.
"""

from typing import NamedTuple

import numpy as np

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


class Scratch(NamedTuple):
    words: Array  # (queries, words + 1): each query's codes
    aims: Array  # (queries, 4): the tile's test
    terms: Array  # (queries, 3): weight, offset, reach
    limits: Array  # (queries, k): the heap of upper bounds
    candidates: Array  # (queries, capacity, 3): row, lower bound, upper bound
    counts: Array
    sums: Array
    masks: Array
    values: Array  # one row in float64
    codes: Array
    chosen: Array
    measured: Array


def capacity(k: int) -> int:
    return 2 * k + 256


def new_scratch(queries: int, columns: int, k: int, packing: Packing) -> Scratch:
    padded, words = queries + -queries % TILE_QUERIES, words_in_row(columns, packing)
    return Scratch(
        words=np.zeros((padded, (words + 1) * (2 if packing == Packing.FLOAT else 1)), np.int32),
        aims=np.empty((padded, 4), np.float32),
        terms=np.empty((queries, 3)),
        limits=np.empty((queries, heap_width(k))),
        candidates=np.empty((queries, capacity(k), 3)),
        counts=np.zeros(queries, np.int64),
        sums=np.empty((TILE_QUERIES, CODED_PANEL_ROWS), np.int32),
        masks=np.empty(TILE_QUERIES, np.int64),
        values=np.empty(columns),
        codes=np.empty(4 * words, np.uint8),
        chosen=np.empty(capacity(k), np.int64),
        measured=np.empty(capacity(k)),
    )


@inlined
def _encode_query(metric: int, grid: Grid, scratch: Scratch, query: int) -> None:
    codes, words = scratch.codes, scratch.words[query]
    for padding in range(len(scratch.values), len(codes)):
        codes[padding] = 128 if metric != MANHATTAN else 0
    scale, offset, error, length = round_row(metric, grid, scratch.values, codes)
    terms = scratch.terms[query]
    terms[0], terms[1], terms[2] = query_terms(metric, grid, scale, offset, error, length)
    if metric != MANHATTAN and metric != CHEBYSHEV:
        # The multiply-add takes the query signed; starting from this sum cancels the rows' bias.
        total = 0
        for column in range(len(codes)):
            total += np.int64(codes[column]) - 128
            codes[column] ^= 128
        words[len(words) - 1] = -128 * total
    code_words = codes.view(np.int32)
    for word in range(len(code_words)):
        words[word] = code_words[word]


@inlined
def _offer_chosen(
    metric: int, block: Block, scratch: Scratch, count: int, ids: Array, distances: Array
) -> None:
    measure(metric, scratch.values, block.rows, scratch.chosen[:count], scratch.measured)
    for slot in range(count):
        if scratch.measured[slot] <= distances[0]:
            offer(ids, distances, block.first_id + scratch.chosen[slot], scratch.measured[slot])


@helper
def _settle(
    metric: int, block: Block, queries: Rows, scratch: Scratch, query: int, ids: Array, distances: Array,
    final: bool,
) -> int:  # fmt: skip
    """Drop overtaken candidates, and measure the rest if room is short. Return how many were measured."""
    candidates, limit = scratch.candidates[query], scratch.limits[query, 0]
    kept = 0
    for slot in range(scratch.counts[query]):
        row, lower, upper = candidates[slot, 0], candidates[slot, 1], candidates[slot, 2]
        candidates[kept, 0], candidates[kept, 1], candidates[kept, 2] = row, lower, upper
        kept += lower <= limit
    scratch.counts[query] = kept
    if not kept or (not final and 3 * kept < 2 * len(candidates)):
        return 0
    load_row(queries, query, metric, scratch.values)
    measured = 0
    # The likeliest go first: their true distances rule out most of the others.
    for likeliest in (True, False):
        count, bar = 0, min(limit, distances[0])
        for slot in range(kept):
            row, lower, upper = np.int64(candidates[slot, 0]), candidates[slot, 1], candidates[slot, 2]
            if lower != upper:
                scratch.chosen[count] = row
                count += ((upper <= limit) == likeliest) & (lower <= bar)
            elif likeliest:
                offer(ids, distances, block.first_id + row, lower)
        _offer_chosen(metric, block, scratch, count, ids, distances)
        measured += count
    scratch.counts[query] = 0
    for slot in range(len(ids)):
        scratch.limits[query, slot] = distances[slot]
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
    float_words = scratch.words.view(np.float64) if not coded else float_aims
    for query in range(count):
        load_row(queries, query, metric, scratch.values)
        for slot in range(ids.shape[1]):
            limits[query, slot] = distances[query, slot]
        if coded:
            _encode_query(metric, grid, scratch, query)
            aim(metric, grid.gain, scratch.terms[query], limits[query, 0], aims[query])
        else:
            for column in range(columns):
                float_words[query, column] = scratch.values[column]
            _aim_floats(metric, limits[query, 0], float_aims[query])

    # Credit is counted in hits of about 6 ns. A row earns half of what it would cost in float64.
    earned, measuring_cost = height * (0.01 + columns / 750), 3 + columns / 64
    stretch = max(1, _STRETCH_BYTES // (PANEL_BYTES * (words.shape[1] + 5)))
    for start in range(0, len(words), stretch):
        stop = min(start + stretch, len(words))
        for first in range(0, count, TILE_QUERIES):
            active = 0
            for query in range(first, min(first + TILE_QUERIES, count)):
                if credit[query] >= 0:
                    active |= 1 << (query - first)
                    credit[query] += earned * (stop - start)
            tile_words, tile_aims = scratch.words[first], aims[first]
            for panel in range(start, stop if active else start):
                struck = active & tile(kind, words[panel], gates[panel], tile_words, tile_aims, sums, scratch.masks)
                while struck:
                    member = lowest_bit(struck)
                    struck &= struck - 1
                    query, mask = first + member, scratch.masks[member]
                    terms, candidates = scratch.terms[query], scratch.candidates[query]
                    if counts[query] + height > len(candidates):
                        credit[query] -= measuring_cost * _settle(
                            metric, block, queries, scratch, query, ids[query], distances[query], np.bool_(False)
                        )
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
    for query in range(count):
        if credit[query] >= 0:
            _settle(metric, block, queries, scratch, query, ids[query], distances[query], np.bool_(True))

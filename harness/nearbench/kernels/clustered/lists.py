"""Lists of 4-bit residuals, and their scan by a chunk of queries.

A member is stored as its residual r, and a query is rounded to 8 bits as its own residual q from the same
centre. So precision follows the size of a list, however far it lies from the rest of the data. The score is
|q|² + |r|² + bias - 2 q·r, and only the last term is estimated. Each member's scale makes the estimate exact for
a q that is parallel to r, as in RaBitQ (Gao and Long, 2024). The coordinates of a point add up to zero, so
the codes can be unsigned: their middle value drops out of the product.

For inner product, the query is rounded whole, and the score is bias - 2 q·centre - 2 q·r.

The scan goes list by list, and the queries that want a list share each reading of it.
"""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels import lanes
from nearbench.kernels.clustered.shortlist import BURST, Shortlists, append, clear, make_room
from nearbench.kernels.compile import fetch, helper, inlined, kernel
from nearbench.kernels.tile import LANES, NARROW_PANEL_ROWS, TILE_QUERIES, nibble_products

# A panel's codes are followed by three more words for each member. Spare lanes have an infinite offset.
_SCALE = 0
OFFSET = 1
ID = 2
FIELDS = 3
# The best step for 16 even levels of a normal variable, in standard deviations (Max, 1960).
_ROW_STEP = 0.3352
_MIDDLE_CODE = 7.5
# A query's codes reach this many standard deviations. The points' random rotation makes more very rare.
_QUERY_REACH = 4.0
_PANELS_AHEAD = 2
_BURST_PANELS = BURST // NARROW_PANEL_ROWS


class Lists(NamedTuple):
    by_product: bool
    centres: Array  # (lists, dimensions) float32
    starts: Array  # (lists + 1,): each list's first panel
    panels: Array  # (panels, dimensions / 8 + FIELDS, NARROW_PANEL_ROWS) int32
    visits: Array  # every word of the codes, in the form that tiles take


class Members(NamedTuple):
    """Where points are to be put."""

    points: Array  # their numbers
    homes: Array  # their lists
    slots: Array  # their lanes, counted through all the panels


class ScanScratch(NamedTuple):
    pair_lists: Array  # the lists to scan, in rising order, once for each query that wants them
    pair_queries: Array
    tallies: Array  # (lists + 1,)
    codes: Array  # (TILE_QUERIES, dimensions) int8: the residuals of the queries in the tile
    bases: Array  # (TILE_QUERIES,): their scores with the centre
    weights: Array  # what one unit of their codes takes off a score
    sums: Array  # (panels in a burst, TILE_QUERIES, NARROW_PANEL_ROWS)


def member_bytes(dimensions: int) -> int:
    return dimensions // 2 + 4 * FIELDS


def every_word(words: int) -> Array:
    return np.array([words, *range(words)], np.int32)


def empty_panels(sizes: Array, dimensions: int) -> tuple[Array, Array]:
    """The `starts` and `panels` for lists of these sizes."""
    starts = np.concatenate([[0], np.cumsum(-(-sizes // NARROW_PANEL_ROWS))])
    panels = aligned_zeros((starts[-1], dimensions // 8 + FIELDS, NARROW_PANEL_ROWS), np.int32)
    panels.view(np.float32)[:, dimensions // 8 + OFFSET] = np.inf
    return starts, panels


def with_members_only(lists: Lists, is_wanted: Array) -> tuple[Lists, Array]:
    """The same lists with only the members whose id is wanted, and their new sizes."""
    words = lists.panels.shape[1] - FIELDS
    is_member = lists.panels.view(np.float32)[:, words + OFFSET] < np.inf
    is_kept = is_member & is_wanted.take(lists.panels[:, words + ID], mode="clip")  # a spare lane has any id
    sizes = np.diff(np.concatenate([[0], is_kept.sum(axis=1).cumsum()])[lists.starts])
    starts, panels = empty_panels(sizes, lists.centres.shape[1])
    subset = lists._replace(starts=starts, panels=panels)
    _copy_kept(lists, is_kept, subset)
    return subset, sizes


@kernel
def _copy_kept(lists: Lists, is_kept: Array, subset: Lists) -> None:
    for number in range(len(lists.centres)):
        place = subset.starts[number] * NARROW_PANEL_ROWS
        for panel in range(lists.starts[number], lists.starts[number + 1]):
            for lane in range(NARROW_PANEL_ROWS):
                if is_kept[panel, lane]:
                    source = lists.panels[panel, :, lane]
                    target = subset.panels[place // NARROW_PANEL_ROWS, :, place % NARROW_PANEL_ROWS]
                    for word in range(len(source)):
                        target[word] = source[word]
                    place += 1


def pack_lists(
    by_product: bool, centres: Array, points: Array, biases: Array, ids: Array, homes: Array, threads: int
) -> Lists:
    """Put the point `ids[n]` in the list `homes[n]`."""
    count, dimensions = centres.shape
    sizes = np.bincount(homes, minlength=count)
    edges = np.concatenate([[0], np.cumsum(sizes)])
    starts, panels = empty_panels(sizes, dimensions)
    lists = Lists(by_product, aligned_zeros(centres.shape, np.float32), starts, panels, every_word(dimensions // 8))
    lists.centres[:] = centres
    order = np.argsort(homes, kind="stable")
    homes = homes[order]
    slots = NARROW_PANEL_ROWS * starts[homes] + np.arange(len(homes)) - edges[homes]
    fill_slots(lists, Members(ids[order], homes, slots), points, biases, 0, threads)
    return lists


def fill_slots(lists: Lists, members: Members, points: Array, biases: Array, first_id: int, threads: int) -> None:
    """The first of the points has the id `first_id`."""

    def fill(span: slice) -> None:
        part = Members(*(column[span] for column in members))
        _fill(lists, part, points, biases, first_id, np.empty(points.shape[1], np.int32))

    in_parallel(fill, split_evenly(len(members.slots), threads, 16_384, 2048), threads)


@inlined
def squared_gap(left: Array, right: Array) -> float:
    squares = lanes.filled(0.0)
    for start in range(0, len(left), LANES):
        gap = lanes.load(left, start) - lanes.load(right, start)
        squares += gap * gap
    return lanes.total(squares)


@inlined
def _product(left: Array, right: Array) -> float:
    products = lanes.filled(0.0)
    for start in range(0, len(left), LANES):
        products += lanes.load(left, start) * lanes.load(right, start)
    return lanes.total(products)


@kernel
def _fill(lists: Lists, members: Members, points: Array, biases: Array, first_id: int, codes: Array) -> None:
    dimensions = len(codes)
    words = dimensions // 8
    floats = lists.panels.view(np.float32)
    for place in range(len(members.slots)):
        member = members.points[place]
        point = points[member]
        centre = lists.centres[members.homes[place]]
        squares = squared_gap(point, centre)
        per_step = lanes.filled(1 / (_ROW_STEP * np.sqrt(squares / dimensions) + 1e-30))
        products = lanes.filled(0.0)
        for start in range(0, dimensions, LANES):
            residual = lanes.load(point, start) - lanes.load(centre, start)
            level = residual * per_step + lanes.filled(_MIDDLE_CODE)
            code = lanes.rounded(lanes.lesser(lanes.greater(level, lanes.filled(0.0)), lanes.filled(15.0)))
            lanes.store(codes, start, code)
            products += residual * (lanes.as_floats(code) - lanes.filled(_MIDDLE_CODE))
        panel = members.slots[place] // NARROW_PANEL_ROWS
        lane = members.slots[place] % NARROW_PANEL_ROWS
        for word in range(words):
            bits = 0
            for byte in range(4):
                bits |= (codes[8 * word + byte] | codes[8 * word + 4 + byte] << 4) << 8 * byte
            lists.panels[panel, word, lane] = bits
        floats[panel, words + _SCALE, lane] = squares / lanes.total(products) if squares else 0.0
        floats[panel, words + OFFSET, lane] = biases[member] + (0.0 if lists.by_product else squares)
        lists.panels[panel, words + ID, lane] = first_id + member


def new_scan_scratch(queries: int, probes: int, lists: int, dimensions: int) -> ScanScratch:
    return ScanScratch(
        pair_lists=np.empty(queries * probes, np.int32),
        pair_queries=np.empty(queries * probes, np.int32),
        tallies=np.empty(lists + 1, np.int64),
        codes=aligned_zeros((TILE_QUERIES, dimensions), np.int8),
        bases=np.empty(TILE_QUERIES, np.float32),
        weights=np.empty(TILE_QUERIES, np.float32),
        sums=aligned_zeros((_BURST_PANELS, TILE_QUERIES, NARROW_PANEL_ROWS), np.int32),
    )


@inlined
def _pair_up(shortlists: Shortlists, queries: int, lists: int, scratch: ScanScratch) -> int:
    """Sort the shortlists' entries by list, and return how many there are."""
    if queries == 1:
        # One shortlist is in rising order already, as lists are numbered in the order in which they are met.
        for slot in range(shortlists.counts[0]):
            scratch.pair_lists[slot] = shortlists.ids[0, slot]
            scratch.pair_queries[slot] = 0
        return shortlists.counts[0]
    tallies = scratch.tallies
    for number in range(lists + 1):
        tallies[number] = 0
    for query in range(queries):
        for slot in range(shortlists.counts[query]):
            tallies[np.uint32(shortlists.ids[query, slot] + 1)] += 1
    for number in range(lists):
        tallies[number + 1] += tallies[number]
    for query in range(queries):
        for slot in range(shortlists.counts[query]):
            wanted = np.uint32(shortlists.ids[query, slot])
            pair = np.uint64(tallies[wanted])
            tallies[wanted] += 1
            scratch.pair_lists[pair] = wanted
            scratch.pair_queries[pair] = query
    return tallies[lists]


@inlined
def _round_queries(points: Array, queries: Array, centre: Array, by_product: bool, scratch: ScanScratch) -> None:
    # Two loops, so that one query's square root is under way while the next is measured.
    for member in range(len(queries)):
        point = points[np.uint32(queries[member])]
        squares = _product(point, point) if by_product else squared_gap(point, centre)
        step = np.sqrt(squares * np.float32((_QUERY_REACH / 127) ** 2 / len(centre))) + np.float32(1e-20)
        scratch.bases[member] = np.float32(-2) * _product(point, centre) if by_product else squares
        scratch.weights[member] = step + step
    centring = lanes.filled(0.0 if by_product else 1.0)
    for member in range(len(queries)):
        point = points[np.uint32(queries[member])]
        codes = scratch.codes[member]
        per_step = lanes.filled(np.float32(2) / scratch.weights[member])
        for start in range(0, len(centre), LANES):
            residual = lanes.load(point, start) - lanes.load(centre, start) * centring
            lanes.store(codes, start, lanes.rounded(residual * per_step))


@inlined
def _take_scores(panels: Array, scratch: ScanScratch, member: int, shortlists: Shortlists, query: int) -> None:
    words = panels.shape[1] - FIELDS
    base = lanes.filled(scratch.bases[member])
    weight = lanes.filled(scratch.weights[member])
    bar = lanes.filled(shortlists.bars[query])
    kept_scores = shortlists.scores[query]
    kept_ids = shortlists.ids[query]
    count = shortlists.counts[query]
    for panel in range(len(panels)):
        for start in range(0, NARROW_PANEL_ROWS, LANES):
            first = (panel * panels.shape[1] + words) * NARROW_PANEL_ROWS + start
            scales = lanes.bits_as_floats(lanes.load(panels, first + _SCALE * NARROW_PANEL_ROWS))
            offsets = lanes.bits_as_floats(lanes.load(panels, first + OFFSET * NARROW_PANEL_ROWS))
            ids = lanes.load(panels, first + ID * NARROW_PANEL_ROWS)
            sums = lanes.load(scratch.sums, (panel * TILE_QUERIES + member) * NARROW_PANEL_ROWS + start)
            scores = offsets + base - lanes.as_floats(sums) * scales * weight
            count = append(kept_scores, kept_ids, count, scores, ids, lanes.under(scores, bar))
    shortlists.counts[query] = count


@helper
def scan_lists(lists: Lists, points: Array, shortlists: Shortlists, length: int, scratch: ScanScratch) -> None:
    """Replace each query's shortlist of lists with a shortlist of their members, to be narrowed to `length`."""
    pairs = _pair_up(shortlists, len(points), len(lists.centres), scratch)
    for query in range(len(points)):
        clear(shortlists, query)
    panels = lists.panels
    words = panels.shape[1] - FIELDS
    pair = 0
    while pair < pairs:
        number = np.uint32(scratch.pair_lists[pair])
        members = 1
        while members < min(TILE_QUERIES, pairs - pair) and scratch.pair_lists[np.uint64(pair + members)] == number:
            members += 1
        queries = scratch.pair_queries[np.uint64(pair) : np.uint64(pair + members)]
        pair += members
        following = np.uint32(scratch.pair_lists[np.uint64(min(pair, pairs - 1))])
        fetch(lists.centres[following])
        _round_queries(points, queries, lists.centres[number], lists.by_product, scratch)
        end = lists.starts[number + np.uint32(1)]
        for first in range(lists.starts[number], end, _BURST_PANELS):
            burst = panels[np.uint64(first) : np.uint64(min(first + _BURST_PANELS, end))]
            for panel in range(len(burst)):
                coming = first + panel + _PANELS_AHEAD
                if coming >= end:
                    coming = min(coming - end + lists.starts[following], len(panels) - 1)
                ahead = panels[np.uint64(coming)]
                fetch(ahead[np.uint64(words) :])
                nibble_products(burst[panel], scratch.codes, members, lists.visits, scratch.sums[panel], ahead)
            for member in range(members):
                asker = np.uint32(queries[member])
                _take_scores(burst, scratch, member, shortlists, asker)
                make_room(shortlists, asker, length)

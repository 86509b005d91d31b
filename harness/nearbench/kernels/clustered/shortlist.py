"""Keeping about the lowest n of a stream of scores.

Scores under a bar are appended, a register at a time. When the room runs out, the bar is lowered by bisection
and the others are dropped. That costs far less than a heap, and it keeps the order of arrival.
"""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array
from nearbench.kernels import lanes
from nearbench.kernels.compile import bit_count, helper, inlined
from nearbench.kernels.tile import LANES, PACKS_LANES

# The most scores that may be appended before the room is looked at again.
BURST = 256


class Shortlists(NamedTuple):
    scores: Array  # (queries, room) float32
    ids: Array  # (queries, room) int32
    counts: Array
    bars: Array  # float32


@inlined
def _full_at(length: int) -> int:
    return 3 * length + 64


def new_shortlists(queries: int, length: int) -> Shortlists:
    room = _full_at.py_func(length) + BURST + LANES
    return Shortlists(
        scores=np.empty((queries, room), np.float32),
        ids=np.empty((queries, room), np.int32),
        counts=np.empty(queries, np.int64),
        bars=np.empty(queries, np.float32),
    )


@inlined
def clear(shortlists: Shortlists, query: int) -> None:
    shortlists.counts[query] = 0
    shortlists.bars[query] = np.inf


@inlined
def append(scores: Array, ids: Array, count: int, new_scores: Array, new_ids: Array, mask: int) -> int:
    if PACKS_LANES or mask:
        lanes.store(scores, count, lanes.packed(new_scores, mask))
        lanes.store(ids, count, lanes.packed(new_ids, mask))
    return count + bit_count(mask)


@inlined
def count_under(scores: Array, count: int, bar: float) -> int:
    """`extremes` must have been called."""
    found = 0
    for start in range(0, count, LANES):
        found += bit_count(lanes.under(lanes.load(scores, start), lanes.filled(bar)))
    return found


@inlined
def extremes(scores: Array, count: int) -> tuple[float, float]:
    """It leaves the last register's spare lanes infinite."""
    lanes.store(scores, count, lanes.filled(scores[0]))
    lowest = highest = lanes.load(scores, 0)
    for start in range(LANES, count, LANES):
        lowest = lanes.lesser(lowest, lanes.load(scores, start))
        highest = lanes.greater(highest, lanes.load(scores, start))
    lanes.store(scores, count, lanes.filled(np.inf))
    return lanes.least(lowest), lanes.most(highest)


@inlined
def _keep_first_ties(scores: Array, ids: Array, count: int, low: float, high: float, length: int) -> int:
    """No float lies between `low` and `high`."""
    ties = length - count_under(scores, count, low)
    kept = 0
    for slot in range(count):
        is_tie = low <= scores[slot] <= high
        if scores[slot] < low or (is_tie and ties > 0):
            ties -= is_tie
            scores[kept] = scores[slot]
            ids[kept] = ids[slot]
            kept += 1
    return kept


@helper
def _narrow(scores: Array, ids: Array, count: int, length: int, longest: int) -> tuple[int, float]:
    low, high = extremes(scores, count)
    while True:
        bar = np.float32(0.5) * (low + high)
        if not low < bar < high:
            return _keep_first_ties(scores, ids, count, low, high, length), high
        found = count_under(scores, count, bar)
        if np.uint64(found - length) <= np.uint64(longest - length):
            kept = 0
            for start in range(0, count, LANES):
                part = lanes.load(scores, start)
                kept = append(scores, ids, kept, part, lanes.load(ids, start), lanes.under(part, lanes.filled(bar)))
            return kept, bar
        low = bar if found < length else low
        high = high if found < length else bar


@inlined
def _lower_bar(shortlists: Shortlists, query: int, length: int, longest: int) -> None:
    """Keep the lowest `length` to `longest` scores, and admit only lower ones from now on."""
    if shortlists.counts[query] > longest:
        count, bar = _narrow(shortlists.scores[query], shortlists.ids[query], shortlists.counts[query], length, longest)
        shortlists.counts[query] = count
        shortlists.bars[query] = bar


@inlined
def make_room(shortlists: Shortlists, query: int, length: int) -> None:
    """To be called after each burst."""
    if shortlists.counts[query] >= _full_at(length):
        _lower_bar(shortlists, query, length, length + length // 2 + 1)


@inlined
def at_most(length: int) -> int:
    """A shortlist may end a little longer than was asked, which saves the last steps of its bisection."""
    return length + length // 8


@inlined
def narrow(shortlists: Shortlists, query: int, length: int) -> None:
    _lower_bar(shortlists, query, length, at_most(length))

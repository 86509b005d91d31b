"""The whole search of a chunk of queries, as one compiled call."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors, aligned_zeros
from nearbench.kernels.clustered.directory import Directory, Route, find_cells, new_route
from nearbench.kernels.clustered.lists import Lists, scan_lists
from nearbench.kernels.clustered.originals import Originals
from nearbench.kernels.clustered.shortlist import Shortlists, at_most, narrow
from nearbench.kernels.clustered.space import Projector, ProjectScratch, new_project_scratch, project, shift_and_scale
from nearbench.kernels.compile import fetch, inlined, kernel
from nearbench.kernels.distance import fetch_row, load_row, measure, row_count, single_rows
from nearbench.kernels.heap import copy_last, empty_heap, heap_width, offer, sort_heap
from nearbench.kernels.pinned import Pinned
from nearbench.kernels.tile import TILE_QUERIES

# About as many rows as `measure` keeps on their way from memory.
_FETCHED_EARLY = 6


class Cells(NamedTuple):
    metric: int
    projector: Projector
    directory: Directory
    lists: Lists
    originals: Originals


class Scratch(NamedTuple):
    depth: int  # the rows to measure for each query
    slots: int  # the length of the shortlist that holds them, with its repeats
    projecting: ProjectScratch
    points: Array
    route: Route
    query: Array  # as it is measured
    seen: Array  # a bit for each row, all clear between queries
    measured: Array
    ids: Array  # the top k
    distances: Array


def new_scratch(cells: Cells, queries: int, k: int, probes: int, depth: int) -> Scratch:
    cell_count, dimensions = cells.lists.centres.shape
    slots = max(2 * k, depth + depth // 4)
    return Scratch(
        depth=depth,
        slots=slots,
        projecting=new_project_scratch(len(cells.projector.shift)),
        points=aligned_zeros((queries + TILE_QUERIES, dimensions), np.float32),
        route=new_route(cells.directory, cell_count, queries, probes, slots),
        query=aligned_zeros(cells.originals.shift.shape, cells.originals.blank.dtype.type),
        seen=np.zeros(row_count.py_func(cells.originals.rows) // 8 + 1, np.uint8),
        measured=np.empty(at_most.py_func(depth)),
        ids=aligned_zeros((heap_width(k),), np.int64),
        distances=aligned_zeros((heap_width(k),), np.float64),
    )


@inlined
def _drop_repeats(shortlists: Shortlists, query: int, seen: Array) -> None:
    """A row that has spilled may be met twice."""
    ids = shortlists.ids[query]
    scores = shortlists.scores[query]
    count = np.uint64(0)
    for slot in range(shortlists.counts[query]):
        row = np.uint32(ids[slot])
        ids[count] = row
        scores[count] = scores[slot]
        count += np.uint64(~seen[row >> 3] >> (row & 7) & 1)
        seen[row >> 3] |= 1 << (row & 7)
    for slot in range(count):
        seen[np.uint32(ids[slot]) >> 3] = 0
    shortlists.counts[query] = count


@kernel
def search(index: Pinned[Cells], memory: Pinned[Scratch], queries: Vectors, answers: Array) -> int:
    """Return how many answers are short, for want of rows in the cells that were read. Those end with -1."""
    cells = index.record
    scratch = memory.record
    count, k = answers.shape
    shortlists = scratch.route.shortlists
    rows = single_rows(queries, cells.originals.rows)
    project(cells.projector, rows, scratch.points[:count], scratch.projecting)
    find_cells(cells.directory, scratch.points, count, scratch.route)
    scan_lists(cells.lists, scratch.points[:count], shortlists, scratch.slots, scratch.route.scan)
    for query in range(count):
        narrow(shortlists, query, scratch.slots)
        _drop_repeats(shortlists, query, scratch.seen)
        narrow(shortlists, query, scratch.depth)
    values = scratch.projecting.values
    originals = cells.originals
    short = 0
    for query in range(count):
        chosen = shortlists.ids[query, : shortlists.counts[query]]
        load_row(rows, query, cells.projector.reading, values)
        shift_and_scale(values, originals.shift, originals.gain, originals.farthest, scratch.query)
        measure(cells.metric, scratch.query, originals.rows, chosen, scratch.measured)
        empty_heap(scratch.ids, scratch.distances, k)
        following = min(query + 1, count - 1)
        fetch(queries[following])
        for slot in range(len(chosen)):
            # The next query's rows travel from memory while this one's are sorted.
            if slot < min(shortlists.counts[following], _FETCHED_EARLY) and following > query:
                fetch_row(originals.rows, shortlists.ids[following, slot])
            offer(scratch.ids, scratch.distances, chosen[slot], scratch.measured[slot])
        sort_heap(scratch.ids, scratch.distances)
        copy_last(scratch.ids, answers[query])
        short += len(chosen) < k
    return short

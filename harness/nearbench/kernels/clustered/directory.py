"""Finding the cells nearest to points: first the nearest groups in float32, then a scan of their cells.

A query whose nearest cell stands out needs few others, and one among many like cells needs more. So a query
reads n cells, where n times a power of their contrast fills a budget: that of a typical row with `probes` cells.
"""

import math
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros, spaced_sample
from nearbench.base.axes import one_blas_thread
from nearbench.kernels import lanes
from nearbench.kernels.clustered.lists import Lists, ScanScratch, every_word, new_scan_scratch, pack_lists, scan_lists
from nearbench.kernels.clustered.shortlist import (
    Shortlists,
    append,
    at_most,
    clear,
    count_under,
    extremes,
    make_room,
    narrow,
    new_shortlists,
)
from nearbench.kernels.clustered.space import float_panels
from nearbench.kernels.compile import helper, inlined
from nearbench.kernels.tile import LANES, NARROW_PANEL_ROWS, TILE_QUERIES, negated_products, squared_gaps

# For n cells, this many times √n groups are read. Speed changed by under 10% from 1.5 to 4.
_GROUPS_READ = 2.0
# Powers of 2 to 4 saved about as much, on sentences, digits and photographs.
_CONTRAST_POWER = 3
# A query reads between these shares of `probes` cells.
_FEWEST_SHARE = 1 / 3
_MOST_SHARE = 2
_BISECTIONS = 6
_SAMPLED_POINTS = 511


class Directory(NamedTuple):
    groups: Lists
    panels: Array  # the groups' centres, as the rows of float32 panels
    biases: Array  # one for each of those rows; infinite for spare lanes
    visits: Array
    contrasts: Array  # a typical row's, for 1 cell, 2 cells and so on; with none, all queries read as many


class Route(NamedTuple):
    """How far the search for a chunk of points goes, and its working memory."""

    groups: int
    fewest_cells: int
    most_cells: int
    budget: float
    shortlists: Shortlists
    scan: ScanScratch
    sums: Array


def new_directory(
    by_product: bool,
    centres: Array,
    biases: Array,
    group_centres: Array,
    group_biases: Array,
    homes: Array,
    threads: int,
) -> Directory:
    """`homes` gives each cell's group."""
    panels = float_panels(2 * group_centres if by_product else group_centres)
    padded_biases = np.full(len(panels) * NARROW_PANEL_ROWS, np.inf, np.float32)
    padded_biases[: len(group_biases)] = group_biases
    groups = pack_lists(by_product, group_centres, centres, biases, np.arange(len(centres)), homes, threads)
    return Directory(groups, panels, padded_biases, every_word(centres.shape[1]), np.empty(0))


def typical_contrasts(points: Array, centres: Array, biases: Array) -> Array:
    """By euclidean distance, so that no score is negative."""
    sample = spaced_sample(points, _SAMPLED_POINTS).astype(np.float64)
    centres = centres.astype(np.float64)
    with one_blas_thread():
        scores = -2 * sample @ centres.T
    scores += np.square(sample).sum(axis=1, keepdims=True) + np.square(centres).sum(axis=1) + biases
    scores = np.sort(scores, axis=1).clip(1e-30)
    return np.median(scores / scores[:, :1], axis=0)


def new_route(directory: Directory, cell_count: int, points: int, cells: int, longest_shortlist: int) -> Route:
    group_count, dimensions = directory.groups.centres.shape
    cells = min(cells, cell_count)
    groups = min(group_count, math.ceil(_GROUPS_READ * math.sqrt(cells) + 2 * cells * group_count / cell_count))
    fewest = most = cells
    budget = math.inf
    if cells < len(directory.contrasts):
        fewest = math.ceil(_FEWEST_SHARE * cells)
        most = min(_MOST_SHARE * cells, cell_count)
        budget = cells * float(directory.contrasts[cells - 1]) ** _CONTRAST_POWER
    return Route(
        groups=groups,
        fewest_cells=fewest,
        most_cells=most,
        budget=budget,
        shortlists=new_shortlists(points, max(groups, most, longest_shortlist)),
        scan=new_scan_scratch(points, at_most.py_func(max(groups, most)), cell_count, dimensions),
        sums=aligned_zeros((TILE_QUERIES, NARROW_PANEL_ROWS), np.float32),
    )


@inlined
def _cells_to_read(scores: Array, count: int, route: Route) -> int:
    if route.fewest_cells == route.most_cells:
        return route.most_cells
    best, high = extremes(scores, count)
    low = best
    affordable = 0
    allowance = route.budget * np.float64(best) ** _CONTRAST_POWER
    for _ in range(_BISECTIONS):
        bar = np.float32(0.5) * (low + high)
        found = count_under(scores, count, bar)
        fits = found * np.float64(bar) ** _CONTRAST_POWER <= allowance
        affordable = found if fits else affordable
        low = bar if fits else low
        high = high if fits else bar
    return min(max(affordable, route.fewest_cells), route.most_cells)


@helper
def find_cells(directory: Directory, points: Array, count: int, route: Route) -> None:
    """Leave the cells of the first `count` points in the route's shortlists. A tile's worth of rows must follow."""
    shortlists = route.shortlists
    panels = directory.panels
    for first in range(0, count, TILE_QUERIES):
        members = min(TILE_QUERIES, count - first)
        for query in range(first, first + members):
            clear(shortlists, query)
        for panel in range(len(panels)):
            if directory.groups.by_product:
                negated_products(panels[panel], points[first:], members, directory.visits, route.sums, panels[panel])
            else:
                squared_gaps(panels[panel], points[first:], members, directory.visits, route.sums, panels[panel])
            for member in range(members):
                query = first + member
                for start in range(0, NARROW_PANEL_ROWS, LANES):
                    group = panel * NARROW_PANEL_ROWS + start
                    scores = lanes.load(route.sums[member], start) + lanes.load(directory.biases, group)
                    mask = lanes.under(scores, lanes.filled(shortlists.bars[query]))
                    ids = lanes.counting() + lanes.filled(group)
                    shortlists.counts[query] = append(
                        shortlists.scores[query], shortlists.ids[query], shortlists.counts[query], scores, ids, mask
                    )
                make_room(shortlists, query, route.groups)
        for query in range(first, first + members):
            narrow(shortlists, query, route.groups)
    scan_lists(directory.groups, points[:count], shortlists, route.most_cells, route.scan)
    for query in range(count):
        narrow(shortlists, query, _cells_to_read(shortlists.scores[query], shortlists.counts[query], route))

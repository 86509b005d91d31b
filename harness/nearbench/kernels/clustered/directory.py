"""Finding the cells nearest to points: first the nearest groups in float32, then a scan of their cells."""

import math
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros
from nearbench.kernels import lanes
from nearbench.kernels.clustered.lists import Lists, ScanScratch, every_word, new_scan_scratch, pack_lists, scan_lists
from nearbench.kernels.clustered.shortlist import Shortlists, append, at_most, clear, make_room, narrow, new_shortlists
from nearbench.kernels.clustered.space import float_panels
from nearbench.kernels.compile import helper
from nearbench.kernels.tile import LANES, NARROW_PANEL_ROWS, TILE_QUERIES, negated_products, squared_gaps

# For n cells, this many times √n groups are read. Speed changed by under 10% from 1.5 to 4.
_GROUPS_READ = 2.0


class Directory(NamedTuple):
    groups: Lists
    panels: Array  # the groups' centres, as the rows of float32 panels
    biases: Array  # one for each of those rows; infinite for spare lanes
    visits: Array


class Route(NamedTuple):
    """How far the search for a chunk of points goes, and its working memory."""

    groups: int
    cells: int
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
    return Directory(groups, panels, padded_biases, every_word(centres.shape[1]))


def new_route(directory: Directory, cell_count: int, points: int, cells: int, longest_shortlist: int) -> Route:
    group_count, dimensions = directory.groups.centres.shape
    cells = min(cells, cell_count)
    groups = min(group_count, math.ceil(_GROUPS_READ * math.sqrt(cells) + 2 * cells * group_count / cell_count))
    return Route(
        groups=groups,
        cells=cells,
        shortlists=new_shortlists(points, max(groups, cells, longest_shortlist)),
        scan=new_scan_scratch(points, at_most.py_func(max(groups, cells)), cell_count, dimensions),
        sums=aligned_zeros((TILE_QUERIES, NARROW_PANEL_ROWS), np.float32),
    )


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
    scan_lists(directory.groups, points[:count], shortlists, route.cells, route.scan)
    for query in range(count):
        narrow(shortlists, query, route.cells)

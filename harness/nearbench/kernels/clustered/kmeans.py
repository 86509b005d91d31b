"""Clustering points into cells, and cells into groups.

Centres start at random points and move for a few rounds only. So they stay about as dense as the data, and
cells stay about equal in size.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros
from nearbench.base.metrics import INNER_PRODUCT
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels import lanes
from nearbench.kernels.clustered.directory import (
    Directory,
    Route,
    find_cells,
    new_directory,
    new_route,
    typical_contrasts,
)
from nearbench.kernels.clustered.editing import GONE
from nearbench.kernels.clustered.lists import Lists, member_bytes, pack_lists, squared_gap
from nearbench.kernels.compile import inlined, kernel
from nearbench.kernels.exact import ExactScan
from nearbench.kernels.tile import LANES, NARROW_PANEL_ROWS, TILE_QUERIES

# Speed changed by under 10% from 50 to 128 rows and from 48 to 96 cells, on sentences, digits and photographs.
ROWS_IN_CELL = 56
_CELLS_IN_GROUP = 96
_ROUNDS = 7
# The cells that are measured for a point, in a round and at the end.
_ROUGH_CHOICES = 3
_FINAL_CHOICES = 12
# The largest inner product in a cluster exceeds its centre's by about this share of its radius.
_PRODUCT_REACH = 0.25


class Clusters(NamedTuple):
    centres: Array
    homes: Array  # each point's cluster


class Layout(NamedTuple):
    """What later changes need to know of a build."""

    cells: Array  # (rows, 2): each row's home, and the cell that it spills to or GONE
    groups: Clusters
    worst_spill: float  # the largest loss of a row that has spilled


class Choices(NamedTuple):
    homes: Array  # each point's nearest cell
    seconds: Array  # the cell that it would spill to
    losses: Array  # how much worse that one serves it; infinite if there is none


@kernel
def _add_up(points: Array, homes: Array, sums: Array) -> None:
    for row in range(len(points)):
        point = points[row]
        total = sums[homes[row]]
        for column in range(len(point)):
            total[column] += point[column]


@kernel
def _add_squares(points: Array, centres: Array, homes: Array, sums: Array) -> None:
    for row in range(len(points)):
        sums[homes[row]] += squared_gap(points[row], centres[homes[row]])


def _around_means(points: Array, homes: Array) -> Clusters:
    """Clusters that are empty are left out."""
    sizes = np.bincount(homes)
    homes = (np.cumsum(sizes > 0) - 1)[homes]
    sums = np.zeros((np.count_nonzero(sizes), points.shape[1]))
    _add_up(points, homes, sums)
    return Clusters((sums / sizes[sizes > 0, None]).astype(np.float32), homes)


def _cluster(points: Array, size: int, nearest: Callable[[Array], Array]) -> Clusters:
    """`nearest` takes centres, and gives each point's."""
    centres = points[np.random.default_rng(0).choice(len(points), -(-len(points) // size), replace=False)]
    for _ in range(_ROUNDS):
        clusters = _around_means(points, nearest(centres))
        centres = clusters.centres
    return clusters


def _group(centres: Array, threads: int) -> Clusters:
    def nearest(group_centres: Array) -> Array:
        return ExactScan(group_centres, "euclidean", threads).search(centres, 1)[0][:, 0]

    return _cluster(centres, _CELLS_IN_GROUP, nearest)


def _cluster_biases(by_product: bool, points: Array, biases: Array, clusters: Clusters) -> Array:
    sizes = np.bincount(clusters.homes)
    means = np.bincount(clusters.homes, biases) / sizes
    if by_product:
        squares = np.zeros(len(sizes))
        _add_squares(points, clusters.centres, clusters.homes, squares)
        means -= 2 * _PRODUCT_REACH * np.sqrt(squares / sizes)  # a score is minus twice a product
    return means.astype(np.float32)


@inlined
def _spill_loss(point: Array, home: Array, other: Array, home_squares: float) -> float:
    """A query misses the home when it lies along the residual, so a spill's residual should not (SOAR, 2023)."""
    squares = along = lanes.filled(0.0)
    for start in range(0, len(point), LANES):
        residual = lanes.load(point, start) - lanes.load(other, start)
        squares += residual * residual
        along += residual * (lanes.load(point, start) - lanes.load(home, start))
    return lanes.total(squares) / home_squares + (lanes.total(along) / home_squares) ** 2


@kernel
def _choose(directory: Directory, centres: Array, points: Array, route: Route, choices: Choices) -> None:
    find_cells(directory, points, len(choices.homes), route)
    for row in range(len(choices.homes)):
        cells = route.shortlists.ids[row, : route.shortlists.counts[row]]
        home = cells[0]
        least = np.inf
        for cell in cells:
            squares = squared_gap(points[row], centres[cell])
            home = cell if squares < least else home
            least = min(least, squares)
        choices.homes[row] = choices.seconds[row] = home
        choices.losses[row] = np.inf
        for cell in cells:
            loss = _spill_loss(points[row], centres[home], centres[cell], least)
            if (cell != home) & (loss < choices.losses[row]):
                choices.seconds[row] = cell
                choices.losses[row] = loss


def plain_directory(centres: Array, groups: Clusters, threads: int) -> Directory:
    """It finds the cells whose centres are nearest, whatever the metric."""
    no_biases = np.zeros(len(centres), np.float32)
    group_biases = no_biases[: len(groups.centres)]
    return new_directory(False, centres, no_biases, groups.centres, group_biases, groups.homes, threads)


def _choose_cells(points: Array, centres: Array, directory: Directory | None, among: int, threads: int) -> Choices:
    directory = directory or plain_directory(centres, _group(centres, threads), threads)
    choices = Choices(np.empty(len(points), np.int64), np.empty(len(points), np.int64), np.empty(len(points)))

    def choose(chunk: slice) -> None:
        count = chunk.stop - chunk.start
        padded = aligned_zeros((count + TILE_QUERIES, points.shape[1]), np.float32)
        padded[:count] = points[chunk]
        route = new_route(directory, len(centres), count, among, 0)
        _choose(directory, centres, padded, route, Choices(*(column[chunk] for column in choices)))

    # Chunks of one size, whatever the threads.
    in_parallel(choose, split_evenly(len(points), 1, 1024), threads)
    return choices


def cells_for(points: Array, centres: Array, directory: Directory, worst_spill: float, threads: int) -> Array:
    """For new rows, what `Layout.cells` holds for the others."""
    choices = _choose_cells(points, centres, directory, _FINAL_CHOICES, threads)
    seconds = np.where(choices.losses <= worst_spill, choices.seconds, GONE)
    return np.stack([choices.homes, seconds], axis=1, dtype=np.int32)


def build_cells(
    metric: int, points: Array, biases: Array, most_bytes: float, threads: int
) -> tuple[Directory, Lists, Layout]:
    """Rows spill to a second cell while all stays within `most_bytes`. Those that it serves best go first."""
    rows, dimensions = points.shape
    by_product = metric == INNER_PRODUCT

    def nearest(centres: Array) -> Array:
        return _choose_cells(points, centres, None, _ROUGH_CHOICES, threads).homes

    rough = _cluster(points, ROWS_IN_CELL, nearest)
    choices = _choose_cells(points, rough.centres, None, _FINAL_CHOICES, threads)
    is_used = np.bincount(choices.homes, minlength=len(rough.centres)) > 0
    groups = _group(rough.centres[is_used], threads)
    # Cells are numbered group by group, so that a scan of groups meets them in rising order.
    order = np.flatnonzero(is_used)[np.argsort(groups.homes, kind="stable")]
    numbers = np.full(len(rough.centres), -1)
    numbers[order] = np.arange(len(order))
    cells = Clusters(rough.centres[order], numbers[choices.homes])
    groups = Clusters(groups.centres, np.sort(groups.homes))

    cell_biases = _cluster_biases(by_product, points, biases, cells)
    group_biases = _cluster_biases(by_product, cells.centres, cell_biases, groups)
    directory = new_directory(
        by_product, cells.centres, cell_biases, groups.centres, group_biases, groups.homes, threads
    )
    if not by_product:
        directory = directory._replace(contrasts=typical_contrasts(points, cells.centres, cell_biases))

    cells_of_rows = np.full((rows, 2), GONE, np.int32)
    spare_bytes = most_bytes - cells.centres.nbytes - directory.groups.panels.nbytes - cells_of_rows.nbytes
    spare_lanes = len(order) * NARROW_PANEL_ROWS // 2
    room = max(0, int(spare_bytes / member_bytes(dimensions)) - rows - spare_lanes)
    able = np.flatnonzero(np.isfinite(choices.losses) & is_used[choices.seconds])
    spilled = able[np.argsort(choices.losses[able], kind="stable")[:room]]
    ids = np.concatenate([np.arange(rows), spilled])
    homes = np.concatenate([cells.homes, numbers[choices.seconds[spilled]]])
    cells_of_rows[:, 0] = cells.homes
    cells_of_rows[spilled, 1] = homes[rows:]
    layout = Layout(cells_of_rows, groups, float(choices.losses[spilled].max(initial=-np.inf)))
    return directory, pack_lists(by_product, cells.centres, points, biases, ids, homes, threads), layout

"""Searching only some of the rows: through smaller cells if they are many, and exactly if they are few."""

import numpy as np

from nearbench.base.arrays import Array, Vectors
from nearbench.kernels.clustered.directory import Directory
from nearbench.kernels.clustered.lists import with_members_only
from nearbench.kernels.clustered.originals import Originals
from nearbench.kernels.clustered.search import Cells
from nearbench.kernels.exact import ExactScan


def with_cells_only(directory: Directory, is_wanted: Array) -> Directory:
    """It leads no query to the other cells."""
    groups, group_sizes = with_members_only(directory.groups, is_wanted)
    biases = directory.biases.copy()
    biases[np.flatnonzero(group_sizes == 0)] = np.inf
    return directory._replace(groups=groups, biases=biases)


def with_rows_only(cells: Cells, ids: Array, rows: int) -> tuple[Cells, int]:
    """The cells without the other rows, and how many are not empty."""
    is_wanted = np.zeros(rows, bool)
    is_wanted[ids] = True
    lists, cell_sizes = with_members_only(cells.lists, is_wanted)
    directory = with_cells_only(cells.directory, cell_sizes > 0)
    return cells._replace(directory=directory, lists=lists), int(np.count_nonzero(cell_sizes))


class FewRows:
    """An exact scan of the rows as they are kept for measuring."""

    def __init__(self, scan: ExactScan, originals: Originals) -> None:
        self._scan = scan
        self._originals = originals
        self._is_scaled = originals.gain != 1 or originals.shift.any()

    def search(self, queries: Vectors, k: int, probes: int) -> Array:
        originals = self._originals
        if self._is_scaled:
            scaled = (queries - originals.shift) * originals.gain
            queries = scaled.clip(-originals.farthest, originals.farthest).astype(np.float32)
        return self._scan.search(queries, k)[0]

"""The clustered scan, on rows that come and go.

A change edits the cells in place. When the centres and axes no longer suit the rows, all is fitted again.
Starting from the old cells would save nothing: k-means needs as many rounds to reach the same recall.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors, spaced_sample
from nearbench.base.errors import Unsupported
from nearbench.base.piles import HeldRows, Pile, Places
from nearbench.base.stowing import stow, unstow
from nearbench.kernels.changing import ById
from nearbench.kernels.clustered.directory import Directory
from nearbench.kernels.clustered.editing import GONE, rename, with_new_members
from nearbench.kernels.clustered.fitting import Fit, fit_cells
from nearbench.kernels.clustered.index import ClusteredScan
from nearbench.kernels.clustered.kmeans import cells_for, plain_directory
from nearbench.kernels.clustered.neighbourhoods import narrow_gap, sample_neighbourhoods
from nearbench.kernels.clustered.originals import is_too_coarse, kept_like, restore
from nearbench.kernels.clustered.subset import with_cells_only
from nearbench.kernels.distance import as_rows
from nearbench.kernels.layout import has_our_layout, note_layout

# From this many new rows, a sample of them shows whether 16 bits keep them apart.
_ROWS_TO_JUDGE = 128


class _Rounding(NamedTuple):
    shift: Array
    row_gain: float


class ChangingCells:
    """Approximate search of checked float32 rows, by euclidean distance, cosine or inner product."""

    def __init__(self, vectors: Vectors | Fit, metric: str, threads: int, dimensions: int | None = None) -> None:
        self._metric = metric
        self._threads = threads
        self._dimensions = dimensions
        self._places: Places | None = None  # until the first change
        self._take(vectors if isinstance(vectors, Fit) else fit_cells(vectors, metric, threads, dimensions))

    def save(self, folder: Path) -> None:
        """The rows are kept apart from the fit, so that any layout can be made from them."""
        if not len(self._rows.rows):
            raise Unsupported("an index with no rows cannot be saved")
        originals = self._cells.originals
        stow(HeldRows.of(originals.matrix, self._places), folder, "held")
        stow(_Rounding(originals.shift, originals.row_gain), folder, "rounding")
        no_rows = originals._replace(rows=as_rows(originals.matrix[:0]))
        cells = self._cells._replace(directory=self._whole_directory, originals=no_rows)
        layout = self._layout._replace(cells=self._cells_of_rows.rows)
        stow(Fit(cells, self._space, layout, self._sizes, self._wear), folder, "fit")
        note_layout(folder)

    @classmethod
    def load(cls, folder: Path, metric: str, threads: int, dimensions: int | None) -> "ChangingCells":
        held = unstow(HeldRows, folder, "held")
        if has_our_layout(folder):
            fit = unstow(Fit, folder, "fit")
            originals = fit.cells.originals._replace(rows=as_rows(held.rows))
            index = cls(fit._replace(cells=fit.cells._replace(originals=originals)), metric, threads, dimensions)
            if not fit.sizes.all():
                index._after_change(has_drifted=False)
        else:
            vectors = np.empty(held.rows.shape, np.float32)
            restore(held.rows, *unstow(_Rounding, folder, "rounding"), vectors, threads)
            index = cls(vectors, metric, threads, dimensions)
        index._places = held.places()
        return index

    def _take(self, fit: Fit) -> None:
        self._cells = fit.cells
        self._space = fit.space
        self._layout = fit.layout._replace(cells=np.empty(0))
        self._whole_directory = fit.cells.directory
        self._plain_directory: Directory | None = None
        self._rows = Pile(fit.cells.originals.matrix)
        self._cells_of_rows = Pile(fit.layout.cells)
        self._sizes = fit.sizes
        self._is_used = np.empty(0, bool)  # for each cell, as the directory has it after a change
        self._wear = fit.wear
        self._scan = ClusteredScan(self._cells, self._metric, self._threads)

    def search(self, queries: Vectors, k: int, probes: int) -> Array:
        """(queries, k) ids, nearest first, from about `probes` cells. With under k rows, all of them."""
        found = self._scan.search(queries, k, probes)
        return self._places.ids_at(found) if self._places else found

    def among(self, ids: Array) -> ById:
        """A search of only these live rows, until the next change."""
        places = np.sort(self._places.places_of(ids)) if self._places else ids
        return ById(self._scan.among(places).search, self._places)

    def insert(self, vectors: Vectors) -> None:
        """They get the next ids."""
        first = len(self._rows.rows)
        self._places = self._places or Places(first)
        self._places.add(len(vectors))
        if not first:
            self._take(fit_cells(vectors.copy(), self._metric, self._threads, self._dimensions))
            return
        kept = self._kept(vectors)
        if kept is None:
            self._fit_again(vectors)
            return
        points, biases = self._space.place(vectors, self._threads)
        centres = self._cells.lists.centres
        self._plain_directory = self._plain_directory or plain_directory(centres, self._layout.groups, self._threads)
        cells = cells_for(points, centres, self._plain_directory, self._layout.worst_spill, self._threads)
        self._cells_of_rows.append(cells)
        self._rows.append(kept)
        self._wear.add(biases)
        lists = with_new_members(self._cells.lists, self._sizes, points, biases, first, cells, self._threads)
        self._cells = self._cells._replace(lists=lists)
        self._after_change(self._wear.has_drifted(len(self._rows.rows), self._sizes))

    def _kept(self, vectors: Vectors) -> Array | None:
        """The new rows in the form of the others, unless that would spoil them."""
        originals = self._cells.originals
        if originals.matrix.dtype == np.int16 and len(vectors) >= _ROWS_TO_JUDGE:
            gap = narrow_gap(sample_neighbourhoods(spaced_sample(vectors, _ROWS_TO_JUDGE), self._metric, 1))
            if gap and is_too_coarse(originals.row_gain, gap):
                return None
        return kept_like(originals, vectors, self._cells.metric, self._threads)

    def delete(self, ids: Array) -> None:
        self._places = self._places or Places(len(self._rows.rows))
        holes = self._places.places_of(ids)
        np.subtract.at(self._sizes, self._rename(holes, np.full(len(holes), GONE)), 1)
        moves = self._places.remove(ids)
        self._rename(moves.sources, moves.targets)
        self._rows.remove(moves)
        self._cells_of_rows.remove(moves)
        if moves.left:
            self._after_change(has_drifted=False)  # no row is the worse placed for it

    def _rename(self, places: Array, new_places: Array) -> Array:
        """Returns the cell of each of their codes."""
        cells = self._cells_of_rows.rows[places]
        numbers, sides = np.nonzero(cells != GONE)
        homes = cells[numbers, sides].astype(np.int64)
        rename(self._cells.lists, homes, places[numbers], new_places[numbers])
        return homes

    def _after_change(self, has_drifted: bool) -> None:
        self._cells = self._cells._replace(originals=self._cells.originals._replace(rows=as_rows(self._rows.rows)))
        if has_drifted or self._wear.is_outgrown(len(self._rows.rows)):
            self._fit_again(None)
            return
        if not np.array_equal(self._is_used, self._sizes > 0):
            self._is_used = self._sizes > 0
            self._cells = self._cells._replace(directory=with_cells_only(self._whole_directory, self._is_used))
        self._scan = ClusteredScan(self._cells, self._metric, self._threads)

    def _fit_again(self, misfits: Vectors | None) -> None:
        """`misfits` are new rows that could not be kept as the others are."""
        originals = self._cells.originals
        kept_rows, columns = originals.matrix.shape
        vectors = np.empty((kept_rows + (0 if misfits is None else len(misfits)), columns), np.float32)
        restore(originals.matrix, originals.shift, originals.row_gain, vectors[:kept_rows], self._threads)
        if misfits is not None:
            vectors[kept_rows:] = misfits
        self._take(fit_cells(vectors, self._metric, self._threads, self._dimensions, originals))

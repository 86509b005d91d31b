"""The exact scan and re-ranking, on rows that come and go. The last rows move into the holes, so none is scanned."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors
from nearbench.base.cache import mapped_copy
from nearbench.base.errors import Unsupported
from nearbench.base.piles import HeldRows, Pile, Places
from nearbench.base.stowing import stow, unstow
from nearbench.kernels.distance import as_rows, compact
from nearbench.kernels.exact import ExactScan, Rescorer
from nearbench.kernels.layout import has_our_layout, note_layout
from nearbench.kernels.panels import EVERY_ROW, Block, Packing, fill, with_parts
from nearbench.kernels.quantize import Grid, fit_grid
from nearbench.kernels.tile import CODED_PANEL_ROWS


class ById:
    """A search that answers with ids, around one that answers with places."""

    def __init__(self, search: Callable[..., Array], places: Places | None) -> None:
        self._search = search
        self._places = places

    def search(self, queries: Vectors, k: int, *settings: int) -> Array:
        found = self._search(queries, k, *settings)
        return self._places.ids_at(found) if self._places else found


class _Codes(NamedTuple):
    grid: Grid
    words: Array
    gates: Array
    offsets: Array


class _RefilledScan(ExactScan):
    """Its codes follow changes to its rows."""

    def __init__(self, vectors: Array, metric: str, threads: int, codes: _Codes | None = None) -> None:
        super().__init__(vectors, metric, threads, keep=not codes, grid=codes and codes.grid)
        if codes:
            self._keep(with_parts(Block(0, as_rows(vectors), EVERY_ROW, *codes[1:]), threads))
        self._start_piles()

    def codes(self) -> _Codes | None:
        return _Codes(self._grid, *self._kept[0][-3:]) if self._kept else None

    def _start_piles(self) -> None:
        self._stale = 0  # rows that were packed since the grid was fitted
        self._piles = [Pile(array) for array in self._kept[0][-3:]] if self._kept else []

    def refill(self, vectors: Array, places: Array) -> None:
        """Take `vectors` as the rows, of which only those at `places` differ."""
        self._vectors = vectors
        self._rows = len(vectors)
        self._stale += len(places)
        if not self._piles or self._stale >= len(vectors):
            # Any grid gives exact answers, but one that no longer suits the rows is slow.
            self._grid = fit_grid(vectors, self._metric)
            self._cover(EVERY_ROW, keep=True)
            self._start_piles()
            return
        words, gates, offsets = self._piles
        words.resize(math.ceil(len(vectors) / CODED_PANEL_ROWS))
        gates.resize(len(words.rows))
        offsets.resize(len(vectors))
        block = Block(0, as_rows(vectors), EVERY_ROW, words.rows, gates.rows, offsets.rows)
        fill(block, places, self._metric, self._grid, Packing.CODED, self._threads)
        self._keep(with_parts(block, self._threads))


def _nearest_places(scan: ExactScan, queries: Vectors, k: int) -> Array:
    return scan.search(queries, k)[0]


class ChangingScan:
    """Exact search of float32 rows. It borrows them until the first change."""

    def __init__(self, vectors: Vectors, metric: str, threads: int, codes: _Codes | None = None) -> None:
        self._rows = Pile(vectors)
        self._scan = _RefilledScan(vectors, metric, threads, codes)
        self._places: Places | None = None  # until the first change

    def save(self, folder: Path) -> None:
        if not len(self._rows.rows):
            raise Unsupported("an index with no rows cannot be saved")
        stow(HeldRows.of(self._rows.rows, self._places), folder, "held")
        stow(self._scan.codes(), folder, "codes")
        note_layout(folder)

    @classmethod
    def load(cls, folder: Path, metric: str, threads: int) -> "ChangingScan":
        held = unstow(HeldRows, folder, "held")
        scan = cls(held.rows, metric, threads, unstow(_Codes, folder, "codes") if has_our_layout(folder) else None)
        scan._places = held.places()
        return scan

    def search(self, queries: Vectors, k: int) -> Array:
        """(queries, k) ids, nearest first."""
        found = self._scan.search(queries, k)[0]
        return self._places.ids_at(found) if self._places else found

    def among(self, ids: Array) -> ById:
        """A search of only these live rows, until the next change."""
        places = np.sort(self._places.places_of(ids)) if self._places else ids
        return ById(partial(_nearest_places, self._scan.among(places)), self._places)

    def insert(self, vectors: Vectors) -> None:
        """They get the next ids."""
        self._places = self._places or Places(len(self._rows.rows))
        self._rows.append(vectors)
        self._scan.refill(self._rows.rows, self._places.add(len(vectors)))

    def delete(self, ids: Array) -> None:
        self._places = self._places or Places(len(self._rows.rows))
        moves = self._places.remove(ids)
        self._rows.remove(moves)
        if moves.left:
            self._scan.refill(self._rows.rows, moves.targets)


class ChangingRescorer:
    """Re-ranking on the original rows, which are kept as bytes while that loses nothing."""

    def __init__(self, held: HeldRows, metric: str, threads: int) -> None:
        self._metric = metric
        self._threads = threads
        self._rows = Pile(held.rows)
        self._places = held.places()
        self._take_rows()

    @classmethod
    def of(cls, vectors: Vectors, metric: str, threads: int, on_disk: bool) -> "ChangingRescorer":
        return cls(HeldRows.of(mapped_copy(compact(vectors)) if on_disk else compact(vectors), None), metric, threads)

    @classmethod
    def load(cls, folder: Path, metric: str, threads: int) -> "ChangingRescorer":
        return cls(unstow(HeldRows, folder, "originals"), metric, threads)

    def save(self, folder: Path) -> None:
        stow(HeldRows.of(self._rows.rows, self._places), folder, "originals")

    @property
    def nbytes(self) -> int:
        return self._rows.rows.nbytes

    def _take_rows(self) -> None:
        self._rescorer = Rescorer(self._rows.rows, self._metric, self._threads)

    def nearest(self, queries: Vectors, candidates: Array, k: int) -> Array:
        """The k nearest of each query's candidates, nearest first."""
        if not self._places:
            return self._rescorer.nearest(queries, candidates, k)
        return self._places.ids_at(self._rescorer.nearest(queries, self._places.places_of(candidates), k))

    def insert(self, vectors: Vectors) -> None:
        self._places = self._places or Places(len(self._rows.rows))
        if self._rows.rows.dtype != vectors.dtype and compact(vectors) is vectors:
            self._rows = Pile(self._rows.rows.astype(np.float32))
        self._rows.append(vectors)
        self._places.add(len(vectors))
        self._take_rows()

    def delete(self, ids: Array) -> None:
        self._places = self._places or Places(len(self._rows.rows))
        self._rows.remove(self._places.remove(ids))
        self._take_rows()

"""Arrays that gain and lose rows, in time and memory that follow the rows that change."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros

# Memory is given back when fewer than this share of the rows that have been written are still in use.
_LEAST_IN_USE = 0.85


class Pile:
    """`rows` is the part in use. The array that it starts from is never written to."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        self._room = rows[:0]
        self._written = 0

    def resize(self, count: int) -> None:
        """New rows hold anything. After this, `rows` may be written to."""
        if not _LEAST_IN_USE * self._written <= count < len(self._room):
            # Pages that are never written take no memory, so the spare half is free.
            self._room = aligned_zeros((2 * count + 1, *self.rows.shape[1:]), self.rows.dtype.type)
            self._room[: min(count, len(self.rows))] = self.rows[:count]
            self._written = 0
        self._written = max(self._written, count)
        self.rows = self._room[:count]

    def append(self, rows: Array) -> None:
        start = len(self.rows)
        self.resize(start + len(rows))
        self.rows[start:] = rows

    def remove(self, moves: "Moves") -> None:
        moved = self.rows[moves.sources]
        self.resize(moves.left)
        self.rows[moves.targets] = moved

    def __reduce__(self) -> tuple[type, tuple[Array]]:
        return Pile, (self.rows,)


class Moves(NamedTuple):
    """How the last rows fill the holes that a removal leaves."""

    left: int  # the rows that remain
    sources: Array
    targets: Array


class HeldRows(NamedTuple):
    """Rows with their ids, as a saved index keeps them."""

    rows: Array
    ids: Array | None  # None while each row's id is its place
    issued: int

    @classmethod
    def of(cls, rows: Array, places: "Places | None") -> "HeldRows":
        return cls(rows, places.ids_at(np.arange(len(rows))), places.issued) if places else cls(rows, None, len(rows))

    def places(self) -> "Places | None":
        return None if self.ids is None else Places.of(self.ids, self.issued)


class Places:
    """Where each live id lies, among rows that stay side by side. Ids count up, and at first each is its own place."""

    def __init__(self, rows: int) -> None:
        self._ids = Pile(np.arange(rows))
        self._places = Pile(np.arange(rows))  # -1 for an id that is gone

    @classmethod
    def of(cls, ids: Array, issued: int) -> "Places":
        places = cls(issued)
        places._ids = Pile(ids)
        places._places.rows[:] = -1
        places._places.rows[ids] = np.arange(len(ids))
        return places

    @property
    def count(self) -> int:
        return len(self._ids.rows)

    @property
    def issued(self) -> int:
        """The next id."""
        return len(self._places.rows)

    def places_of(self, ids: Array) -> Array:
        """-1 for -1, and for an id that is gone."""
        return np.where(ids >= 0, self._places.rows[ids], -1)

    def ids_at(self, places: Array) -> Array:
        """-1 for -1."""
        return np.where(places >= 0, self._ids.rows[places], -1)

    def add(self, count: int) -> Array:
        """Returns the places of the next ids."""
        places = np.arange(self.count, self.count + count)
        self._ids.append(np.arange(self.issued, self.issued + count))
        self._places.append(places)
        return places

    def remove(self, ids: Array) -> Moves:
        holes = np.sort(self._places.rows[ids])
        count = self.count - len(holes)
        targets = holes[holes < count]
        moves = Moves(count, np.setdiff1d(np.arange(count, self.count), holes[len(targets) :], True), targets)
        self._ids.remove(moves)
        self._places.resize(self.issued)
        self._places.rows[ids] = -1
        self._places.rows[self._ids.rows[targets]] = targets
        return moves

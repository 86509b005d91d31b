"""The checks on ids that an index makes once rows are inserted or deleted."""

from typing import Any

import numpy as np

from nearbench.base.arrays import Array, read_only
from nearbench.base.errors import Failure, InputError
from nearbench.base.piles import Pile


def as_ids(given: Any) -> Array:
    ids = np.asarray(given)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise InputError(f"ids must be a list of whole numbers; got shape {ids.shape} of {ids.dtype}")
    return read_only(ids.astype(np.int64))


class LiveIds:
    """Ids count up from 0, and none is used twice."""

    def __init__(self, issued: int, is_live: Array | None = None) -> None:
        self.issued = issued
        self.count = issued if is_live is None else int(np.count_nonzero(is_live))
        self.has_gaps = self.count < issued
        self.state = object()  # a new one after each change
        self._is_live = Pile(np.broadcast_to(True, issued) if is_live is None else is_live)

    def if_any_is_gone(self) -> Array | None:
        """A boolean for each id."""
        return self._is_live.rows if self.has_gaps else None

    def among(self, ids: Array) -> Array:
        return read_only(ids[self._is_live.rows[ids]])

    def checked_new(self, given: Any, rows: int) -> Array:
        ids = as_ids(given)
        if not np.array_equal(ids, np.arange(self.issued, self.issued + rows)):
            raise InputError(
                f"new ids count up and are never used twice, so these {rows} rows must have "
                f"range({self.issued}, {self.issued + rows})"
            )
        return ids

    def checked_live(self, given: Any) -> Array:
        ids = as_ids(given)
        absent = ids[(ids < 0) | (ids >= self.issued)]
        if not len(absent):
            absent = ids[~self._is_live.rows[ids]]
        if len(absent):
            raise InputError(f"the id {absent[0]} is not in the index, so nothing was deleted")
        distinct, counts = np.unique(ids, return_counts=True)
        if len(distinct) < len(ids):
            raise InputError(f"the id {distinct[counts.argmax()]} is given twice, so nothing was deleted")
        return ids

    def add(self, rows: int) -> None:
        self._is_live.append(np.ones(rows, bool))
        self.issued += rows
        self.count += rows
        self.state = object()

    def remove(self, ids: Array) -> None:
        self._is_live.resize(self.issued)
        self._is_live.rows[ids] = False
        self.count -= len(ids)
        self.has_gaps = True
        self.state = object()

    def check_answer(self, ids: Array) -> None:
        deleted = ids[~self._is_live.rows[ids] & (ids >= 0)]
        if len(deleted):
            raise Failure(f"search returned the id {deleted[0]}, which was deleted")

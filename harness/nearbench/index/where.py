"""A filter as an adapter gets it, and the overfetching that stands in where an adapter has no filter."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nearbench.base.arrays import Array, Vectors, check_ids, read_only
from nearbench.base.errors import Failure, InputError
from nearbench.base.threads import split_evenly
from nearbench.index.columns import Condition

# The ids that one overfetching call may ask for.
_MOST_FETCHED = 1 << 22
# A mask takes time for every row, which many narrow filters could not afford. It is made only within these limits.
_SHORT_MASK = 1 << 17
_ROWS_PER_ID = 256


@dataclass(frozen=True, eq=False)
class Where:
    """The rows that a search may return."""

    rows: int  # in the whole index
    ids: Array  # those that pass: int64, rising and read-only
    tests: tuple[Condition, ...] = ()  # empty if only the rows are known
    join: Literal["and", "or"] = "and"  # of the tests
    form: Any = None  # what the adapter's `prepare_filter` made of it

    @cached_property
    def mask(self) -> Array:
        """A read-only boolean for each row."""
        mask = np.zeros(self.rows, bool)
        mask[self.ids] = True
        return read_only(mask)

    def allows(self, ids: Array) -> Array:
        """False for -1."""
        if self.rows <= max(_SHORT_MASK, _ROWS_PER_ID * len(self.ids)):
            return self.mask[ids] & (ids >= 0)
        return self.ids[np.searchsorted(self.ids[:-1], ids)] == ids

    def check(self, ids: Array) -> None:
        forbidden = ids[~self.allows(ids) & (ids >= 0)]
        if len(forbidden):
            raise Failure(f"search_where returned row {forbidden[0]}, which the filter forbids")


def as_where(given: Any, rows: int) -> Where:
    """From a boolean for each row, or from row numbers."""
    if isinstance(given, Where):
        if given.rows != rows:
            raise InputError(f"the filter is for {given.rows} rows, and the index has {rows}")
        return given
    values = np.asarray(given)
    if values.dtype == bool and values.shape == (rows,):
        return Where(rows, read_only(np.flatnonzero(values)))
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise InputError(
            f"where must be a boolean for each of the {rows} rows, or row numbers; "
            f"got shape {values.shape} of {values.dtype}"
        )
    ids = np.unique(values).astype(np.int64)
    if len(ids) and not 0 <= ids[0] <= ids[-1] < rows:
        raise InputError(f"where has the row number {ids[0] if ids[0] < 0 else ids[-1]}; they go from 0 to {rows - 1}")
    if len(values) == rows > 2 and len(ids) and ids[-1] <= 1:
        raise InputError("where holds only 0 and 1, which could be row numbers or a mask; use .astype(bool) for a mask")
    return Where(rows, read_only(ids))


def fetch_count(share: float, k: int) -> int:
    """Enough rows that a random filter leaves k of them about 19 times in 20."""
    return math.ceil((k + 2 * math.sqrt(k * (1 - share))) / share)


def search_and_discard(
    search: Callable[[Vectors, int], Any], where: Where, overfetch: int, queries: Vectors, k: int
) -> Array:
    """An `overfetch` of 0 follows the share of the rows that pass."""
    fetched = min(where.rows, overfetch * k or fetch_count(len(where.ids) / where.rows, k))
    answers = np.full((queries.shape[0], k), -1)
    for chunk in split_evenly(queries.shape[0], 1, max(1, _MOST_FETCHED // fetched)):
        ids = check_ids(search(queries[chunk], fetched), chunk.stop - chunk.start, fetched, where.rows)
        asker, rank = np.nonzero(where.allows(ids))
        place = np.arange(len(asker)) - np.searchsorted(asker, asker)
        is_kept = place < k
        answers[chunk][asker[is_kept], place[is_kept]] = ids[asker[is_kept], rank[is_kept]]
    return answers

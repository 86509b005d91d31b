"""Turning a runbook's steps into arrays, with every mistake found on the way. A row's tag is its row number."""

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.worker.drivers.runbook import Action, Runbook


class RunbookWriter:
    def __init__(self, rows: int) -> None:
        self.step = 0  # the caller counts it
        self.live = 0
        self._serial_of = np.full(rows, -1)  # by tag
        self._serials = 0
        self._deletions = 0
        self._rows: list[Array] = []
        self._deleted: list[Array] = [np.empty(0, np.int64)]
        self._operations: list[tuple[int, Action, int, int]] = []

    def insert(self, tags: Array, rows: Array | None = None) -> None:
        """Each tag gets its own row, unless `rows` are given."""
        present = tags[self._serial_of[tags] >= 0]
        if len(present):
            raise InputError(f"it inserts row {present[0]}, which is there already")
        self._serial_of[tags] = np.arange(self._serials, self._serials + len(tags))
        self._rows.append(tags if rows is None else rows)
        self._note(Action.INSERT, self._serials, len(tags))
        self._serials += len(tags)
        self.live += len(tags)

    def delete(self, tags: Array, verb: str = "deletes") -> None:
        absent = tags[self._serial_of[tags] < 0]
        if len(absent):
            raise InputError(f"it {verb} row {absent[0]}, which is not there")
        self._deleted.append(self._serial_of[tags])
        self._serial_of[tags] = -1
        self._note(Action.DELETE, self._deletions, len(tags))
        self._deletions += len(tags)
        self.live -= len(tags)

    def replace(self, tags: Array, rows: Array) -> None:
        self.delete(tags, "replaces")
        self.insert(tags, rows)

    def search(self) -> None:
        """With no live row there is nothing to find, so it is left out."""
        if self.live:
            self._operations.append((self.step, Action.SEARCH, 0, 0))

    def _note(self, action: Action, start: int, count: int) -> None:
        if count:
            self._operations.append((self.step, action, start, start + count))

    def finish(self) -> Runbook:
        """Changes after the last search could not be scored, and are left out."""
        operations = self._operations
        while operations and operations[-1][1] != Action.SEARCH:
            operations.pop()
        if not operations:
            raise InputError("it never searches while there are rows to find")
        return Runbook(np.concatenate(self._rows), np.concatenate(self._deleted), np.array(operations, np.int64))

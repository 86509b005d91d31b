"""A runbook as arrays. Each row that is inserted gets the next serial number, even if it was there before."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array


class Action(IntEnum):
    INSERT = 0
    DELETE = 1
    SEARCH = 2


class Operation(NamedTuple):
    step: int  # its number in the runbook
    action: Action
    serials: Array


@dataclass(frozen=True)
class Runbook:
    """It starts with an insert and ends with a search, and some row is live at every search."""

    rows: Array  # for each serial, its row of the data
    deleted: Array  # serials, in the order in which they go
    operations: Array  # (operations, 4): step, action, and a span of the serials or of `deleted`

    @classmethod
    def among(cls, inputs: Mapping[str, Array], name: str) -> "Runbook":
        return cls(*(inputs[f"{name} {field.name}"] for field in fields(cls)))

    def as_inputs(self, name: str) -> dict[str, Array]:
        return {f"{name} {part}": array for part, array in vars(self).items()}

    def __iter__(self) -> Iterator[Operation]:
        for step, action, start, stop in self.operations.tolist():
            serials = self.deleted[start:stop] if action == Action.DELETE else np.arange(start, stop)
            yield Operation(step, Action(action), serials)

    @property
    def first_rows(self) -> int:
        return int(self.operations[0, 3])

    @property
    def most_rows(self) -> int:
        _, actions, starts, stops = self.operations.T
        return int(np.where(actions == Action.DELETE, starts - stops, stops - starts).cumsum().max())

    @property
    def checkpoints(self) -> int:
        return int((self.operations[:, 1] == Action.SEARCH).sum())

    def live_at_checkpoints(self) -> Iterator[Array]:
        is_live = np.zeros(len(self.rows), bool)
        for operation in self:
            is_live[operation.serials] = operation.action == Action.INSERT
            if operation.action == Action.SEARCH:
                yield np.flatnonzero(is_live)

"""An index that follows a runbook: by its own inserts and deletes, or else by being built again."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np

from nearbench.base.arrays import Array, read_only
from nearbench.base.errors import Failure, Unsupported
from nearbench.worker.drivers.runbook import Action, Operation, Runbook
from nearbench.worker.job import VECTORS, Build
from nearbench.worker.rig import Rig


@dataclass
class Work:
    """The changes between two checkpoints."""

    inserted: int = 0
    deleted: int = 0
    insert_s: float = 0
    delete_s: float = 0
    rebuild_s: float = 0  # in place of both


class ChangingIndex:
    """The rig's index must hold the runbook's first rows."""

    def __init__(self, rig: Rig, runbook: Runbook) -> None:
        self._rig = rig
        self._rows = runbook.rows
        self._serials = np.arange(len(runbook.rows))  # for each id that the index has or will have
        self._is_live = self._serials < runbook.first_rows
        self._own_bytes = self._serials.nbytes + self._is_live.nbytes
        self._next_serial = self.issued = runbook.first_rows
        self._is_behind = False
        self._work = Work()

    def live(self) -> Array:
        return np.flatnonzero(self._is_live)

    def vectors_of(self, serials: Array) -> Array:
        return read_only(self._rig.inputs[VECTORS][self._rows[serials]])

    def apply(self, operation: Operation) -> None:
        serials = operation.serials
        is_insert = operation.action == Action.INSERT
        self._is_live[serials] = is_insert
        if is_insert:
            self._work.inserted += len(serials)
            self._next_serial += len(serials)
        else:
            self._work.deleted += len(serials)
        if not self._is_behind:
            try:
                change = self._insert if is_insert else self._delete
                change(serials)
            except Unsupported:
                self._is_behind = True

    def _insert(self, serials: Array) -> None:
        ids = read_only(np.arange(self.issued, self.issued + len(serials)))
        vectors = self.vectors_of(serials)
        began = perf_counter()
        self._rig.index.insert_prepared(ids, vectors)
        self._work.insert_s += perf_counter() - began
        self.issued += len(serials)

    def _delete(self, serials: Array) -> None:
        ids = read_only(np.searchsorted(self._serials, serials))
        began = perf_counter()
        self._rig.index.delete_prepared(ids)
        self._work.delete_s += perf_counter() - began

    def catch_up(self) -> Work:
        """Make the index hold the live rows. Returns the work since the last call."""
        work = self._work
        self._work = Work()
        if not self._is_behind:
            return work
        self.rebuild()
        return Work(work.inserted, work.deleted, rebuild_s=self._rig.costs.build_s)

    def rebuild(self) -> None:
        live = self.live()
        self._serials = np.concatenate([live, np.arange(self._next_serial, len(self._rows))])
        self.issued = len(live)
        self._is_behind = False
        self._own_bytes = 0
        self._rig.build(self._rows[live])

    def memory(self) -> Build:
        return self._rig.memory(self._own_bytes)

    def serials_of(self, ids: Array, step: int) -> Array:
        """Of an answer. -1 stays -1."""
        serials = np.where(ids >= 0, self._serials[ids], -1)
        dead = serials[~self._is_live[serials] & (ids >= 0)]
        if len(dead):
            raise Failure(f"at step {step}, search returned row {self._rows[dead[0]]}, which was deleted")
        return serials.astype(np.min_scalar_type(-len(self._rows)))

"""The record of a command in progress: its truth, its outcomes, and the manifest that lists them."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from nearbench.base.hashing import digest
from nearbench.base.progress import progress
from nearbench.base.record import encode
from nearbench.data.naming import Names
from nearbench.index.registry import baseline_name, our_names
from nearbench.results.manifest import Entry, Manifest
from nearbench.results.outcome import Outcome, Round
from nearbench.results.store import Store
from nearbench.running.experiment import Experiment
from nearbench.running.inputs import Inputs
from nearbench.running.machine import machine_lock, this_machine
from nearbench.running.plan import Plan, Point
from nearbench.running.rivals import missing_rivals
from nearbench.running.writing import experiment_toml
from nearbench.worker.drivers.saving import SavingCosts
from nearbench.workloads.truth import Truth
from nearbench.workloads.workload import Workload

# Saving a manifest takes time in proportion to its points, so a long one is saved less often.
_SAVE_GAP_S_PER_POINT = 0.002


def new_manifest(store: Store, command: Literal["run", "tune", "knn"], experiment: Experiment) -> Manifest:
    """Call it while the store is held for writing."""
    return Manifest(
        number=store.next_number(),
        command=command,
        title=experiment.title,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        experiment=experiment_toml(experiment, store.folder),
        baseline=baseline_name(),
    )


def _truth_name(inputs: Inputs, workload: Workload) -> str:
    problem = inputs.problem
    return digest(problem.key, problem.source.labelling, *inputs.identity_of(workload))


def entry_for(point: Point) -> Entry:
    truth = _truth_name(point.inputs, point.workload)
    workload_data = point.inputs.workload_keys[point.workload]
    return Entry(point.id, point.problem.source.content, point.build_key, truth, workload_data=workload_data)


def add_distances(point: Point, outcome: Outcome) -> None:
    for phase in outcome.phases:
        point.workload.add_distances(point.problem, phase)


class Journal:
    def __init__(self, store: Store, plan: Plan, command: Literal["run", "tune"]) -> None:
        self.manifest = new_manifest(store, command, plan.experiment)
        self.manifest.notes = list(dict.fromkeys(problem.source.data.summary() for problem in plan.problems))
        self.manifest.in_house = list(our_names("in_house"))
        self.manifest.missing = missing_rivals()
        self._store = store
        self._plan = plan
        self._entries = {point.id: entry_for(point) for point in plan.points}
        self._earlier = store.newest_outcomes()
        self._saved_at = 0.0

    def truth(self, inputs: Inputs, workload: Workload) -> Truth:
        problem = inputs.problem
        k = max(self._plan.ks)
        name = _truth_name(inputs, workload)
        truth = self._store.load(Truth, name)
        if truth is None or truth.ids.shape[-1] < k:
            with machine_lock():
                truth = workload.truth(problem, k)
            self._store.save(name, truth)
        self.manifest.names[name] = self._store_names(workload.names(problem))
        for remark in workload.remarks(problem, truth):
            progress.say(remark)
            self.manifest.notes.append(remark)
        return truth

    def _store_names(self, names: Names) -> str:
        """Under a hash, so that workloads and runs share the file."""
        file = digest(encode(names))
        if file not in self.manifest.names.values():
            self._store.save(file, names)
        return file

    def _enter(self, point: Point, outcome: Outcome, file: str | None) -> None:
        entry = self._entries.setdefault(point.id, entry_for(point))
        entry.status = outcome.status
        entry.file = file
        entry.refusal = None if file else outcome

    def refuse(self, point: Point) -> None:
        assert point.refusal
        printed = self._plan.description_of(point.id.index, point.params).log
        log = self._store.save_log(point.key, printed) if printed else None
        self._enter(point, Outcome(point.refusal.status, point.refusal.error, this_machine(), log=log), None)

    def earlier_outcome(self, point: Point, machine: str) -> Outcome | None:
        file = self._earlier.get(f"{point.key}-{machine}")
        return self._store.load(Outcome, file) if file else None

    def reuse(self, point: Point, outcome: Outcome) -> None:
        self._enter(point, outcome, self._earlier[f"{point.key}-{outcome.machine.id}"])

    def add(self, point: Point, outcome: Outcome) -> None:
        """Give the outcome its true distances, and store it."""
        file = self._new_name(point, outcome.machine.id)
        printed = outcome.printed
        if outcome.status not in ("ok", "unsupported"):
            printed += f"\n{outcome.error}\n"
        log = self._store.save_log(file, printed) if printed else None
        add_distances(point, outcome)
        self._store.save(file, replace(outcome, printed="", log=log))
        self._enter(point, outcome, file)
        # A kill between saves loses nothing: the next run finds the outcomes by their names.
        if time.monotonic() > self._saved_at + _SAVE_GAP_S_PER_POINT * len(self._entries):
            self.save()

    def add_round(self, point: Point, machine: str, timed: Round) -> Outcome:
        """Returns the point's outcome with it."""
        outcome = self.outcome_of(point)
        outcome = replace(outcome, rounds=[*outcome.rounds, timed])
        self._amend(point, machine, outcome)
        return outcome

    def add_saving(self, point: Point, machine: str, costs: SavingCosts | None, error: str | None) -> None:
        self._amend(point, machine, replace(self.outcome_of(point), saving=costs, saving_error=error))

    def _amend(self, point: Point, machine: str, outcome: Outcome) -> None:
        """The outcome of an earlier run stays as it was."""
        self._store.save(self._new_name(point, machine), outcome)
        self._enter(point, outcome, self._new_name(point, machine))

    def outcome_of(self, point: Point) -> Outcome:
        return self._store.require(Outcome, self._entries[point.id].file or "")

    def _new_name(self, point: Point, machine: str) -> str:
        return f"{point.key}-{machine}-{self.manifest.number}"

    def save(self) -> None:
        self.manifest.points = list(self._entries.values())
        self._store.save_manifest(self.manifest)
        self._saved_at = time.monotonic()

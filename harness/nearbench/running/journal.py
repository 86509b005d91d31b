"""The record of a run in progress: its truth, its outcomes, and the manifest that lists them."""

import time
from datetime import UTC, datetime
from typing import Any

from nearbench.base.progress import progress
from nearbench.base.record import Record
from nearbench.data.problem import Problem
from nearbench.results.store import Store
from nearbench.running.machine import machine_lock, this_machine
from nearbench.running.plan import Plan, Point
from nearbench.workloads.truth import add_distances, compute_truth, disagreement


class Journal:
    def __init__(self, store: Store, plan: Plan) -> None:
        self._store, self._plan, self._saved = store, plan, 0.0
        self._entries: dict[Point, dict[str, Any] | None] = dict.fromkeys(plan.points)
        self._machine = this_machine()
        self.notes = list(dict.fromkeys(problem.source.data.summary() for problem in plan.problems))
        self.header: dict[str, Any] = {
            "title": plan.experiment.title,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "experiment": plan.experiment.to_toml(store.folder),
            "notes": self.notes,
        }

    def truth(self, problem: Problem) -> Record:
        k, truth = max(self._plan.experiment.k or []), self._store.load("truth", problem.truth_key)
        if truth is None or truth.arrays["ids"].shape[1] < k:
            with machine_lock():
                truth = compute_truth(problem, k)
            self._store.save("truth", problem.truth_key, truth)
        if note := disagreement(problem, truth.arrays["distances"]):
            progress.say(note)
            self.notes.append(note)
        return truth

    def _enter(self, point: Point, **entry: Any) -> None:
        problem = point.problem
        self._entries[point] = {
            "identity": point.identity(),
            "data": problem.source.content,
            "truth": problem.truth_key,
        } | entry

    def refuse(self, point: Point) -> None:
        assert point.refusal
        log = self._plan.descriptions[point.job.index].log
        facts = {"status": point.refusal[0], "error": point.refusal[1], "machine": self._machine}
        self._enter(point, facts=facts | {"log": self._store.save_log(point.key, log) if log else None})

    def reuse(self, point: Point, machine: str) -> None:
        self._enter(point, file=point.stored_name(machine))

    def add(self, point: Point, outcome: Record) -> Record:
        """Store an outcome; return it with its true distances."""
        machine, first = outcome.facts["machine"]["id"], point.search.span[0] if point.search.span else 0
        name, log = point.stored_name(machine), outcome.facts["log"]
        if outcome.facts["status"] not in ("ok", "unsupported"):
            log += f"\n{outcome.facts['error']}\n"
        kept = self._store.save_log(name, log) if log else None
        stored = Record(outcome.facts | {"log": kept, "first_query": first}, dict(outcome.arrays))
        add_distances(point.problem, stored, first)
        self._store.save("points", name, stored)
        self.reuse(point, machine)
        # A kill between saves loses nothing: the next run finds the points by their names.
        if time.monotonic() > self._saved + len(self._entries) / 2000:
            self.save()
        return stored

    def save(self) -> None:
        self._store.save_manifest(self.header | {"points": [entry for entry in self._entries.values() if entry]})
        self._saved = time.monotonic()

"""A workload plugs in with one class and its step."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import nearbench
from conftest import fake
from nearbench.worker.drivers.search import SearchStep
from nearbench.workloads.search import Search, score_phase
from nearbench.workloads.truth import compute_truth
from nearbench.workloads.workload import Workload


@dataclass(frozen=True)
class SpoilingStep(SearchStep):
    weight: int = 0
    changes_index = True

    def run(self, rig):
        (phase,) = super().run(rig)
        rig.index.adapter.vectors = rig.index.adapter.vectors[::-1]
        phase.own["sum"] = rig.inputs[f"marks {self.weight}"].sum(keepdims=True)
        return [phase]


# Workload's own members. A true subclass would be a workload in every other test too.
Defaults = type("Defaults", (), {name: member for name, member in vars(Workload).items() if name[0] != "_"})


@dataclass(frozen=True)
class Spoiling(Defaults):
    """Reads an array of its own in the worker, and leaves the index ruined."""

    weight: int = 1
    kind = "spoiling"
    columns = ("marks",)

    def inputs(self, problem):
        return {f"marks {self.weight}": np.full(problem.rows, self.weight, np.uint8)}

    def step(self, k, settings, pace):
        return SpoilingStep(k, settings, pace, self.weight)

    def truth(self, problem, k):
        return compute_truth(problem, k)

    def score(self, phases, truth, exact):
        return replace(score_phase(phases[0], truth, exact), own={"marks": float(phases[0].own["sum"][0])})


def test_a_new_workload_runs_is_stored_and_is_reported(experiment, monkeypatch):
    monkeypatch.setattr(Workload, "__subclasses__", lambda: [Search, Spoiling])
    path = experiment(fake("Brute"), workload=[{"kind": "spoiling", "weight": [1, 3]}, {"kind": "search"}])
    nearbench.run(path, "out")
    results = nearbench.load_results("out")
    assert results.workload_params.tolist() == ['{"weight": 1}', '{"weight": 3}', "{}"]
    assert results.marks[:2].tolist() == [105, 315] and np.isnan(results.marks[2])
    assert results.recall.tolist() == [1, 1, 1]  # each step after a change had a new build
    assert "spoiling weight=3)</h2>" in Path("out/report.html").read_text(encoding="utf-8")
    assert len(nearbench.diff("out", "out").query("measure == 'recall'")) == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [({"kind": "serch"}, 'unknown kind "serch"; choose from'), ({"kind": "search", "x": 1}, 'has no key "x"')],
)
def test_a_wrong_table_is_refused(experiment, table, message):
    with pytest.raises(ValueError, match=message):
        nearbench.run(experiment(fake("Brute"), workload=[table]))

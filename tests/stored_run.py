"""A stored run whose clocks are set by hand, as fixtures."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nearbench
from conftest import fake, write_experiment
from inline import inline_workers
from nearbench.results.outcome import Outcome
from nearbench.results.store import Store
from nearbench.worker.job import Build, Clocks

NASTY = "=1+1</script><img src=x onerror=alert(1)>|[a](http://b.example) \x1b[31m[bold]`"
# Seconds for a batch, and megabytes: linear, then the dial at 100, 90 and 50.
CLOCKS = [(1.0, 100), (0.5, 50), (0.1, 10), (0.01, 1)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    indexes = {"name": "linear"}, fake("Dial", effort=[100, 90, 50]), fake("BadSearch", how="raise")
    with inline_workers():
        nearbench.run(write_experiment(folder, *indexes, dataset={"name": NASTY}), folder / "run")
    return folder / "run"


@pytest.fixture
def stored(original, tmp_path):
    def copy(name, clocks=CLOCKS, noise=0.01, edit=lambda number, entry, outcome: outcome, keep=slice(None)):
        store = Store(Path(shutil.copytree(original, tmp_path / name)))
        manifest = store.manifest(1)
        for number, entry in enumerate(manifest.points):
            outcome = store.load(Outcome, entry.file)
            if number < len(clocks):
                seconds, megabytes = clocks[number]
                times = seconds * np.exp(np.linspace(-noise, noise, 21))
                outcome.phases[0].clocks = Clocks(times / 100, times, np.empty(0), 1, False)
                outcome = replace(outcome, build=Build(1, megabytes * 10**6, 10**9, "linux", False))
            store.save(entry.file, edit(number, entry, outcome) or outcome)
        store.save_manifest(replace(manifest, points=manifest.points[keep]))
        return store.folder

    return copy


def renamed(entry, **changes):
    entry.point = replace(entry.point, **changes)

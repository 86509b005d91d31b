"""A proposed matrix: a glance at every point, and the full measure for those that matter."""

import itertools
import os
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import nearbench
from conftest import COMMAND, FAKES, cli, is_gone, wait_until, words
from nearbench.base.limits import available_cores
from nearbench.running.journal import Journal

# On a made-up clock, each query takes `cost` milliseconds. It finds `share` of the neighbours.
ADAPTER = """
import os, fakes

class Mine(fakes.Brute):
    def search(self, queries, k, *, cost=1.0, share=1.0, overhead=0.0):
        if cost < 0:
            raise ValueError("a negative cost")
        os.environ["FAKE_CLOCK"] = repr(float(os.environ["FAKE_CLOCK"]) + (cost * len(queries) + overhead) / 1000)
        ids = super().search(queries, k)
        ids[:, round(share * k):] = -1
        return ids

    @staticmethod
    def propose(rows, dimensions, metric, k):
        return {proposals!r}
"""
ROWS = np.random.default_rng(0).random((600, 4))


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv("FAKE_CLOCK", "0")
    monkeypatch.setattr("nearbench.worker.timing.perf_counter", lambda: float(os.environ["FAKE_CLOCK"]))

    def with_proposals(*proposals, **options):
        Path("mine.py").write_text(ADAPTER.format(proposals=list(proposals)))
        np.save("rows.npy", ROWS)
        return nearbench.run("rows.npy", "out", index="mine.py:Mine", holdout=400, **options)

    return with_proposals


def test_only_contenders_get_every_query_and_a_listed_matrix_gets_them_all(run):
    results = run({"cost": 1.0, "share": 0.5}, {"cost": [2.0, 20.0]})
    assert [count == 400 for count in results.n_queries] == [False, True, False]
    assert [rounds > 0 for rounds in results.n_rounds] == [False, True, False]
    assert results.qps.tolist() == pytest.approx([1000, 500, 50])
    assert run({"cost": 1.0, "share": 0.5}, {"cost": [2.0, 20.0]}).equals(results)
    assert nearbench.run("out/experiment.toml").n_queries.tolist() == [400] * 3


def test_a_setting_that_only_overshoots_its_builds_best_gets_no_rounds(run):
    results = run({"cost": [0.01, 0.011]}, {"cost": 0.012, "share": 0.9})
    assert [rounds > 0 for rounds in results.n_rounds] == [True, False, True]
    assert nearbench.run("out/experiment.toml", "listed").n_rounds.all()


def test_points_that_may_win_are_completed_fastest_first_and_only_until_one_holds(run):
    """The exact scan is slow, so at first every other point may win."""
    with_scan = (
        ADAPTER + "\nclass Scan(Mine):\n    exact = True\n    propose = staticmethod(lambda *_: [{{'cost': 50.0}}])"
    )
    Path("mine.py").write_text(with_scan.format(proposals=[{"cost": [8.0, 2.0, 4.0, 16.0]}]))
    np.save("rows.npy", ROWS)
    results = nearbench.run("rows.npy", index=["mine.py:Scan", "mine.py:Mine"], holdout=400)
    assert results[results["index"] == "mine.py:Mine"].n_queries.eq(400).tolist() == [False, True, False, False]


@pytest.mark.parametrize(("slowdown", "regressions"), [(1.6, [True, False]), (2.5, [True, True])])
def test_diff_judges_a_glances_time_only_by_a_large_change(run, slowdown, regressions):
    for folder, factor in (("old", 1), ("new", slowdown)):
        adapter = ADAPTER.replace("cost * len(queries)", f"{factor} * cost * len(queries)")
        Path("mine.py").write_text(adapter.format(proposals=[{"cost": [2.0, 20.0]}]))
        np.save("rows.npy", ROWS)
        nearbench.run("rows.npy", folder, index="mine.py:Mine", holdout=400)
    changes = nearbench.diff("old", "new")
    assert changes[changes.measure == "qps"].verdict.eq("regression").tolist() == regressions


def test_a_glance_cannot_show_a_recall_of_1(run):
    results = run({"cost": [2.0, 20.0]})
    glanced = results[results.n_queries < 400]
    assert glanced.recall.tolist() == [1] and nearbench.best(results, recall=1).params == {"cost": 2.0}
    assert "too few to show a recall of 1" in nearbench.best(glanced, recall=1).headline


def test_a_pace_that_the_user_sets_holds_for_every_point(run):
    assert run({"cost": [2.0, 20.0]}, search_time=60).n_queries.tolist() == [400, 400]


def test_a_glance_gives_an_index_that_is_built_for_batches_a_large_one(run):
    results = run({"cost": 0.01}, {"cost": 0.5, "overhead": 50.0})
    assert results.qps[1] > 0.7 * 400 / (0.05 + 400 * 0.0005)


def test_one_bad_setting_spares_the_other_glances_at_its_build(run):
    assert run({"cost": [1.0, -1.0, 2.0]}).status.tolist() == ["ok", "failed", "ok"]


def test_a_busy_machine_is_seen_by_glances(run):
    with (
        mock.patch(
            "nearbench.worker.cpu.CpuMeter.others_were_busy",
            lambda meter: time.perf_counter() - meter._start.wall_s >= 0.08,
        ),
        mock.patch("nearbench.running.executor.becomes_quiet", lambda: False),
    ):
        assert run({"cost": [0.001, 0.002]}).busy.all()


def test_a_disturbed_glance_is_taken_again_once_the_machine_is_quiet(run):
    calm_from = 6  # two points and their request, twice
    answers = itertools.count()
    with mock.patch("nearbench.worker.cpu.CpuMeter.others_were_busy", lambda _: next(answers) < calm_from):
        results = run({"cost": [2.0, 20.0]})
    assert not results.busy.any() and results.n_queries[1] < 400


def test_the_best_so_far_is_told_and_ctrl_c_leaves_a_report(experiment, monkeypatch):
    add = Journal.add

    def interrupted(journal, point, outcome):
        if point.id.index == "linear":
            raise KeyboardInterrupt
        add(journal, point, outcome)

    monkeypatch.setattr(Journal, "add", interrupted)
    done = cli("run", experiment({"name": "kdtree"}, {"name": "linear"}), "--out", "out")
    assert done.returncode == 130 and "best so far for the fastest batches: kdtree (recall 1.0000" in done.stderr
    for text in (words(done.stdout), Path("out/report.html").read_text(encoding="utf-8")):
        assert "use kdtree" in text and "stopped after 1 of 2 points" in text


SEVERAL_BUILDS = """
import fakes

class Mine(fakes.BadBuild):
    @staticmethod
    def propose(rows, dimensions, metric, k):
        return [{{"how": {ways!r}}}]
"""


@pytest.mark.processes
def test_workers_that_start_together_fail_apart():
    Path("mine.py").write_text(SEVERAL_BUILDS.format(ways=["segfault", "", "raise", "fine"]))
    results = nearbench.run("digits", index="mine.py:Mine", rounds=0)
    assert results.status.tolist() == ["failed", "ok", "failed", "ok"]
    assert not [child for child in psutil.Process().children(recursive=True) if "nearbench" in str(child.cmdline())]


def test_ctrl_c_ends_workers_that_are_still_warming_up():
    hanging = "import os, time\nfakes.BadBuild.build = lambda *_: (open(f'pid-{os.getpid()}', 'w'), time.sleep(600))\n"
    Path("mine.py").write_text(SEVERAL_BUILDS.format(ways=["", "a", "b", "c", "d"]) + hanging)
    Path("fakes.py").write_text(FAKES.read_text())
    run = subprocess.Popen([*COMMAND, "run", "iris", "--index", "mine.py:Mine"], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: len(list(Path().glob("pid-*"))) == min(5, available_cores()))
    run.send_signal(signal.SIGINT)
    assert "Traceback" not in run.communicate(timeout=60)[1] and run.returncode == 130
    wait_until(lambda: all(is_gone(int(path.name[4:])) for path in Path().glob("pid-*")))

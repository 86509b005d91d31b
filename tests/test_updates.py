"""Runbooks, against a plain replay of their steps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import FAKES, cli, fake, words
from nearbench.data.problem import Problem, Source
from nearbench.workloads.runbooks.built_in import BUILT_IN, built_in_runbook

STEPS = """\
any-name:
  max_pts: 80
  1: {operation: insert, start: 0, end: 60}
  2: {operation: search}
  3: {operation: delete, start: 0, end: 20}
  4: {operation: insert, start: 60, end: 100}
  5: {operation: search}
  6: {operation: replace, tags_start: 20, tags_end: 50, ids_start: 50, ids_end: 80}
  7: {operation: search}
  8: {operation: delete, start: 20, end: 97}
  9: {operation: search}
"""
# The rows that are live at each search, and those of them that the first insert brought.
LIVE = [range(60), range(20, 100), [*range(50, 80), *range(50, 100)], range(97, 100)]
FIRST = [range(60), range(20, 60), range(50, 60), []]


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    rows, queries = random.normal(size=(100, 4)), random.normal(size=(25, 4))
    np.save("rows.npy", rows)
    np.save("queries.npy", queries)
    Path("steps.yaml").write_text(STEPS)
    return rows, queries


@pytest.fixture
def run(data, experiment):
    def run(*indexes, runbook="steps.yaml", out="out"):
        workload = [{"kind": "updates", "runbook": runbook}]
        path = experiment(*indexes, source="rows.npy", dataset={"queries": "queries.npy"}, workload=workload)
        return nearbench.run(path, out), pd.read_csv(f"{out}/phases.csv") if Path(out, "phases.csv").exists() else None

    return run


def builds():
    return [int(word) for word in Path("builds.txt").read_text().split()]


def test_each_checkpoint_is_scored_against_its_own_rows(data, run):
    rows, queries = data
    expected = []
    for live, first in zip(LIVE, FIRST, strict=True):
        distances = np.linalg.norm(rows[None] - queries[:, None], axis=2)
        kth = np.sort(distances[:, live])[:, :10].max(axis=1, keepdims=True)
        expected.append((np.sort(distances[:, first])[:, :10] <= kth).sum(axis=1).mean() / min(10, len(live)))
    results, phases = run(fake("Changing", fault="loses inserts"))
    assert len(set(expected)) == 4
    assert phases.recall.tolist() == pytest.approx([*expected, 1])
    assert phases.step.tolist() == [2, 5, 7, 9, 9] and phases.n_live.tolist() == [60, 80, 80, 3, 3]
    assert phases.share_unfindable[:2].tolist() == [0, 0.5]
    row = results.iloc[0]
    assert row.recall == pytest.approx(np.mean(expected))
    assert (row.recall_last, row.recall_rebuilt, row.share_unfindable) == (0, 1, 1)


def test_one_pass_serves_every_search_setting(run):
    results, _ = run(fake("Changing", keep=[100, 5, 1]))
    assert results.recall.tolist() == pytest.approx([1, (3 * 0.5 + 1) / 4, (3 * 0.1 + 1 / 3) / 4])
    assert set(results.update_method) == {"native"} and (results.insert_per_s > 0).all()
    assert builds() == [100, 60, 3]  # the warm-up, the first insert, and the fresh build


def test_one_bad_setting_fails_alone(run):
    assert run(fake("Changing", keep=[100, -1, 5]))[0].status.tolist() == ["ok", "failed", "ok"]


@pytest.mark.parametrize("index", [fake("Brute"), fake("Changing", fault="declines deletes")])
def test_an_index_that_cannot_change_is_rebuilt_and_charged(run, index):
    results, phases = run(index)
    row = results.iloc[0]
    assert (row.recall, row.update_method) == (1, "rebuild")
    rebuilds = phases.changing_s[1:4]
    assert row.runbook_s > row.changing_s > rebuilds.sum() > 0 and row.delete_per_s > 0


def test_returning_a_deleted_row_fails(run):
    row = run(fake("Changing", fault="keeps deleted"))[0].iloc[0]
    assert row.status == "failed" and "at step 5, search returned row" in row.error


@pytest.mark.parametrize("runbook", BUILT_IN)
def test_exact_indexes_are_exact_on_every_runbook(run, runbook):
    indexes = {"name": "linear"}, {"name": "faiss"}, {"name": "kdtree"}, {"name": "linear", "pca": 4, "rerank": 20}
    results, phases = run(*indexes, runbook=runbook)
    assert results.update_method.tolist() == ["native", "native", "rebuild", "native"]
    assert set(phases.recall) == {1} and set(phases.share_unfindable) == {0}


def test_the_clustered_runbook_drifts_and_the_sliding_one_does_not():
    corners = np.random.default_rng(0).integers(0, 8, 4000)
    rows = np.eye(8)[corners] + np.random.default_rng(1).normal(0, 0.01, (4000, 8))
    problem = Problem(Source(nearbench.load_dataset(rows, queries=rows[:5]), None, 0), "none", "euclidean")
    first_shares = {}
    for name in ("sliding_window", "clustered"):
        runbook = built_in_runbook(name, problem)
        first, *_, last = (runbook.rows[live] for live in runbook.live_at_checkpoints())
        assert sorted([*first, *last]) == list(range(4000))
        first_shares[name] = np.bincount(corners[first[:200]], minlength=8).max() / 200
    assert first_shares["sliding_window"] < 0.25 < 0.45 < first_shares["clustered"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  5: {operation: search}\n", "", "step 5 is missing"),
        ("start: 60, end: 100", "start: 60, end: 101", "step 4: end is 101, past the 100 rows"),
        ("start: 20, end: 97", "start: 19, end: 97", "step 8: it deletes row 19, which is not there"),
        ("start: 60, end: 100", "start: 59, end: 90", "step 4: it inserts row 59, which is there already"),
        ("tags_start: 20, tags_end: 50", "tags_start: 10, tags_end: 40", "step 6: it replaces row 10"),
        ("ids_end: 80", "ids_end: 81", "step 6: it replaces 30 rows with 31"),
        ("max_pts: 80", "max_pts: 79", "step 4: 80 rows are live, and max_pts is 79"),
        ("  7: {", "  5: {", "step 5 is given twice"),
        ("operation: delete, start: 0,", "operation: drop, start: 0,", "step 3: its operation should be one of"),
        ("start: 0, end: 20", "start: 0", "step 3: it needs a whole number as end"),
        ("start: 0, end: 20", "start: 30, end: 20", "step 3: start is 30 and end is 20"),
        ("  9: {operation: search}", "  9: {operation: search", "not valid YAML"),
        ("any-name:", "other: {}\nany-name:", 'the dataset is called "rows"'),
        ("any-name:", "!!python/object/apply:os.getcwd\nany-name:", "not valid YAML"),
    ],
)
def test_a_wrong_runbook_is_refused_before_any_work(run, old, new, message):
    Path("steps.yaml").write_text(STEPS.replace(old, new))
    with pytest.raises(ValueError, match=message):
        run(fake("Changing"))
    assert not Path("builds.txt").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_runbook_saved_on_windows_is_the_same(run, encoding):
    Path("steps.yaml").write_text(STEPS, encoding, newline="\r\n")
    assert run({"name": "linear"})[1].n_live.tolist() == [60, 80, 80, 3, 3]


def test_a_changed_runbook_is_measured_again_and_is_not_compared(run):
    run(fake("Changing"), out="before")
    run(fake("Changing"), out="before")
    assert len(builds()) == 3
    Path("steps.yaml").write_text(STEPS.replace("end: 97", "end: 90"))
    assert run(fake("Changing"), out="before")[1].n_live.iloc[-1] == 10
    Path("steps.yaml").write_text(STEPS)
    run(fake("Changing"))
    with pytest.raises(ValueError, match="has other data"):
        nearbench.diff("before", "out")


def test_a_runbook_that_was_cut_short_starts_again(run, monkeypatch):
    from nearbench.worker.drivers.changing_index import ChangingIndex

    def stop(self, operation):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChangingIndex, "apply", stop)
        run(fake("Changing"))
    assert nearbench.load_results("out").empty
    assert run(fake("Changing"))[1].recall.tolist() == [1] * 5


def test_diff_sees_an_index_that_begins_to_decay(data):
    for name, fault in (("old", ""), ("new", "loses inserts")):
        Path(name).mkdir()
        Path(name, "mine.py").write_text(FAKES.read_text().replace('fault=""', f"fault={fault!r}"))
        options = {"queries": "queries.npy", "updates": "steps.yaml", "rounds": 0, "repeat_time": 0.005}
        nearbench.run("rows.npy", f"{name}/out", index=f"{name}/mine.py:Changing", **options)
    changes = nearbench.diff("old/out", "new/out").set_index("measure")
    assert changes.verdict["recall_last"] == "regression" and changes.change["recall_last"] == -1
    assert changes.old["runbook_s"] > 0


def test_the_command_reports_and_its_experiment_runs_again_from_elsewhere(data):
    done = cli("run", "rows.npy", "--queries", "queries.npy", "--updates", "steps.yaml", "--index", "linear")
    assert done.returncode == 0 and "runbook steps.yaml, with recall of at least 0.95, use linear" in words(done.stdout)
    assert "Recall at each checkpoint" in Path("results/rows/report.html").read_text(encoding="utf-8")
    assert "0 to measure" in cli("run", "results/rows/experiment.toml").stderr
    nearbench.write_report("results/rows", "report.md")


def test_tune_meets_the_recall_over_the_whole_runbook():
    tuned = nearbench.tune("uniform:3000x16", 0.9, updates="sliding_window", index="cells", rounds=0, budget=100)
    assert tuned.index == "cells" and tuned.results.recall_low[0] >= 0.9 and tuned.results.n_checkpoints[0] == 11
    assert "for the runbook" in tuned.headline
    exec(tuned.code, {})
    assert 'runbook = "sliding_window"' in tuned.files[0].read_text()


def test_a_sound_index_keeps_the_promises_on_changes():
    nearbench.check(f"{FAKES}:Changing")

"""Who is timed again, what the intervals then say, and what a busy machine may decide."""

import os
import re
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, fake, words
from made_up import figures
from nearbench.results.goal import Goal
from nearbench.results.outcome import Turn
from nearbench.results.ranking import different, ranked, verdict
from nearbench.results.result import Timing
from nearbench.results.spread import with_spread
from nearbench.running.contenders import FEWEST_ROUNDS
from nearbench.running.executor import LocalExecutor, group_builds
from nearbench.running.loading import load_experiment
from nearbench.running.options import Options
from nearbench.running.plan import make_plan
from nearbench.worker.job import Build


def made_up_run(random, occasion, drift):
    """The machine has one speed for the run and another for each round, and so has each process."""
    machine = random.lognormal(0, drift) * random.lognormal(0, drift, 5)
    results = []
    for index, cost, rounds in [("a", 1, 5), ("twin", 1, 5), ("slower", 1.25, 4), ("timed once", 9, 1)]:
        seconds = cost * machine[:rounds] * random.lognormal(0, 0.03, rounds)
        timings = [Timing(Turn(occasion, number), 1 / s, 1 / s, s, s, s) for number, s in enumerate(seconds)]
        results.append(replace(figures(1, seconds[0], index=index), timings=timings))
    return [result.speed.qps for result in with_spread(results)]


@pytest.mark.parametrize("drift", [0.06, 0.12])
def test_intervals_hold_a_reruns_figure_and_tell_only_real_differences(drift):
    random = np.random.default_rng(0)
    runs = [made_up_run(random, f"run {number}", drift) for number in range(150)]
    held = [[a.low <= b.value <= a.high for a, b in zip(*pair, strict=True)] for pair in pairwise(runs)]
    assert 0.7 <= np.mean(held) <= 0.93
    assert np.mean([different(run[0], run[1]) for run in runs]) < 0.05
    assert np.mean([different(run[0], run[2]) for run in runs]) > 0.95
    assert np.mean([different(one[0], other[0]) for one, other in pairwise(runs)]) < 0.15


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when the fake `Metered` says so."""
    monkeypatch.setattr("nearbench.worker.timing.perf_counter", lambda: float(os.environ["FAKE_CLOCK"]))
    monkeypatch.setenv("FAKE_CLOCK", "0")


def builds():
    return Path("builds.txt").read_text().split()


def test_only_contenders_are_timed_again_in_turns_and_only_once(experiment, clock):
    path = experiment(fake("Metered", cost=[1.0, 1.2, 9.0]), rounds=12)
    results = nearbench.run(path)
    assert results.n_rounds.tolist() == [FEWEST_ROUNDS, FEWEST_ROUNDS, 0]
    assert builds()[::2] == ["1.0", "1.2", "9.0"] + [
        "1.2",
        "1.0",
        "1.0",
        "1.2",
        "1.2",
        "1.0",
    ]  # each also has a throwaway
    pd.testing.assert_frame_equal(nearbench.run(path), results)
    assert len(builds()) == 18


def test_a_tie_with_wide_intervals_gets_more_rounds_and_the_others_get_its_spread(experiment, clock):
    results = nearbench.run(experiment(fake("Metered", cost=[1.0, 1.01, 9.0], noise=0.2), rounds=7))
    assert results.n_rounds.tolist() == [7, 7, 0]
    widths = results.qps_high / results.qps_low
    assert 1.1 < widths[0] < widths[2]


def test_where_no_point_reaches_any_recall_the_fastest_still_get_their_rounds(experiment, clock):
    Path("poor.py").write_text(
        "import fakes\nclass Poor(fakes.Metered):\n    def search(self, queries, k):\n"
        "        return super().search(queries, k)[:, [0] * k]"
    )
    results = nearbench.run(experiment({"name": "poor.py:Poor", "cost": [1.0, 1.25, 9.0]}, rounds=12))
    assert results.recall.max() < 0.2 and results.n_rounds.tolist() == [FEWEST_ROUNDS, FEWEST_ROUNDS, 0]


def test_a_costly_build_waits_for_its_rounds(experiment, clock, monkeypatch):
    monkeypatch.setattr("nearbench.running.executor._AFFORDABLE_BUILD_S", 0)
    monkeypatch.setattr("nearbench.running.executor._SHARE_FOR_WAITING", 99)
    path = experiment(fake("Metered", cost=[1.0, 1.2, 9.0]), rounds=12)
    assert nearbench.run(path).n_rounds.tolist() == [FEWEST_ROUNDS, FEWEST_ROUNDS, 0] and len(builds()) == 6
    assert nearbench.tune(path, 0.5).results.n_rounds.tolist()[:2] == [FEWEST_ROUNDS] * 2 and len(builds()) == 12


def test_a_waiting_build_is_kept_until_its_turn_in_the_round(experiment, clock, monkeypatch):
    monkeypatch.setattr("nearbench.running.executor._AFFORDABLE_BUILD_S", 0)
    monkeypatch.setattr("nearbench.running.executor._SHARE_FOR_WAITING", 99)
    plan = make_plan(load_experiment(experiment(fake("Metered", cost=[1.0, 1.2])), Options()))
    every_build = {point.build_key for point in plan.points}
    with closing(LocalExecutor()) as executor:
        executor.execute(group_builds(plan.points), None, lambda *_: None, lambda: every_build)
        executor.execute(group_builds(plan.points), None, lambda *_: None, set)
    assert len(builds()) == 4  # each also has a throwaway


def test_tune_reports_a_tie_by_the_same_rule(experiment, clock):
    assert (
        "The winner ties with"
        in nearbench.tune(experiment(fake("Metered", cost=[1.0, 1.01], noise=0.05), rounds=4), 0.5).headline
    )
    assert "ties" not in nearbench.tune(experiment(fake("Metered", cost=[1.0, 1.2]), rounds=4), 0.5).headline


def test_a_tune_page_marks_the_winner_and_says_why_the_others_lost(experiment, clock):
    Path("poor.py").write_text(
        "import fakes\nclass Poor(fakes.Metered):\n    def search(self, q, k): return super().search(q, k) * 0"
    )
    nearbench.tune(experiment(fake("Metered", cost=[1.2, 1.0]), {"name": "poor.py:Poor"}, rounds=4), 0.5, out="out")
    outcomes = re.findall('<td class="long">(★.*?|Lost.*?)</td>', Path("out/report.html").read_text(encoding="utf-8"))
    assert len(outcomes) == 3 and outcomes[0].startswith("★ The winner") and "cost=1.0" in outcomes[0]
    assert "1.2 times as slow as the winner" in outcomes[1] and "recall is" in outcomes[2]


@pytest.mark.processes
def test_each_round_has_a_fresh_process(experiment):
    assert nearbench.run(experiment(fake("Logged"), rounds=2)).n_rounds[0] == 2
    assert len(set(builds()[1::2])) == 3


@pytest.fixture
def busy(monkeypatch, workers):
    """The answers of the meter, in order; after those, the last one holds."""
    answers = [False]

    def next_answer(*_):
        return answers.pop(0) if len(answers) > 1 else answers[0]

    with (
        mock.patch("nearbench.worker.cpu.CpuMeter.others_were_busy", next_answer),
        mock.patch("nearbench.running.executor.becomes_quiet", lambda: not answers[0]),
    ):
        yield answers


@pytest.mark.parametrize("disturbed", [1, 2])
def test_a_point_timed_on_a_busy_machine_is_timed_again(experiment, busy, disturbed):
    busy[:] = [True] * disturbed + [False]
    assert not nearbench.run(experiment(fake("Brute"), rounds=1)).busy[0]


def test_a_machine_that_stays_busy_decides_nothing(experiment, busy, clock, monkeypatch):
    path = experiment(fake("Metered", cost=[1.0, 1.2]), rounds=4)
    nearbench.run(path, "quiet")
    busy[:] = [True]
    monkeypatch.setenv("FAKE_SLOWDOWN", "3")
    done = cli("run", path, "--out", "out")
    assert "nearbench cannot rank by speed" in words(done.stdout) and "fastest" not in done.stdout
    assert 'class="lead">nearbench cannot rank by speed' in Path("out/report.html").read_text(encoding="utf-8")
    assert nearbench.tune(path, 0.5).headline.startswith("nearbench cannot rank by speed")
    compared = cli("diff", "quiet", "out")
    assert compared.returncode == 0 and "times are not judged" in compared.stdout
    busy[:] = [False]
    assert "2 points, 2 to measure" in cli("run", path, "--out", "out").stderr
    assert cli("diff", "quiet", "out").returncode == 1


def test_a_busy_point_neither_wins_nor_ties():
    busy = figures(1, 0.5, index="busy", spread=15)
    busy = replace(busy, speed=replace(busy.speed, busy=True))
    found = verdict([busy, figures(1, 1)], Goal())
    assert found.winner.point.index == "x" and not found.tied and verdict([busy], Goal()) is None


def test_sizes_within_the_noise_are_not_told_apart():
    def small(index, index_bytes, cost):
        build = Build(0.001, index_bytes, index_bytes, "linux", False, borrowed_bytes=4096)
        return replace(figures(1, cost, index=index), build=build, builds=[build])

    results = with_spread([small("slow", 4096, 2), small("fast", 422_000, 1), small("large", 3_000_000, 0.5)])
    for goal in (Goal("memory"), Goal(max_memory=100_000)):
        assert [result.point.index for result in ranked(results, goal)][:2] == ["fast", "slow"]
    assert not different(results[0].costs.index_bytes, results[1].costs.index_bytes)
    assert not ranked(results, Goal(max_memory=1000))

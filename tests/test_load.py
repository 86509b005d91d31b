"""The load test. Its known answers are checked on a simulated queue, so that no test rests on the machine's speed."""

import math
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import FAKES, cli, fake, words
from nearbench.worker.drivers.clients import send_queries
from nearbench.worker.drivers.rates import Tally, narrowed_by_replay
from queues import searched, served

QUERIES = np.zeros((3, 2), np.float32)


def exponential(random, mean_s):
    return lambda due: random.exponential(mean_s, len(due))


def test_one_client_with_exponential_service_gives_the_known_rate():
    known = 1000 - math.log(100) / 0.01
    random = np.random.default_rng(0)
    found = []
    for _ in range(20):
        search, trials = searched(random, 1, 0.01, exponential(random, 0.001), 1000)
        found.append(narrowed_by_replay(search.estimate(), trials, 0.01, 0))
    assert sum(abs(each.value / known - 1) < 0.1 for each in found) >= 18
    assert sum(each.low <= known <= each.high for each in found) >= 17


def test_two_clients_give_the_rate_of_erlangs_formula():
    def share_late(rate, mu=1000, limit_s=0.01):
        load = rate / (2 * mu)
        waits = 2 * load**2 / (1 + load)
        gap = 2 * mu - rate
        through = (mu * math.exp(-gap * limit_s) - gap * math.exp(-mu * limit_s)) / (mu - gap)
        return (1 - waits) * math.exp(-mu * limit_s) + waits * through

    known = max(rate for rate in range(1001, 2000) if share_late(rate) <= 0.01)
    random = np.random.default_rng(0)
    found = [searched(random, 2, 0.01, exponential(random, 0.001), 2000)[0].estimate() for _ in range(20)]
    assert np.median([each.value for each in found]) == pytest.approx(known, rel=0.05)
    assert sum(each.low <= known <= each.high for each in found) >= 16


@pytest.mark.parametrize("clients", [1, 8])
@pytest.mark.parametrize("at_s", [0.1, 3.0, 6.9])
def test_one_stall_counts_against_every_rate(clients, at_s):
    def service(due):
        return np.where((at_s < due) & (due < at_s + 0.25), at_s + 0.25 - due, 0) + 0.001

    assert searched(np.random.default_rng(0), clients, 0.01, service, 1000 * clients)[0].estimate().value == 0


def test_a_stall_at_the_end_of_a_trial_counts_in_full():
    due = np.arange(1, 401) / 1000
    trial = served(due, np.where(due == due[-1], 0.3, 0.0005), 1)
    assert Tally.of(trial, 0.01).stalled_s == pytest.approx(0.29)


def test_a_stall_delays_every_query_that_was_due_during_it():
    calls = []

    def search(queries, k):
        calls.append(time.sleep(0.3) if not calls else None)
        return np.zeros((1, k), int)

    trial = send_queries([search], QUERIES, 1, np.arange(100) / 1000, 60, 60)
    assert (trial.latency_s >= 0.3 - trial.due).all() and Tally.of(trial, 0.1).late == 100


def test_no_query_is_sent_early_and_each_is_sent_once():
    due = np.random.default_rng(0).exponential(0.0005, 200).cumsum()
    sent = []
    trial = send_queries([lambda queries, k: sent.append(0) or np.ones((1, k))] * 4, QUERIES, 2, due, 60, 60)
    assert len(sent) == 200 and (trial.began >= due).all() and trial.ids.tolist() == [[1, 1]] * 3


def test_errors_and_unfinished_queries_are_late():
    release = threading.Event()
    outcomes = iter([lambda: 1 / 0, lambda: 0, release.wait])
    trial = send_queries([lambda queries, k: next(outcomes)()], QUERIES, 1, np.arange(5) / 1000, 1, 1)
    release.set()
    assert trial.is_answered.tolist() == [False, True, False, False, False] and trial.left_searches_running
    assert Tally.of(trial, 3600).late == 4 and [type(error) for error in trial.errors] == [ZeroDivisionError]


def run(experiment, *indexes, clients=3, p99="10s", **top):
    workload = [{"kind": "load", "clients": clients, "p99": p99}]
    return nearbench.run(experiment(*indexes, workload=workload, search_time=1, **top), "out")


def test_each_client_has_a_connection_of_its_own_which_is_closed(experiment):
    row = run(experiment, fake("Connected")).iloc[0]
    assert Path("connections.txt").read_text().split() == ["opened"] * 3 + ["closed"] * 3
    assert row.recall == 1 and row.n_load_errors == 0
    assert row.load_qps_low <= row.load_qps <= row.load_qps_high and 0 < row.load_qps <= row.capacity_qps
    phases = pd.read_csv("out/phases.csv")
    assert phases.rate.is_monotonic_increasing and phases.n_queries.sum() == row.n_load_queries
    assert row.load_qps == pytest.approx(phases.rate[phases.share_late <= 0.01].max())


def test_clients_that_wake_late_still_find_a_rate(experiment, monkeypatch):
    monkeypatch.setattr("nearbench.worker.drivers.clients._sleep_precisely", lambda: time.sleep(0.5))
    row = run(experiment, fake("Brute"), p99="11s", rounds=0).iloc[0]
    assert row.status == "ok" and row.capacity_qps > 0


def test_an_index_that_raises_for_every_client_is_told_why(experiment, monkeypatch):
    def search(self, queries, k):
        if threading.current_thread().daemon:
            raise RuntimeError("only on the thread that built it")
        return np.zeros((len(queries), k), int)

    monkeypatch.setattr("nearbench_adapters.kdtree.KDTree.search", search)
    assert "only on the thread that built it" in run(experiment, {"name": "kdtree"}).error[0]


def test_an_index_that_often_raises_has_no_rate_and_diff_says_so(experiment):
    Path("mine.py").write_text(FAKES.read_text())
    run(experiment, {"name": "mine.py:Connected"})
    Path("out").rename("old")
    Path("mine.py").write_text(FAKES.read_text().replace("every=0", "every=9"))
    row = run(experiment, {"name": "mine.py:Connected"}).iloc[0]
    assert row.status == "ok" and row.load_qps == 0 and row.n_load_errors > 0
    assert "no rate of arrivals keeps its p99" in Path("out/report.html").read_text(encoding="utf-8")
    assert nearbench.diff("old", "out").set_index("measure").verdict["load_qps"] == "regression"
    assert cli("diff", "old", "out").returncode == 1
    nearbench.write_report("out", "report.md")


def test_recall_is_that_of_the_answers_under_load(experiment):
    row = run(experiment, fake("SharingScratch"), clients=8).iloc[0]
    assert row.recall < 0.9 and row.recall_single == 1


@pytest.mark.processes
def test_a_search_that_never_ends_spoils_no_other_point(experiment):
    results = run(experiment, fake("Connected", every=40, how="3600"), clients=[2, 1], p99="50ms")
    assert results.status.tolist() == ["ok", "ok"]
    assert (results.load_qps == 0).all() and len(set(Path("workers.txt").read_text().split())) >= 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--clients", "8"], "load needs a limit"),
        (["--clients", "0", "--p99", "5ms"], "clients should be a whole number from 1"),
        (["--p99", "5"], 'p99 should be a time with its unit, such as "5ms"'),
        (["--updates", "sliding"], "runbook should be one of growing"),
        (["--updates", "none.yaml"], "none.yaml"),
    ],
)
def test_wrong_flags_are_refused(flags, message):
    done = cli("run", "iris", *flags)
    assert done.returncode == 2 and message in words(done.stderr)


def test_a_limit_is_the_same_however_it_is_written(experiment):
    results = run(experiment, fake("Brute"), clients=1, p99=["2s", "2000 ms", "2000000µs"])
    assert results.workload_params.tolist() == ['{"clients": 1, "p99": "2000ms"}']
    nearbench.write_report("out", "report.md")


def test_tune_takes_a_load():
    tuned = nearbench.tune("digits", 0.9, clients=2, p99="10s", index="linear", budget=100)
    assert tuned.index == "linear" and tuned.results.load_qps[0] > 0 and "with p99 within" in tuned.headline
    exec(tuned.code, {})


def test_p99_alone_is_a_limit_on_single_queries():
    tuned = nearbench.tune("iris", 0.5, p99="0.001us", index="linear", rounds=0)
    assert tuned.index is None and "the p99 limit binds" in tuned.headline
    assert nearbench.tune("iris", 0.5, p99="10s", index="linear", rounds=0).results.workload.tolist() == ["search"]


def test_check_finds_a_setting_that_searches_share():
    with pytest.raises(AssertionError, match="concurrent_searches"):
        nearbench.check(f"{FAKES}:SharingEffort", "concurrent_searches")

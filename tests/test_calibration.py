"""The harness against adapters of known cost. Clocks are asserted only where a sleep guarantees a floor."""

import subprocess
import sys

import numpy as np
import pytest

import nearbench
from conftest import fake
from nearbench.base.intervals import quantile_interval, share_interval, student_t, time_interval
from nearbench.base.limits import available_cores
from nearbench.running.machine import becomes_quiet
from nearbench.worker import timing

pytestmark = pytest.mark.processes
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems have only an approximate method")


@linux_only
def test_memory_is_within_five_percent_whatever_ran_before(experiment):
    cases = [
        ({"keep_mb": 40, "scratch_mb": 200}, 40, 240),
        ({"keep_mb": 300}, 300, 300),
        ({"keep_mb": 100, "how": "small blocks"}, 100, 100),
        ({"keep_mb": 50, "how": "file"}, 50, 50),
        ({"how": "view"}, 40, 40),
        ({"keep_mb": 40, "scratch_mb": 200, "how": "last"}, 40, 240),
    ]
    indexes = [fake("Hoarder", **params) for params, _, _ in cases]
    results = nearbench.run(experiment(*indexes, fake("Server"), source="uniform:100000x100"))
    assert results.index_bytes[:-1].tolist() == pytest.approx([kept * 1e6 for _, kept, _ in cases], rel=0.05)
    assert results.peak_bytes[:-1].tolist() == pytest.approx([peak * 1e6 for _, _, peak in cases], rel=0.05)
    assert results.memory_method.tolist() == ["linux"] * 6 + ["server"]
    assert results.index_bytes.iloc[-1] == 12_345


def test_the_portable_memory_meter():
    # In a fresh process, as in a run: this meter cannot see freed heap being used again.
    code = (
        "import time, numpy as np; from nearbench.worker.memory import SampledMeter; meter = SampledMeter()\n"
        "scratch, kept = np.ones(200_000_000, 'u1'), np.ones(40_000_000, 'u1'); time.sleep(0.2); del scratch\n"
        "use = meter.read(); print(use.kept_bytes, use.peak_bytes)"
    )
    figures = subprocess.check_output([sys.executable, "-c", code]).split()
    assert list(map(int, figures)) == pytest.approx([40e6, 240e6], rel=0.1)


def test_only_the_call_is_on_the_clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    real_check = timing.check_ids

    def slow_check(*arguments):
        now[0] += 0.001
        return real_check(*arguments)

    def search(queries, k):
        now[0] += 0.005 * len(queries)
        return np.zeros((len(queries), k), int)

    monkeypatch.setattr(timing, "check_ids", slow_check)
    stopwatch = timing.Stopwatch(search, np.zeros((10_000, 1)), 1, 1)
    assert stopwatch.singles(0.3, 10)[0] == pytest.approx(0.005)
    began = now[0]
    seconds, ids = stopwatch.largest_batch(0.005, 10)
    assert seconds == pytest.approx(0.005 * len(ids)) and 1000 < len(ids) <= 2000 and now[0] - began < 10.1


def test_a_slow_index_is_scored_on_the_queries_it_finished(experiment):
    row = nearbench.run(experiment(fake("Sleeper", each_query=0.005), source="digits", search_time=0.3)).iloc[0]
    assert row.status == "ok" and 0 < row.n_queries <= 60 and row.n_queries_total == 539
    assert row.latency_p50_ms >= 5 and row.qps <= 200
    for name in ("recall", "accuracy", "qps", "latency_p50_ms", "latency_p95_ms", "latency_p99_ms"):
        assert row[f"{name}_low"] <= row[name] <= row[f"{name}_high"] and row[f"{name}_low"] < row[f"{name}_high"]
    # Every answer is row 0, so the figures are known, and their intervals must hold those of all the queries.
    labels = nearbench.load_dataset("digits")
    assert row.accuracy_low < (labels.query_labels == labels.labels[0]).mean() < row.accuracy_high < 0.35
    assert row.recall_high < 0.2 and row.latency_p50_ms_high >= 5 and row.qps_low <= 200


@linux_only
def test_threads_bind_even_a_library_that_ignores_them(experiment):
    indexes = {"name": "faiss"}, {"name": "annoy"}, {"name": "linear"}, fake("Greedy")
    results = nearbench.run(experiment(*indexes, source="uniform:20000x32", threads=1))
    assert (results.cpu_per_wall <= 1.05).all() and results.status.eq("ok").all()
    assert "openblas" in results.blas[0] and "faiss-cpu" in results.versions[0] and "faiss" not in results.versions[1]


def test_a_busy_machine_is_flagged(experiment, monkeypatch):
    monkeypatch.setattr("nearbench.running.machine._WATCHES", 2)
    spin = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(available_cores())]
    try:
        assert nearbench.run(experiment(fake("Sleeper", each_call=0.02))).busy[0]
        assert not becomes_quiet()
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_intervals_cover_the_truth_about_19_times_in_20():
    random = np.random.default_rng(0)
    trials = {
        "accuracy": (0.9, lambda: share_interval(random.random(45) < 0.9)),
        "recall": (0.98, lambda: share_interval(random.binomial(10, random.beta(4.9, 0.1, 300)) / 10)),
        "median": (np.log(2), lambda: quantile_interval(random.exponential(size=50), 0.5)),
        "p99": (np.log(100), lambda: quantile_interval(random.exponential(size=1000), 0.99)),
        "p99 of few": (np.log(100), lambda: quantile_interval(random.exponential(size=25), 0.99)),
        "few repeats": (1, lambda: time_interval(random.lognormal(0, 0.1, 4), np.empty(0))),
        "one repeat": (1, lambda: time_interval(random.lognormal(0, 0.1, 1), random.lognormal(-3, 0.1, 8))),
    }
    for name, (truth, draw) in trials.items():
        covered = np.mean([found.low <= truth <= found.high for found in (draw() for _ in range(600))])
        assert 0.92 <= covered <= 0.995, (name, covered)
    assert [student_t(n) for n in (2, 5, 30)] == pytest.approx([4.303, 2.571, 2.042], rel=0.01)

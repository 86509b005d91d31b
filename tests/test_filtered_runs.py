"""Runs under filters: their scores, their store, their reports, `tune` and `diff`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, fake, words
from fakes import Brute, Sieve
from filtered import assert_filters_natively, shop
from nearbench.data.problem import Problem, Source
from nearbench.workloads.filter import Filter
from nearbench.workloads.filters import choosing
from nearbench_adapters.linear import Linear

QUICK = {"rounds": 0, "repeat_time": 0.002}


def on_a_line(experiment, *indexes, where="kind == query.kind", k=4):
    """Rows at 0 to 99. The queries at -1 want: every tenth row, two rows, none, and one with an empty cell."""
    kinds = ["tenth" if x % 10 == 0 else "pair" if x in (1, 98) else "rest" for x in range(100)]
    pd.DataFrame({"x": np.arange(100) + 0.5, "kind": kinds}).to_csv("line.csv", index=False)
    pd.DataFrame({"x": -1.5, "kind": ["tenth", "pair", "absent", None]}).to_csv("asked.csv", index=False)
    workload = [{"kind": "filter", "where": where}]
    return experiment(*indexes, source="line.csv", dataset={"queries": "asked.csv"}, k=k, workload=workload)


def test_the_scores_are_those_worked_out_by_hand(experiment):
    indexes = fake("Sieve"), fake("Brute", overfetch=[3, 25]), fake("Heedless"), {"name": "linear"}
    results = nearbench.run(on_a_line(experiment, *indexes))
    assert results.status.tolist() == ["ok", "ok", "ok", "failed", "ok"] and "filter forbids" in results.error[3]
    results = results.dropna(subset="recall")
    # The 12 nearest rows hold 2 of the 4 tenths that are wanted, and 1 of the pair.
    assert results.recall.tolist() == [1, 0.5, 1, 1] and results.share_short.tolist() == [0, 1, 0, 0]
    assert results.filter_method.tolist() == ["native", "overfetch", "overfetch", "native"]
    assert results.share_kept.tolist() == pytest.approx([0.06] * 4) and (results.filter_ms > 0).all()
    assert (results[["n_queries", "n_queries_total", "n_filters"]] == 2).all(axis=None)
    assert json.loads(results.workload_params[0]) == {"where": "kind == query.kind"}
    assert "2 of 4 queries have no row that passes" in Path("results/matrix/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["linear", "cells", "faiss", "hnswlib"])
def test_libraries_use_their_own_filter(name):
    assert_filters_natively({"name": name})


def test_preparing_a_filter_is_timed_apart_and_columns_come_before_the_build(experiment):
    Path("slow.py").write_text(
        "import time, fakes\n"
        "class Slow(fakes.Sieve):\n"
        "    def set_attributes(self, columns):\n"
        "        assert not hasattr(self, 'vectors')\n"
        "        self.kinds = columns['kind'].distinct[columns['kind'].codes]\n"
        "    def prepare_filter(self, where):\n"
        "        time.sleep(0.25)\n"
        "        (test,) = where.tests\n"
        "        return (self.kinds == test.value).nonzero()[0]\n"
        "    def search_where(self, queries, k, where):\n"
        "        assert where.form.tolist() == where.ids.tolist() == where.mask.nonzero()[0].tolist()\n"
        "        assert not where.mask.flags.writeable and not where.ids.flags.writeable\n"
        "        return super().search_where(queries, k, where)\n"
    )
    (result,) = nearbench.run(on_a_line(experiment, {"name": "slow.py:Slow"})).itertuples()
    assert result.status == "ok" and result.filter_ms >= 250 > result.latency_p99_ms


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_made_up_filters_keep_their_share_and_their_relation(metric):
    def problem_of(seed):
        return Problem(Source(nearbench.load_dataset("digits"), None, seed), "none", metric)

    problem = problem_of(0)
    nearest = nearbench.exact_neighbors(problem.vectors, problem.queries, 10, metric)[0]
    passing = {}
    for relation in ("near", "random", "far"):
        filters = Filter(keep=0.1, relation=relation)._chosen(problem).filters
        assert set(filters.sizes) == {round(0.1 * problem.rows)}
        hits = [np.isin(ids, filters.ids_of(number)) for ids, number in zip(nearest, filters.filter_of, strict=True)]
        passing[relation] = np.mean(hits)
    assert passing["near"] > 0.4 and 0.06 < passing["random"] < 0.14 and passing["far"] < 0.01
    first, again, other = (Filter(keep="10%")._chosen(problem_of(seed)).filters.ids.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_many_tenants_take_room_for_their_rows_only():
    tenants = pd.DataFrame({"tenant": np.arange(40_000) % 2000})
    data = nearbench.load_dataset(np.random.default_rng(0).random((40_000, 4)), attributes=tenants, holdout=3000)
    problem = Problem(Source(data, None, 0), "none", "euclidean")
    workload = Filter("tenant == query.tenant")
    assert sum(array.nbytes for array in workload.inputs(problem).values()) < 20 * problem.rows
    truth = workload.truth(problem, 3)
    asked = data.query_row_ids[problem.source.order]
    assert (data.row_ids[truth.ids] % 2000 == asked[:, None] % 2000).all()


def test_past_the_limit_a_sample_of_the_queries_is_asked(monkeypatch):
    monkeypatch.setattr(choosing, "_MOST_PASSING", 1)
    results = nearbench.run(shop(), "out", where="size_kb >= query.size_kb", index="linear", **QUICK)
    assert 8 <= results.n_queries_total[0] < 40 and results.recall[0] == 1
    assert "only a random" in Path("out/report.html").read_text(encoding="utf-8")


def test_other_values_in_a_column_are_measured_again_and_never_compared():
    frame = shop(100)
    keys = {"where": "size_kb < 100", "index": fake("Logged")["name"], **QUICK}
    before = nearbench.run(frame, "out", **keys)
    builds = Path("builds.txt").read_text()
    assert nearbench.run(frame, "out", **keys).qps[0] == before.qps[0] and Path("builds.txt").read_text() == builds
    nearbench.run(frame, "old", **keys)
    assert set(nearbench.diff("old", "out").query("measure == 'recall'").verdict) == {"same"}
    after = nearbench.run(frame.assign(size_kb=frame.size_kb // 2), "out", **keys)
    assert after.share_kept[0] > 1.5 * before.share_kept[0]
    with pytest.raises(nearbench.InputError, match="has other data"):
        nearbench.diff("old", "out")


def test_diff_sees_recall_fall_under_a_filter(experiment):
    for folder, parent in (("old", "Sieve"), ("new", "Brute")):
        Path("mine.py").write_text(f"import fakes\nclass Mine(fakes.{parent}): pass\n")
        nearbench.run("digits", folder, index="mine.py:Mine", keep=0.1, relation="far", holdout=40, **QUICK)
    done = cli("diff", "old", "new")
    assert done.returncode == 1 and "filter far keep=0.1" in words(done.stdout)
    assert nearbench.diff("old", "new").query("measure == 'recall'").verdict.tolist() == ["regression"]


def test_the_report_says_where_the_winner_changes(experiment, monkeypatch, browser):
    """On a made-up clock, the scan's time follows the rows that pass, and the other's their scarcity."""
    now = [0.0]
    monkeypatch.setattr("nearbench.worker.timing.perf_counter", lambda: now[0])

    def charge(adapter, method, cost):
        real = getattr(adapter, method)

        def charged(self, queries, *others):
            now[0] += 1e-3 * len(queries) * cost(*others)
            return real(self, queries, *others)

        monkeypatch.setattr(adapter, method, charged)

    charge(Linear, "search_where", lambda k, where: len(where.ids) / where.rows)
    charge(Sieve, "search_where", lambda k, where: 0.01 * where.rows / len(where.ids))
    charge(Brute, "search", lambda k: 1)
    workloads = [{"kind": "filter", "keep": [0.01, 0.05, 0.5], "relation": ["random", "far"]}]
    indexes = {"name": "linear"}, {"name": "fakes:Sieve"}, {"name": "fakes:Brute", "overfetch": 1}
    done = cli("run", experiment(*indexes, source="digits", dataset={"holdout": 30}, workload=workloads))
    said = words(done.stdout)
    assert "Under random filters, the exact scan is enough at 5% kept and below; fakes:Sieve wins at 50% kept." in said
    assert "The winner changes between 5% and 50% kept." in said
    assert "come short, at every setting, from fakes:Brute (overfetch) in up to 100%" in said
    page = browser.new_page()
    errors = []
    page.on("pageerror", errors.append)
    page.goto(Path("results/matrix/report.html").resolve().as_uri())
    figure = page.locator("figure", has_text="against the share kept, under random filters")
    figure.scroll_into_view_if_needed()
    figure.locator("svg .mark-symbol.role-mark path").nth(5).wait_for()
    assert not errors and page.get_by_text("Short answers at each index's best setting").count() == 2


@pytest.mark.parametrize("name", ["linear", "annoy"])
def test_tune_meets_its_target_under_the_filter_and_its_code_runs(name):
    frame = pd.DataFrame(np.random.default_rng(0).random((2500, 5)), columns=[*"abcd", "age"])
    frame.to_parquet("people.parquet")
    tuned = nearbench.tune("people.parquet", 0.9, where="age < 0.1", index=name, budget=20, **QUICK)
    assert tuned.index == name and (tuned.results.workload == "filter").all()
    assert ("overfetch" in tuned.params) == (name == "annoy")
    names = {}
    exec(tuned.code, names)
    passing = np.flatnonzero(frame.age < 0.1)
    vectors = frame[[*"abcd"]].to_numpy()
    truth = passing[nearbench.exact_neighbors(vectors[passing], vectors[:100], 10)[0]]
    assert (names["ids"][:, :, None] == truth[:, None]).any(axis=2).mean() > 0.88
    assert re.search(r'where = "age < 0.1"', Path("results/people/best.toml").read_text())


def test_the_tuners_sample_keeps_each_rows_and_querys_own_values():
    data = nearbench.load_dataset(np.arange(400.0)[:, None], attributes=pd.DataFrame({"odd": np.arange(400) % 2}))
    sample = Problem(Source(data, None, 0), "none", "euclidean").sample(np.arange(0, 280, 3), 20)
    truth = Filter("odd == query.odd").truth(sample, 5)
    assert len(truth.ids) == 20 and (truth.distances % 2 == 0).all()

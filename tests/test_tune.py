import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import nearbench
from conftest import COMMAND, FAKES, cli
from nearbench.index.settings import BuildSettings, SearchSettings
from nearbench.running.loading import load_experiment
from nearbench.running.options import Options
from nearbench.running.plan import make_plan
from nearbench.running.session import Session
from nearbench.tuning.builds import KeptBuild
from nearbench.tuning.candidates import proposed, with_other_widths
from nearbench.worker.drivers.search import SearchStep
from nearbench.worker.job import Job, Limits
from nearbench.worker.timing import Pace

DIAL = f"{FAKES}:Dial"
QUICK = {"repeat_time": 0.005, "search_time": 0.05, "rounds": 0}


def test_the_winner_its_lines_and_its_file():
    done = cli("tune", "wine", "--recall", 0.6, "--index", DIAL, "--index", f"{FAKES}:Sleeper", "--budget", "20s")
    assert done.returncode == 0, done.stderr
    names = {}
    exec(done.stdout[done.stdout.index("import nearbench") :], names)
    assert (names["ids"] >= 0).mean() == 0.7 and 70 <= int(re.search(r"effort=(\d+)", done.stdout)[1]) < 80
    confirmed = nearbench.load_results("results/wine").query("recall > 0.5").iloc[-1]
    assert confirmed.recall_low >= 0.6 and confirmed.n_queries <= 40  # the part that the search never saw
    assert nearbench.run("results/wine/best.toml", "again", **QUICK).recall.tolist() == [pytest.approx(0.7)]


@pytest.mark.processes  # the memory meter would also see what other tests leave in this process
def test_a_memory_cap_is_met_through_pca():
    tuned = nearbench.tune("clustered:20000x96", accuracy=0.95, max_memory="3MB", index=["linear"], budget=200, **QUICK)
    assert tuned.index == "linear" and tuned.params["pca"] < 32 and not tuned.params.get("rerank")


def test_exact_indexes_qualify_on_few_queries():
    assert nearbench.tune("iris", 0.999, index=["kdtree", "annoy"], objective="latency", **QUICK).index == "kdtree"


def test_when_nothing_qualifies_it_names_the_limit():
    done = cli("tune", "wine", "--recall", 0.8, "--max-memory", "1kB", "--index", DIAL)
    words = " ".join(done.stdout.split())
    assert done.returncode == 1 and "The closest is" in words and "memory limit binds" in words
    assert not Path("results/wine/best.toml").exists()


def test_a_build_that_takes_too_long_does_not_qualify():
    tuned = nearbench.tune("wine", 0.5, index=DIAL, max_build="0.000001ms", **QUICK)
    assert tuned.index is None and "the build time limit binds" in tuned.headline


def test_two_tables_for_one_build_are_both_searched():
    path = tables("wine", *({"name": f"{FAKES}:Picky", "effort": efforts} for efforts in ([10, 50], [90, 100])))
    assert nearbench.tune(path, 0.7, **QUICK).params == {"effort": 90}


def test_its_report_has_one_verdict_under_the_users_limits():
    nearbench.tune("wine", 0.5, index=[f"{FAKES}:Heavy", DIAL], max_memory="3MB", **QUICK)
    leads = re.findall(r'class="lead">(.*)', Path("results/wine/report.html").read_text(encoding="utf-8"))
    assert len(leads) == 1 and "Dial" in leads[0] and "Heavy" not in leads[0]


def test_when_time_runs_out_it_says_so_and_blames_no_limit():
    tuned = nearbench.tune("wine", 0.5, index=[f"{FAKES}:Heavy", DIAL], max_memory="3MB", budget=0.01, **QUICK)
    assert "Time ran out with 1 of 2 builds untried" in tuned.headline and "binds" not in tuned.headline


def test_waiting_for_another_job_does_not_spend_the_budget(monkeypatch):
    clock, waited = time.monotonic, []

    @contextmanager
    def slow_lock():
        waited.append(1000)
        yield

    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(waited))
    monkeypatch.setattr("nearbench.tuning.tune.machine_lock", slow_lock)
    # Only the second index fits, so there is an answer only if time is left for it.
    tuned = nearbench.tune("wine", 0.5, index=[f"{FAKES}:Heavy", DIAL], max_memory="3MB", budget=100, **QUICK)
    assert tuned.index == DIAL and waited


def test_compiling_kernels_does_not_spend_the_budget(monkeypatch):
    clock, compiled = time.monotonic, []

    def compile_once(*_):
        if not compiled:
            nearbench.progress.say_compiling()
            compiled.append(1000)

    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(compiled))
    monkeypatch.setattr("nearbench.worker.bench.Bench.warm_up_build", compile_once)
    tuned = nearbench.tune("wine", 0.5, index=[f"{FAKES}:Heavy", DIAL], max_memory="3MB", budget=100, **QUICK)
    assert tuned.index == DIAL and "untried" not in tuned.headline


def test_ctrl_c_gives_the_best_so_far():
    arguments = [
        "tune",
        "wine",
        "--recall",
        "0.75",
        "--index",
        DIAL,
        "--index",
        f"{FAKES}:Logged",
        "--budget",
        "5m",
    ]
    Path("hold-0").touch()
    run = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    next(line for line in run.stderr if "Logged" in line)
    run.send_signal(signal.SIGINT)
    assert "Dial effort=" in " ".join(run.communicate()[0].split()) and Path("results/wine/best.toml").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "needs a target"), ({"recall": 95}, "at most 1"), ({"recall": 0.9, "budget": "soon"}, "90s")],
)
def test_bad_goals(options, message):
    with pytest.raises(ValueError, match=message):
        nearbench.tune("iris", **options)


def tables(source, *indexes):
    Path("own.toml").write_text(
        tomli_w.dumps({"repeat_time": 0.005, "rounds": 0, "dataset": [{"source": source}], "index": list(indexes)})
    )
    return "own.toml"


@pytest.mark.parametrize(("index", "params"), [("Skipper", {"skip": 11}), ("Picky", {"effort": 90})])
def test_it_keeps_to_the_listed_values_where_others_would_mislead(index, params):
    assert nearbench.tune("wine", 0.7, index=[f"{FAKES}:{index}"], **QUICK).params == params


def test_no_reranking_is_tried_with_the_other_search_settings():
    table = {"name": "faiss", "factory": "IVF16,SQ8", "nprobe": 8, "rerank": [0, 50]}
    # Enough rows for the originals, which re-ranking keeps, to show in the size.
    tuned = nearbench.tune(tables("clustered:20000x64", table), 0.8, objective="memory", budget=20, holdout=200)
    assert tuned.params == {"factory": "IVF16,SQ8", "nprobe": 8}


def test_a_build_that_the_sample_is_too_small_for_is_made_in_full():
    weak = {"name": "faiss", "factory": "IVF16,Flat", "nprobe": 1}
    many_lists = {"name": "faiss", "factory": "IVF5001,Flat", "nprobe": [4, 64]}
    tuned = nearbench.tune(tables("clustered:20000x8", weak, many_lists), 0.98)
    assert tuned.params["factory"] == "IVF5001,Flat"


def test_every_build_behind_pca_is_one_that_can_exist():
    plan = make_plan(load_experiment("clustered:12000x96", Options(index="faiss")))
    rows = np.random.default_rng(0).random((700, 96))
    (codes,) = [candidate for candidate in proposed(plan) if ",PQ48x4fs" in candidate.name]
    (narrow,) = with_other_widths(plan, codes)
    assert narrow.pca == 32 and ",PQ16x4fs" in narrow.name
    for candidate in with_other_widths(plan, narrow):
        nearbench.create("faiss", **candidate.build_params, **candidate.searched).build(rows)


def test_compact_builds_go_first_only_where_memory_is_tight():
    plan = make_plan(load_experiment("clustered:2000x64", Options(index=["annoy", "faiss"])), "compact")
    assert all("SQ8" in each.name or "x4fs" in each.name for each in proposed(plan, is_memory_tight=True)[:5])
    assert [each.name for each in proposed(plan)[:2]] == ["annoy trees=30", "faiss IVF125,Flat"]


def test_under_a_memory_limit_what_cannot_fit_is_never_built_in_full(capsys):
    indexes = [f"{FAKES}:Heavy", DIAL]
    options = QUICK | {"search_time": 10, "holdout": 60}  # time for every query, however slow the machine
    tuned = nearbench.tune("uniform:12000x2", 0.5, max_memory="9MB", index=indexes, budget=600, **options)
    tried = [line for line in capsys.readouterr().err.splitlines() if "%]" in line and "Heavy" in line]
    assert tuned.index == DIAL, tuned.headline
    assert len(tried) == 1 and tried[0].endswith("on 3,000 rows")
    assert "would break a limit" in Path("results/uniform-12000x2/report.html").read_text(encoding="utf-8")


def test_a_failing_index_is_named_and_too_few_queries_are_blamed():
    np.save("two.npy", np.zeros((2, 8)))
    indexes = ["--index", f"{FAKES}:Fixed", "--index", DIAL]
    done = cli("tune", "uniform:100x8", "--queries", "two.npy", "--recall", 0.9, *indexes)
    assert done.returncode == 1 and "too few queries" in " ".join(done.stdout.split())
    assert re.search("leaving out .*Fixed", done.stderr)


def test_the_file_for_an_array_says_where_to_save_it():
    rows = np.random.default_rng(0).random((100, 4))
    nearbench.tune(rows, 0.9, index=["linear"], out="out", **QUICK)
    assert "save it as source.npy" in Path("out/best.toml").read_text()
    np.save("out/source.npy", rows)
    assert nearbench.run("out/best.toml", "again", **QUICK).recall.tolist() == [1]


@pytest.mark.processes
def test_a_deadline_ends_even_an_import():
    Path("stuck.py").write_text("import time\ntime.sleep(30)\n")
    job = Job(f"{Path('stuck.py').resolve()}:Stuck", BuildSettings(), "euclidean", 1, {}, Limits(600, None))
    Path("data").write_bytes(bytes(8))
    with Path("data").open("rb") as data, Session(job, data, deadline=time.monotonic() + 0.5) as session:
        assert next(session.measure([SearchStep(1, SearchSettings(), Pace(1, 1))])).status == "timeout"


SLOWING = """
import os, fakes

class Slowing(fakes.Brute):
    def search(self, queries, k, *, effort=1):
        seconds = len(queries) * float(os.environ["COST"])
        os.environ["FAKE_CLOCK"] = repr(float(os.environ["FAKE_CLOCK"]) + seconds)
        return super().search(queries, k)
"""


def test_the_winner_is_recorded_on_the_queries_that_confirmed_it(experiment, monkeypatch):
    """There is time for about 50 of them, and two thirds of that could not show the target."""
    Path("slowing.py").write_text(SLOWING)
    monkeypatch.setenv("FAKE_CLOCK", "0")
    monkeypatch.setenv("COST", "0.01")
    monkeypatch.setattr("nearbench.worker.timing.perf_counter", lambda: float(os.environ["FAKE_CLOCK"]))
    record = KeptBuild.record

    def on_a_slower_machine(*arguments):
        monkeypatch.setenv("COST", "0.015")
        return record(*arguments)

    monkeypatch.setattr(KeptBuild, "record", on_a_slower_machine)
    path = experiment({"name": "slowing.py:Slowing", "effort": [1, 2]}, source="digits", search_time=0.505)
    tuned = nearbench.tune(path, 0.92)
    assert tuned.params == {"effort": 1} and tuned.results.n_queries[0] <= 50


def test_the_code_for_a_share_of_the_rows_does_not_speak_of_a_filter_for_each_query():
    code = nearbench.tune("digits", 0.9, index="linear", keep=0.1, rounds=0, repeat_time=0.005).code
    assert "keep 10% of the rows" in code and "Each query" not in code

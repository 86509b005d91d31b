"""Every index of the extra `all`, and those that install themselves. Each runs in real workers."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import nearbench
from conftest import COMMAND, cli, need, wait_until
from filtered import assert_filters_natively
from nearbench.base.cache import cache_folder
from nearbench.index.registry import installed, our_names
from nearbench.index.settings import IndexSettings
from nearbench.results.outcome import Outcome
from nearbench.results.store import Store
from nearbench.running.catalog import Edition, describe
from nearbench.running.experiment import IndexSpec
from nearbench.running.loading import load_experiment
from nearbench.running.options import Options
from nearbench.running.plan import make_plan
from nearbench.worker.describe import Shape

pytestmark = pytest.mark.processes
EMBEDDED = ["qdrant", "lancedb", "chroma"]
LIBRARIES = "rabitq lorann scann svs ngt voyager pynndescent nmslib deglib kannolo diskann".split()  # noqa: SIM905
FIELD = [*LIBRARIES, *EMBEDDED, "redis"]
VARIANTS = [
    ("rabitq", "method=ivf"),
    ("rabitq", "method=hnsw"),
    ("svs", "dtype=f16"),
    ("ngt", "graph=onng"),
    ("deglib", "dtype=i8"),
    ("qdrant", "quantization=int8"),
    ("lancedb", "method=ivf_flat"),
]


@pytest.fixture(autouse=True)
def server(request):
    if "redis" in request.node.name:
        need(os.environ.get("NEARBENCH_TEST_REDIS"), "a Redis 8 at REDIS_URL")


def saved(name, rows):
    np.save(f"{name}.npy", rows.astype(np.float32))
    return {"source": f"{name}.npy", "name": name}


@pytest.mark.parametrize(("name", "param"), [*((name, None) for name in FIELD), *VARIANTS])
def test_it_keeps_every_promise(name, param):
    done = cli("check", name, *(["--param", param] if param else []))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", FIELD)
def test_its_proposals_run_and_its_knob_turns_recall(name, experiment):
    """Recall under 1 also shows that no scan is answering."""
    rows = np.random.default_rng(0).normal(size=(2600, 96)) / np.arange(1, 97) ** 0.4
    dataset = saved("rows", rows) | {"holdout": 100}
    results = nearbench.run(experiment(source="rows.npy", dataset=dataset, metric="cosine"), index=name)
    assert results.status.eq("ok").all(), results.error.dropna().tolist()
    assert results.recall.min() < 0.97 and results.recall.max() > 0.99


@pytest.mark.parametrize("name", ["deglib", "kannolo", *EMBEDDED, "redis"])
def test_it_uses_its_own_filter(name):
    # ACORN-1 loses its way under a narrow filter, at any effort.
    assert_filters_natively({"name": name, "ef_search": 200}, least_recall=0.6 if name == "kannolo" else 0.95)


@pytest.mark.parametrize("name", FIELD)
def test_tiny_and_repeated_rows_are_answered_or_declined(name):
    random = np.random.default_rng(0)
    shapes = {"one": np.ones((1, 3)), "few": random.random((20, 1)), "copies": random.random((4, 5)).repeat(90, 0)}
    tables = ""
    for title, rows in shapes.items():
        saved(title, rows)
        tables += f'[[dataset]]\nsource = "{title}.npy"\nqueries = "{title}.npy"\n'
    metric = "cosine" if name == "redis" else "euclidean"
    Path("tiny.toml").write_text(
        f'k = 1\nrounds = 0\nrepeat_time = 0.001\nmetric = "{metric}"\n{tables}[[index]]\nname = "{name}"'
    )
    results = nearbench.run("tiny.toml")
    assert results.status.isin(["ok", "unsupported"]).all(), results.error.dropna().tolist()
    assert (results.query("status == 'ok'").recall > 0.2).all()


@pytest.mark.parametrize("name", [name for name in FIELD if name != "pynndescent"])
def test_a_short_answer_among_many_copies_is_padded(name, experiment):
    rows = np.random.default_rng(0).random((4, 8)).repeat(300, axis=0)
    saved("queries", rows[::200])
    dataset = saved("rows", rows) | {"queries": "queries.npy"}
    assert nearbench.run(experiment({"name": name}, dataset=dataset, metric="cosine", k=500)).status[0] == "ok"
    store = Store(Path("results/matrix"))
    (phase,) = store.load(Outcome, store.manifest(1).points[0].file).phases
    for ids in (phase.ids, phase.single_ids):
        assert np.array_equal(nearbench.counted(ids), ids >= 0)


@pytest.mark.parametrize(
    "shape",
    [Shape(105, 4, "euclidean", 10), Shape(60_000, 784, "euclidean", 10), Shape(10**6, 96, "cosine", 100)],
    ids=str,
)
def test_no_library_gets_fewer_builds_than_ours(shape):
    builds = {}
    for edition, description in describe({Edition(name): [] for name in installed()}, [shape]).items():
        assert not description.trouble, description.trouble
        tables = [IndexSpec.model_validate({"name": edition.name} | table) for table in description.proposals[0]]
        settings = [
            IndexSettings.split(params, description.search) for table in tables for params in table.combinations()
        ]
        builds[edition.name] = len({repr(each.build) for each in settings})
    ours = max(builds[name] for name in our_names("in_house"))
    # scikit-learn has only exact search, which gets one build from us too.
    assert {name for name, count in builds.items() if 0 < count < ours} <= {"sklearn", *our_names("in_house")}


def test_databases_and_downloads_wait_to_be_named():
    plan = make_plan(load_experiment("digits", Options(metric="cosine")))
    left_out = set(installed()) - {point.id.index for point in plan.points}
    assert left_out == {*EMBEDDED, "redis", "pgvector", "diskann", "scann", "kannolo", "seismic", "kdtree"}


@pytest.mark.parametrize("name", EMBEDDED)
def test_a_killed_database_leaves_no_file(name, experiment, tmp_path):
    def files():
        return [path for path in cache_folder("scratch").rglob("*") if path.is_file()]

    for folder in ("home", "tmp"):
        (tmp_path / folder).mkdir()
    variables = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    matrix = experiment({"name": name}, source="uniform:100000x32")
    with subprocess.Popen([*COMMAND, "run", matrix], env=os.environ | variables, process_group=0) as run:
        wait_until(files)
        os.killpg(run.pid, signal.SIGKILL)
    wait_until(lambda: not any(cache_folder("scratch").iterdir()))
    assert not [path for folder in ("home", "tmp") for path in (tmp_path / folder).rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", [name for name in FIELD if name != "pynndescent"])
def test_it_runs_under_updates_and_load(name, experiment):
    rows = np.random.default_rng(0).normal(size=(2100, 64)) / np.arange(1, 65)
    params = {"method": "ivf", "lists": 4, "nprobe": 4} if name == "rabitq" else {}
    workloads = [{"kind": "updates", "runbook": "sliding_window"}, {"kind": "load", "clients": 3, "p99": "10s"}]
    dataset = saved("rows", rows) | {"holdout": 100}
    options = {"dataset": dataset, "metric": "cosine", "workload": workloads, "search_time": 1}
    results = nearbench.run(experiment({"name": name} | params, source="rows.npy", **options))
    assert results.status.eq("ok").all(), results.error.dropna().tolist()
    assert (results.update_method[0] == "rebuild") == (name in ("lorann", "nmslib", "kannolo"))
    assert results.recall_last[0] > results.recall_rebuilt[0] - 0.1 and results.n_load_errors[1] == 0


def test_seismic_keeps_its_promise():
    done = cli("check", "seismic")
    assert done.returncode == 0 and "sparse_rows" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["seismic", "kannolo", "nmslib"])
def test_its_proposals_run_on_sparse_rows_with_empty_ones(name):
    random = np.random.default_rng(0)
    topics = random.random((30, 2000)) < 0.02
    is_set = topics[random.integers(0, 30, 1500)] & (random.random((1500, 2000)) < 0.5)
    is_set[::100] = False
    rows = sparse.csr_array(is_set * random.uniform(0.5, 2, is_set.shape))
    results = nearbench.run(rows[:1400], queries=rows[1400:], index=name, rounds=0, repeat_time=0.005)
    assert results.status.eq("ok").all(), results.error.dropna().tolist()
    assert results.recall.max() > 0.95

"""The facade, the built-in adapters, the ways to plug in, and the conformance kit."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, real_cli
from fakes import Brute, Changing, Greedy, Heedless, Saved, SharingScratch, Sieve
from nearbench.base.limits import available_cores
from nearbench.base.metrics import DENSE_METRICS
from oracle import assert_nearest, awkward


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {}) for name in ("linear", "kdtree", "cells", "faiss", "annoy", "sklearn", "hnswlib", "usearch")),
        ("faiss", {"factory": "IVF16,PQ8x4,RFlat"}),
        ("faiss", {"factory": "HNSW8"}),
        ("usearch", {"dtype": "f16"}),
    ],
)
def test_built_in_adapters_keep_every_promise(name, params):
    nearbench.check(name, **params)


def altered(change):
    class Altered(Brute):
        def search(self, queries, k):
            return change(super().search(queries, k))

    return Altered


class OneMetric(Brute):
    metrics = ("euclidean", "manhattan")


class Scribbler(Brute):
    def build(self, vectors, metric, threads):
        if vectors.flags.writeable:
            vectors /= 2
        self.vectors = vectors


class NeedsWriting(Brute):
    def build(self, vectors, metric, threads):
        vectors += 0
        self.vectors = vectors


class Sticky(Brute):
    depth = 99

    def search(self, queries, k, *, depth=None):
        self.depth = depth or self.depth
        return np.where(np.arange(k) < self.depth, super().search(queries, k), -1)


class Discarding(Brute):
    def search_where(self, queries, k, where):
        return nearbench.padded([ids[where.mask[ids]] for ids in self.search(queries, k)], k)


class Remembering(Sieve):
    where = None

    def search(self, queries, k):
        return self.search_where(queries, k, self.where) if self.where else super().search(queries, k)

    def search_where(self, queries, k, where):
        self.where = where
        return super().search_where(queries, k, where)


def first_rows(queries, k):
    return np.tile(np.arange(k), (queries.shape[0], 1))


BREAKERS = {
    "shape": altered(np.squeeze),
    "integer_ids": altered(np.float32),
    "id_range": altered(lambda ids: ids + 1),
    "nearest_first": altered(lambda ids: np.sort(ids, axis=1)),
    "no_repeats": altered(lambda ids: np.where(np.arange(ids.shape[1]) == 2, ids[:, :1], ids)),
    "padding": altered(lambda ids: np.where(np.arange(ids.shape[1]) < 500, ids, 0)),
    "metrics": OneMetric,
    "input_unchanged": Scribbler,
    "read_only_input": NeedsWriting,
    "single_equals_batch": altered(lambda ids: np.roll(ids, 1, axis=0)),
    "params_do_not_stick": Sticky,
    "threads": Greedy,
    "concurrent_searches": SharingScratch,
    "inserted_rows": type("Losing", (Changing,), {"insert": lambda self, ids, vectors: None}),
    "deleted_rows": type("Keeping", (Changing,), {"delete": lambda self, ids: None}),
    "bits": type("Bytes", (Brute,), {"metrics": ("hamming",), "search": lambda self, rows, k: first_rows(rows, k)}),
    "sparse_rows": type(
        "Any", (Brute,), {"sparse_metrics": ("cosine",), "search": lambda self, rows, k: first_rows(rows, k)}
    ),
    "same_after_loading": type(
        "Shuffled", (Saved,), {"save": lambda self, to: np.save(to / "rows", self.vectors[::-1])}
    ),
    "no_forbidden_rows": Heedless,
    "full_answers": Discarding,
    "filter_does_not_stick": Remembering,
}


@pytest.mark.parametrize(
    "promise", [pytest.param(name, marks=[pytest.mark.alone] if name == "threads" else []) for name in nearbench.CHECKS]
)
def test_each_check_catches_an_adapter_that_breaks_it(promise):
    if promise == "threads" and available_cores() < 2:
        pytest.skip("one core cannot be exceeded")
    nearbench.check(Sieve, promise)
    with pytest.raises(AssertionError, match=f"{promise}: expected .*, but got "):
        for _ in range(8):  # a shared host may withhold the second core for a moment
            nearbench.check(BREAKERS[promise], promise)


def test_check_survives_a_crash_and_exits_1():
    Path("crash.py").write_text(
        "import ctypes, fakes\nclass Crash(fakes.Brute):\n    def build(self, vectors, metric, threads):\n"
        "        ctypes.memmove(vectors.ctypes.data, vectors.ctypes.data + 4, 4)\n        self.vectors = vectors\n"
    )
    done = real_cli("check", "crash.py:Crash", env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)})
    assert done.returncode == 1 and "FAIL read_only_input: the worker died of SIG" in done.stdout
    assert "ok   single_equals_batch" in done.stdout


@pytest.mark.parametrize("metric", DENSE_METRICS)
@pytest.mark.parametrize("name", ["linear", "faiss"])
def test_reranking_every_row_is_exact(name, metric):
    vectors, queries = awkward("pixels", 200, 12, 9)
    index = nearbench.create(name, pca=3, rerank=999)
    index.build(vectors, metric)
    assert_nearest(vectors, queries, metric, index.search(queries, 5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("offset", [3, 1000])
def test_pca_keeps_the_metric_of_data_in_a_subspace(metric, offset):
    random = np.random.default_rng(0)
    data = (random.normal(size=(520, 4)) * [1, 2, 4, 8] + offset * (metric == "euclidean") + 3) @ random.normal(
        size=(4, 30)
    )
    index = nearbench.create("linear", pca=4)
    index.build(data[:500], metric)
    assert (
        index.search(data[500:], 5) == nearbench.exact_neighbors(data[:500], data[500:], 5, metric)[0]
    ).mean() > 0.97


def test_the_facade_checks_and_remembers_defaults():
    vectors, queries = awkward("gaussian", 400, 8, 30)
    index = nearbench.create("faiss", factory="IVF8,Flat", nprobe=8)
    with pytest.raises(ValueError, match="not built"):
        index.search(queries)
    index.build(vectors)
    assert (index.search(queries, nprobe=1) != index.search(queries)).any()
    assert_nearest(vectors, queries, "euclidean", index.search(queries))
    with pytest.raises(ValueError, match="7 columns, but the vectors have 8"):
        index.search(queries[:, 1:])
    with pytest.raises(ValueError, match='no search parameter "factory"'):
        index.search(queries, factory="Flat")
    with pytest.raises(nearbench.Unsupported, match="does not take cosine"):
        nearbench.create("kdtree").build(vectors, "cosine")


FACTORIES = [
    *("Flat", "SQ8", "PQ8x4", "PQ8x4fs", "LSH", "IDMap,Flat", "IDMap2,HNSW8", "PCA16,Flat", "OPQ4,PQ4x4", "RaBitQ"),
    *("HNSW8,PQ8x4", "HNSW8,SQ8", "NSG16,PQ8x4", "NSG16", "HNSW8,16+PQ4", "IVF8,PQ8x4fs,RFlat", "IMI2x2,Flat"),
]


@pytest.mark.parametrize("factory", FACTORIES)
def test_faiss_ranks_by_the_metric_or_declines(factory):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(340, 16)) * random.uniform(0.3, 3, (340, 1)) + 0.5).astype(np.float32)
    vectors, queries = rows[:300], rows[300:]
    taken = []
    for metric in ("euclidean", "cosine", "inner_product"):
        index = nearbench.create("faiss", factory=factory)
        try:
            index.build(vectors, metric, 1)
        except nearbench.Unsupported:
            continue
        taken.append(metric)
        ids = index.search(queries, 10)
        true = {name: nearbench.exact_neighbors(vectors, queries, 10, name)[0] for name in ("euclidean", metric)}
        recalls = {name: (ids[:, :, None] == true[name][:, None]).any(axis=2).mean() for name in true}
        assert recalls[metric] > 0.1 and (metric != "inner_product" or recalls[metric] > recalls["euclidean"])
    assert taken[:2] == ["euclidean", "cosine"]


@pytest.mark.parametrize(
    ("factory", "low", "high"),
    [
        ("IVF64_HNSW4,Flat", {"nprobe": 2, "ef_search": 1}, {"nprobe": 2, "ef_search": 64}),
        ("IVF64(IVF4,PQ8x4fs,RFlat),Flat", {"nprobe": 1}, {"nprobe": 8, "k_factor": 4}),
        ("IDMap,NSG8", {"ef_search": 10}, {"ef_search": 200}),
    ],
)
def test_faiss_finds_its_search_parameters_in_any_part(factory, low, high):
    vectors, queries = awkward("gaussian", 2000, 16, 100)
    index = nearbench.create("faiss", factory=factory)
    index.build(vectors, threads=1)
    true = nearbench.exact_neighbors(vectors, queries)[0]
    assert (index.search(queries, **low) == true).mean() < (index.search(queries, **high) == true).mean()


def test_faiss_leaves_the_callers_thread_count_alone():
    import faiss

    before = faiss.omp_get_max_threads()
    index = nearbench.create("faiss")
    index.build(np.eye(9), threads=before + 1)
    index.search(np.eye(9), 1)
    assert faiss.omp_get_max_threads() == before


@pytest.mark.processes
def test_a_miscompiled_annoy_is_never_ok(tmp_path, monkeypatch, experiment):
    (tmp_path / "annoy.py").write_text(
        "class AnnoyIndex:\n    __init__ = add_item = build = set_seed = lambda *a, **k: None\n"
        "    get_nns_by_vector = lambda *a: [0]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    row = nearbench.run(experiment({"name": "annoy"})).iloc[0]
    assert row.status == "failed" and "ANNOY_COMPILER_ARGS" in row.error


def test_usearch_before_faiss_does_not_crash():
    code = "import nearbench, numpy\nfor name in 'usearch', 'faiss': nearbench.create(name).build(numpy.eye(3))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_three_ways_in_and_broken_plug_ins(tmp_path, experiment):
    site = tmp_path / "site"
    (site / "plug").mkdir(parents=True)
    (site / "plug-1.dist-info").mkdir()
    (site / "plug-1.dist-info/METADATA").write_text(
        "Name: plug\nVersion: 1\nRequires-Dist: fancylib>=2; extra == 'fancy'\n"
    )
    (site / "plug-1.dist-info/entry_points.txt").write_text(
        "[nearbench.indexes]\ngood = plug.good:Brute\ncrashy = plug.crashy:X\nfancy = plug.fancy:X [fancy]\n"
    )
    for file in (site / "plug/good.py", tmp_path / "mine.py"):
        file.write_text(Path(__file__).with_name("fakes.py").read_text())
    (site / "plug/crashy.py").write_text("import os; os.abort()")
    (site / "plug/fancy.py").write_text("import fancylib")
    environment = os.environ | {"PYTHONPATH": str(site)}
    names = ["mine.py:Brute", "plug.good:Brute", "good", "crashy", "fancy"]
    assert real_cli("run", experiment(*({"name": name} for name in names)), env=environment).returncode == 1
    assert pd.read_csv("results/matrix/results.csv").status.tolist() == [
        "ok",
        "ok",
        "ok",
        "failed",
        "unsupported",
    ]
    listing = real_cli("list", env=environment)
    assert listing.returncode == 0
    for expected in ("SIGABRT", "pip install 'fancylib>=2'", "search_k", "mnist"):
        assert expected in listing.stdout


def test_the_adapter_guide_works_as_written():
    guide = (Path(__file__).parent.parent / "docs/adapters.md").read_text(encoding="utf-8")
    Path("sketch.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    commands = re.findall(r"^nearbench (.*sketch.py.*)$", guide, re.M)
    assert [cli(*shlex.split(command)).returncode for command in commands] == [0, 0]
    recalls = pd.read_csv("results/digits/results.csv").query("index != 'linear'").recall
    assert len(recalls) > 2 and recalls.is_monotonic_increasing
    assert "sketch.py:Sketch" in Path("results/digits/report.html").read_text(encoding="utf-8")


def test_kernels_are_cached_where_the_home_is_read_only_and_again_when_cut_short(tmp_path):
    (tmp_path / "file").touch()  # nothing can be made under a file, even by root
    environment = os.environ | {"NEARBENCH_CACHE": str(tmp_path / "file/cache"), "TMPDIR": str(tmp_path)}
    code = "from nearbench.kernels import heap; heap.merge_and_sort(*heap.empty_heaps(1, 1, 1), 0, 1)"

    def compiles():
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return bool(done.stderr)

    assert compiles() and not compiles()
    for file in tmp_path.rglob("*.nb[ic]"):
        file.write_bytes(file.read_bytes()[:99])
    assert compiles()


def test_a_repeated_call_is_still_checked():
    vectors = np.random.default_rng(0).random((100, 3), np.float32)
    index = nearbench.create("cells")
    index.build(vectors)
    index.search(vectors[:1], 1, probes=1)
    for k, params, message in (
        (True, {"probes": 1}, "k must be"),
        (1, {"probes": 0}, "probes"),
        (1, {"probe": 1}, "probe"),
    ):
        with pytest.raises(ValueError, match=message):
            index.search(vectors[:1], k, **params)
    with pytest.raises(ValueError, match="row 0, column 1 .* NaN"):
        index.search(np.float32([[0, np.nan, 0]]), 1, probes=1)
    assert index.search(np.float32([[0, 3e38, 0]]), 1, probes=1).min() >= 0
    index.search(vectors[:1], 50)
    index.build(vectors[:20])
    with pytest.raises(ValueError, match="more than the 20 rows"):
        index.search(vectors[:1], 50)

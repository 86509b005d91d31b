"""The winner's code is run, and must find what was measured."""

import html
import os
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pytest

import nearbench
from conftest import need

QUICK = {"rounds": 0, "repeat_time": 0.002, "threads": 1}
RANDOM = np.random.default_rng(0)
ROWS = (RANDOM.normal(size=(1700, 24)) * RANDOM.uniform(0.3, 3, (1700, 1))).astype(np.float32)


def recall_of_code(table, metric, rows=ROWS, **options):
    """Returns the code and the names that it made."""
    vectors, queries = rows[:1500], rows[1500:]
    results = nearbench.run(vectors, "out", queries=queries, index=table, metric=metric, **QUICK, **options)
    code = nearbench.best(results, recall=0.001).code
    names = {"vectors": vectors.copy(), "queries": queries.copy()}
    exec(code, names)
    spread = vectors.std(axis=0) if options else 1
    truth = nearbench.exact_neighbors(vectors / spread, queries / spread, 10, metric)[0]
    recall = np.mean([len(set(found) & set(true)) for found, true in zip(names["ids"], truth, strict=True)]) / 10
    assert recall == pytest.approx(results.recall[0], abs=0.04)
    assert html.unescape(Path("out/report.html").read_text(encoding="utf-8")).count(code) == 1
    return code, names


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(
    "table",
    [
        {"name": "faiss", "factory": "IVF32_HNSW8,PQ6x4fs,RFlat", "nprobe": 4, "k_factor": 3, "ef_search": 9},
        {"name": "faiss", "factory": "IDMap,HNSW4", "ef_construction": 10, "ef_search": 30},
        {"name": "hnswlib", "m": 4, "ef_search": 12},
        {"name": "usearch", "m": 4, "dtype": "f16", "ef_search": 12},
        {"name": "annoy", "trees": 8, "search_k": 300},
        {"name": "rabitq", "method": "ivf", "lists": 16, "nprobe": 3},
        {"name": "rabitq", "ef_search": 10},
    ],
    ids=lambda table: table["name"],
)
def test_a_librarys_own_calls_get_the_measured_recall(table, metric):
    assert "nearbench" not in recall_of_code(table, metric)[0]


def test_faiss_is_centred_as_it_was_measured():
    assert "centre" in recall_of_code({"name": "faiss"}, "euclidean", ROWS + np.float32(1e4))[0]


@pytest.mark.parametrize(
    ("table", "rows", "options"),
    [
        ({"name": "cells", "probes": 2}, ROWS, {}),
        ({"name": "hnswlib", "pca": 8, "rerank": 30}, ROWS, {}),
        ({"name": "hnswlib"}, ROWS.astype(float) + 1e9, {}),
        ({"name": "hnswlib"}, ROWS * np.arange(1, 25), {"scaling": "zscore"}),
    ],
)
def test_code_uses_nearbench_where_it_did_part_of_the_work(table, rows, options):
    assert "nearbench.create" in recall_of_code(table, "euclidean", rows, **options)[0]


@pytest.mark.parametrize("settings", [{"m": 4, "ef_search": 12}, {"method": "ivfflat", "lists": 4, "probes": 3}])
def test_pgvectors_sql_gets_the_measured_recall(settings, monkeypatch):
    need(os.environ.get("NEARBENCH_TEST_POSTGRES"), "a PostgreSQL with pgvector")
    schema = f"recipe_{uuid.uuid4().hex}"
    with psycopg.connect(autocommit=True) as server:
        server.execute(f"CREATE SCHEMA {schema}")
        monkeypatch.setenv("PGOPTIONS", f"-c search_path={schema},public")
        try:
            recall_of_code({"name": "pgvector", **settings}, "cosine")[1]["server"].close()
        finally:
            server.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.mark.parametrize(
    ("workload", "call"),
    [
        ({"where": "odd == 1"}, "search_where"),
        ({"updates": "growing"}, "expect_updates"),
        ({"clients": 2, "p99": "10s", "search_time": 0.5}, "client()"),
    ],
)
def test_each_workload_has_code_that_runs(workload, call):
    vectors, queries = ROWS[:1500], ROWS[1500:]
    odd = np.arange(1500) % 2
    attributes = pd.DataFrame({"odd": odd})
    results = nearbench.run(vectors, "out", queries=queries, attributes=attributes, index="linear", **QUICK, **workload)
    code = nearbench.best(results).code
    names = {"vectors": vectors, "queries": queries, "where": odd == 1}
    exec(code, names)
    among = np.flatnonzero(odd | ("where" not in workload))
    assert (names["ids"] == among[nearbench.exact_neighbors(vectors[among], queries, 10)[0]]).all()
    assert call in code and code in html.unescape(Path("out/report.html").read_text(encoding="utf-8"))


def test_tune_gives_both_forms():
    tuned = nearbench.tune(ROWS, 0.8, index="hnswlib", out="out", **QUICK)
    assert f"ef_search={tuned.params['ef_search']})" in tuned.library_code and "nearbench.create" in tuned.code
    assert tuned.library_code in html.unescape(Path("out/report.html").read_text(encoding="utf-8"))

"""`truncate`, `binary` and originals on the disk, and what the report says of them."""

from pathlib import Path

import numpy as np
import pytest

import nearbench
from conftest import cli

QUICK = {"rounds": 0, "repeat_time": 0.005}


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return (random.normal(size=(900, 12)) @ random.normal(size=(12, 130))).astype(np.float32)


def searched(rows, metric="euclidean", name="linear", **params):
    index = nearbench.create(name, **params)
    index.build(rows[:800], metric)
    return index.search(rows[800:], 10)


def recall(ids, rows, metric="euclidean"):
    true = nearbench.exact_neighbors(rows[:800], rows[800:], 10, metric)[0]
    return (ids[:, :, None] == true[:, None, :]).any(axis=2).mean()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
def test_truncate_searches_the_leading_columns(rows, metric):
    expected = nearbench.exact_neighbors(rows[:800, :7], rows[800:, :7], 10, metric)[0]
    assert np.array_equal(searched(rows, metric, truncate=7), expected)


@pytest.mark.parametrize("params", [{}, {"truncate": 70}])
def test_binary_searches_the_signs(rows, params):
    signs = rows[:, : params.get("truncate")] > 0
    expected = nearbench.exact_neighbors(signs[:800], signs[800:], 10, "hamming")[0]
    assert np.array_equal(searched(rows, "cosine", binary=True, **params), expected)


def test_binary_does_not_collapse_on_columns_that_are_far_from_zero(rows):
    assert recall(searched(rows + 50, binary=True), rows) > recall(searched(rows, binary=True), rows) - 0.05 > 0.3


@pytest.mark.parametrize("name", ["linear", "faiss", "usearch", "annoy"])
@pytest.mark.parametrize("params", [{}, {"pca": 12, "truncate": 100}, {"rerank_on_disk": True}])
def test_reranking_every_row_restores_the_truth(rows, name, params):
    assert recall(searched(rows, name=name, binary=True, rerank=800, **params), rows) > 0.98


def test_a_run_scores_against_the_full_truth_and_declines_what_cannot_be(rows, experiment):
    np.save("rows.npy", rows[:800])
    np.save("queries.npy", rows[800:])
    indexes = {"name": "linear", "truncate": [7, 131]}, {"name": "linear", "binary": True}
    indexes += {"name": "cells", "binary": True}, {"name": "linear", "truncate": 7, "pca": 8}
    results = nearbench.run(experiment(*indexes, source="rows.npy", dataset={"queries": "queries.npy"}))
    assert results.status.tolist() == ["ok", "unsupported", "ok", "unsupported", "unsupported"]
    expected = [recall(searched(rows, **params), rows) for params in ({"truncate": 7}, {"binary": True})]
    assert results.recall.dropna().tolist() == pytest.approx(expected) and max(expected) < 0.9


@pytest.mark.processes
def test_memory_and_disk_are_shown_apart(experiment):
    index = {"name": "linear", "binary": True, "rerank": 40, "rerank_on_disk": [False, True]}
    in_memory, on_disk = nearbench.run(experiment(index, source="uniform:20000x256")).itertuples()
    originals = 20_000 * 256 * 4
    assert (in_memory.disk_bytes, on_disk.disk_bytes) == (0, originals) and in_memory.recall == on_disk.recall
    assert on_disk.index_bytes < originals / 5 < originals < in_memory.index_bytes


def test_a_default_report_on_wide_data_says_what_shrinking_costs(rows):
    results = nearbench.run(rows, "out", index=["linear", "faiss"], label=rows[:, 0] > 0, **QUICK)
    assert results.status.eq("ok").all()
    page = nearbench.write_report("out", "report.md").read_text(encoding="utf-8")
    section = page[page.index("What does shrinking cost?") :].partition("\n## ")[0]
    sizes = {"half precision": 260, "8 bits": 130, "4 bits": 65, "1 bit": 17, "PCA, 32 dimensions": 128}
    for form, size in (sizes | {"truncation, 65 dimensions": 260}).items():
        assert f"| {form} | {size} | – |" in section and f"| {form} | {size} | 40 |" in section
    assert "Accuracy" in section


def test_narrow_data_has_no_such_section():
    assert cli("run", "iris", "--index", "linear", "--out", "out").returncode == 0
    assert "shrinking" not in Path("out/report.html").read_text(encoding="utf-8")

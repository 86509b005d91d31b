"""`search_where` on the built-in indexes, against a brute force over the rows that pass."""

import numpy as np
import pytest

import nearbench
from fakes import Brute, Heedless
from oracle import AWKWARD, assert_nearest, awkward

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "inner_product"]


def built(name, vectors, metric="euclidean", **params):
    index = nearbench.create(name, **params)
    index.build(vectors, metric, 2)
    return index


def assert_nearest_among(vectors, queries, metric, passing, ids):
    found = min(len(passing), ids.shape[1])
    assert np.isin(ids[:, :found], passing).all() and (ids[:, found:] == -1).all()
    assert_nearest(vectors[passing], queries, metric, np.searchsorted(passing, ids[:, :found]))


def recall_among(vectors, queries, metric, passing, ids):
    truth = passing[nearbench.exact_neighbors(vectors[passing], queries, ids.shape[1], metric)[0]]
    return (ids[:, :, None] == truth[:, None]).any(axis=2).mean()


@pytest.mark.parametrize("kind", AWKWARD)
def test_the_scan_is_exact_among_the_rows_that_pass(kind):
    vectors, queries = awkward(kind, 900, 21, 30)
    random = np.random.default_rng(0)
    for metric in METRICS:
        index = built("linear", vectors, metric)
        for count in (1, 7, 65, 600):
            passing = np.sort(random.choice(len(vectors), count, replace=False))
            for asked in (queries, queries[:1]):
                assert_nearest_among(vectors, asked, metric, passing, index.search_where(asked, 10, passing))


def test_wide_rows_and_few_queries_on_two_threads():
    vectors, queries = awkward("gaussian", 16_000, 600, 60)
    passing = np.arange(1, 16_000)[np.arange(15_999) % 4 > 0]
    index = built("linear", vectors)
    prepared = index.prepare_filter(passing)
    for asked in (queries, queries[:2]):
        assert_nearest_among(vectors, asked[:3], "euclidean", passing, index.search_where(asked, 20, prepared)[:3])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_cells_gives_full_answers_at_any_share(metric):
    data = nearbench.load_dataset("clustered:20100x32", holdout=100)
    vectors, queries = data.vectors.astype(np.float32), data.queries.astype(np.float32)
    index = built("cells", vectors, metric)
    plain = index.search(queries, 10)
    shuffled = np.random.default_rng(0).permutation(len(vectors))
    farthest = np.argsort(-np.linalg.norm(vectors - queries[0], axis=1))
    for order in (shuffled, farthest):
        for count in (10, 300, 5000, 15_000):
            passing = np.sort(order[:count])
            assert nearbench.counted(index.search_where(queries, min(count, 400), passing, probes=1)).all()
            ids = index.search_where(queries, 10, passing, probes=1 if count < 1000 else 200)
            assert recall_among(vectors, queries, metric, passing, ids) > 0.98
    assert np.array_equal(index.search(queries, 10), plain)


@pytest.mark.parametrize(
    ("factory", "params", "is_native"),
    [
        ("Flat", {}, True),
        ("IDMap,Flat", {}, True),
        ("HNSW16", {"ef_search": 400}, True),
        ("IVF8,Flat", {"nprobe": 8}, True),
        ("PCA16,IVF8,SQ8,RFlat", {"nprobe": 8, "k_factor": 4}, True),
        ("IVF8,PQ8x4fs,RFlat", {"nprobe": 8, "k_factor": 30}, True),
        ("IVF8,RaBitQfs,RFlat", {"nprobe": 8, "k_factor": 30}, True),
        ("PQ16x4,RFlat", {"k_factor": 8, "overfetch": 0}, None),
    ],
)
def test_faiss_heeds_its_selector_and_its_knobs_at_every_level(factory, params, is_native):
    vectors, queries = awkward("gaussian", 1500, 16, 40)
    passing = np.arange(0, 1500, 5)
    index = built("faiss", vectors, factory=factory)
    prepared = index.prepare_filter(passing)
    assert is_native in (None, prepared.is_native)
    index.search_where(queries, 10, prepared)
    assert (
        recall_among(vectors, queries, "euclidean", passing, index.search_where(queries, 10, prepared, **params)) > 0.97
    )


@pytest.mark.parametrize("name", ["linear", "kdtree", "faiss", "hnswlib"])
def test_wrappers_keep_the_filter(name):
    vectors, queries = awkward("gaussian", 300, 8, 9)
    passing = np.arange(3, 300, 7)
    ids = built(name, vectors, pca=3, rerank=300).search_where(queries, 5, passing)
    assert_nearest_among(vectors, queries, "euclidean", passing, ids)


def test_overfetch_asks_for_that_many_times_k_and_discards_the_rest():
    vectors, queries = awkward("gaussian", 500, 4, 20)
    mask = np.random.default_rng(0).random(500) < 0.2
    index = built(Brute, vectors)
    expected = nearbench.padded([ids[mask[ids]][:5] for ids in index.search(queries, 15)], 5)
    assert np.array_equal(index.search_where(queries, 5, mask, overfetch=3), expected) and expected.min() == -1
    assert np.array_equal(built("linear", vectors, overfetch=3).search_where(queries, 5, mask), expected)
    assert (index.search_where(queries, 5, mask)[:, -1] >= 0).mean() >= 0.85


def test_a_wrong_filter_or_a_forbidden_row_is_an_error():
    vectors, queries = awkward("gaussian", 50, 4, 3)
    index = built("linear", vectors)
    assert (index.search_where(queries, 2, []) == -1).all()
    stale = index.prepare_filter([1, 2])
    index.build(vectors)
    wrong = {
        "another index or build": stale,
        "each of the 50 rows": [True],
        "from 0 to 49": [-1],
        "astype": [0, 1] * 25,
    }
    for message, where in wrong.items():
        with pytest.raises(nearbench.InputError, match=message):
            index.search_where(queries, 2, where)
    with pytest.raises(Exception, match="which the filter forbids"):
        built(Heedless, vectors).search_where(queries, 5, [7])

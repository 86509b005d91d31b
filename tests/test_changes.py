"""Inserting and deleting through `create`, against a dictionary of the live rows."""

import pickle

import numpy as np
import pytest

import nearbench
from fakes import Brute
from nearbench.base.metrics import plain_distances
from oracle import awkward


class Churn:
    """Makes the same changes to an index and to a dictionary."""

    def __init__(self, index, vectors, metric):
        self.index, self.metric = index, metric
        self.live = dict(enumerate(vectors))
        self.issued = len(vectors)
        index.build(vectors, metric, 2)

    def insert(self, vectors):
        ids = range(self.issued, self.issued + len(vectors))
        self.index.insert(ids, vectors)
        self.live |= zip(ids, vectors, strict=True)
        self.issued += len(vectors)

    def delete(self, ids):
        self.index.delete(ids)
        for number in ids:
            del self.live[number]

    def recall(self, queries, k=10, where=None, **params):
        ids = np.array([number for number in self.live if where is None or number in where], int)
        if where is None:
            found = self.index.search(queries, k, **params)
        else:
            found = self.index.search_where(queries, k, list(where), **params)
        k = min(k, len(ids))
        assert (found[:, k:] == -1).all() and np.isin(found[:, :k], ids).all()
        assert all(len(set(row)) == k for row in found[:, :k].tolist())
        if not k:
            return 1
        distances = plain_distances(np.array([self.live[number] for number in ids]), queries, self.metric)
        kth = np.sort(distances)[:, k - 1 : k]
        theirs = np.take_along_axis(distances, np.searchsorted(ids, found[:, :k]), axis=1)
        return (theirs <= kth + 1e-6 * np.abs(kth) + 1e-12).mean()


def random_changes(churn, supply, random):
    for size in random.choice([1, 3, 70, 400], 14):
        if random.random() < 0.5:
            churn.insert(supply[random.choice(len(supply), size)])
        else:
            churn.delete(random.permutation(list(churn.live))[:size].tolist())
        yield


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine", "inner_product"])
@pytest.mark.parametrize("seed", range(3))
def test_linear_stays_exact(metric, seed):
    random = np.random.default_rng(seed)
    supply = (random.normal(size=(900, 13)) * random.choice([1, 50], (900, 1))).astype(np.float32)
    churn = Churn(nearbench.create("linear"), np.float32(random.integers(0, 9, (300, 13))), metric)
    for _ in random_changes(churn, supply, random):
        assert churn.recall(supply[:20]) == churn.recall(supply[:1]) == 1
        assert churn.recall(supply[:5], where=range(0, churn.issued, 3)) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("seed", range(3))
def test_cells_finds_all_when_it_reads_every_cell(metric, seed):
    random = np.random.default_rng(seed)
    supply = random.normal(size=(3000, 24)).astype(np.float32)
    churn = Churn(nearbench.create("cells", probes=2000), supply[:900], metric)
    for _ in random_changes(churn, supply, random):
        assert churn.recall(supply[:30]) > 0.99
        assert churn.recall(supply[:5], where=range(0, churn.issued, 2)) > 0.95
        churn.recall(supply[:5], probes=1)  # full answers, of live rows


@pytest.mark.parametrize(
    "later",
    [
        lambda rows: rows * 1000,
        lambda rows: rows / 30,
        lambda rows: rows + 300,
        lambda rows: rows[:, ::-1],
    ],
    ids=["wider", "tighter", "elsewhere", "on other axes"],
)
@pytest.mark.parametrize("whole", [False, True])
def test_cells_follows_rows_of_a_new_kind(later, whole):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(6000, 48)) * 0.8 ** np.arange(48)).astype(np.float32)
    churn = Churn(nearbench.create("cells"), np.rint(20 * rows[:4000] + 128) if whole else rows[:4000], "euclidean")
    new = later(rows[4000:])
    for batch in np.split(new[100:], 4):
        churn.insert(batch)
    fresh = Churn(nearbench.create("cells"), np.array(list(churn.live.values())), "euclidean")
    assert churn.recall(new[:100], probes=16) > fresh.recall(new[:100], probes=16) - 0.03


def test_cells_does_not_round_away_the_detail_of_close_new_rows():
    rows = np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)
    churn = Churn(nearbench.create("cells", probes=5000), rows[:2700], "euclidean")
    churn.insert(rows[2750:] / 1e4)
    assert churn.recall(rows[2700:2750] / 1e4) > 0.98


@pytest.mark.parametrize("name", ["linear", "cells"])
def test_an_index_can_be_emptied_and_filled_again(name):
    vectors, queries = awkward("gaussian", 200, 5, 9)
    churn = Churn(nearbench.create(name), vectors[:100], "euclidean")
    churn.delete(range(97))
    assert churn.recall(queries) == 1
    churn.delete([97, 98, 99])
    assert churn.recall(queries) == 1
    churn.insert(vectors[100:])
    churn.index = pickle.loads(pickle.dumps(churn.index))
    churn.delete([150])
    assert churn.recall(queries) == 1


@pytest.mark.parametrize("name", ["linear", "cells"])
def test_the_callers_rows_are_never_written_to(name):
    vectors = np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32)
    before = vectors.copy()
    churn = Churn(nearbench.create(name), vectors[:400], "euclidean")
    churn.delete([0, 5])
    churn.insert(vectors[:50])
    assert np.array_equal(vectors, before)


def test_wrappers_and_the_shift_follow_the_changes():
    random = np.random.default_rng(0)
    supply = 1e9 + random.normal(size=(1500, 12)) * 0.6 ** np.arange(12)
    churn = Churn(nearbench.create("linear", pca=8, rerank=50), supply[:500], "euclidean")
    for _ in random_changes(churn, supply, random):
        assert churn.recall(supply[:20]) > 0.99


def test_reranking_on_bytes_takes_rows_that_are_not_bytes():
    churn = Churn(nearbench.create("linear", rerank=5), np.arange(40.0).reshape(20, 2), "euclidean")
    churn.insert(np.array([[0.4, 1], [0.3, 1]]))
    assert churn.index.search([[0.32, 1]], 3).tolist() == [[21, 20, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.insert([7], [[1, 2]]), r"must have range\(10, 11\)"),
        (lambda index: index.insert([10], [[1, 2, 3]]), "they have 3 columns"),
        (lambda index: index.insert([10], [[1, np.nan]]), "NaN"),
        (lambda index: index.delete([1, 3]), "the id 3 is not in the index"),
        (lambda index: index.delete([1, -1]), "the id -1 is not in the index"),
        (lambda index: index.delete([1, 2, 2]), "the id 2 is given twice"),
        (lambda index: index.delete([0.5]), "whole numbers"),
    ],
)
def test_a_wrong_change_is_refused_and_changes_nothing(change, message):
    churn = Churn(nearbench.create("linear"), np.arange(20.0).reshape(10, 2), "euclidean")
    churn.delete([3])
    with pytest.raises(ValueError, match=message):
        change(churn.index)
    assert churn.recall(np.zeros((1, 2))) == 1


def test_a_filter_from_before_a_change_is_refused():
    churn = Churn(nearbench.create("linear"), np.arange(20.0).reshape(10, 2), "euclidean")
    prepared = churn.index.prepare_filter([1, 2])
    churn.delete([1])
    with pytest.raises(ValueError, match="before a change"):
        churn.index.search_where([[0, 0]], 1, prepared)


def test_an_index_without_the_members_says_so():
    churn = Churn(nearbench.create(Brute), np.eye(3), "euclidean")
    with pytest.raises(nearbench.Unsupported, match="cannot delete"):
        churn.delete([0])

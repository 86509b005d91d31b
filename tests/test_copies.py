"""Copies of a row stay on one side of a split and of each fold."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import FAKES
from nearbench.data.copies import find_copies
from nearbench.data.split import assign_folds


def repeated(distinct, times, columns=8, seed=0):
    random = np.random.default_rng(seed)
    order = random.permutation(np.repeat(np.arange(distinct), times))
    return random.normal(size=(distinct, columns))[order], random.integers(0, 2, distinct)[order]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", ">f4", "f8", "?"])
def test_copies_are_those_that_numpy_finds(dtype):
    rows = (
        (np.random.default_rng(0).integers(-1, 2, (900, 5)) * np.array([1, -1, 0.0, 1, 1])).astype("i8").astype(dtype)
    )
    for matrix in (rows, np.asfortranarray(rows)):
        theirs = np.unique(matrix, axis=0, return_inverse=True)[1]
        ours = find_copies(matrix).group_of
        assert len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True)))
    assert find_copies(np.array([[0.0, 1], [-0.0, 1]])).count == 1


@pytest.mark.parametrize("seed", range(8))
def test_no_query_has_a_copy_among_the_rows(seed):
    times = np.random.default_rng(seed).choice([1, 1, 2, 7, 150], 60)
    rows, labels = repeated(60, times, seed=seed)
    data = nearbench.load_dataset(rows, label=labels, seed=seed, holdout=25)
    assert nearbench.exact_neighbors(data.vectors, data.queries, 1)[1].min() > 0
    assert 20 <= len(data.queries) <= 25 and f"{len(rows) - 60:,} rows are copies" in data.summary()
    assert sorted([*data.row_ids, *data.query_row_ids]) == list(range(len(rows)))
    assert np.array_equal(rows[data.row_ids], data.vectors) and np.array_equal(rows[data.query_row_ids], data.queries)
    folds = assign_folds(find_copies(rows), labels, 5, seed)
    assert set(folds) == set(range(5)) and pd.Series(folds).groupby(rows[:, 0]).nunique().max() == 1


def test_too_few_distinct_rows_are_split_as_they_come():
    data = nearbench.load_dataset(repeated(4, 50)[0])
    assert len(data.queries) == 60 and "196 rows are copies of others, with too few distinct" in data.summary()
    assert nearbench.run(data, index=f"{FAKES}:Brute", rounds=0, repeat_time=0.002).n_queries[0] == 60


def test_coin_flips_are_not_learnt():
    rows, labels = repeated(100, 4)
    table = nearbench.knn_study(rows, label=labels, k=[1, 3], scaling="none", metric="euclidean")
    assert table.cv_score.between(0.3, 0.7).all() and table.test_score.max() < 0.8


def test_the_recall_that_tune_promises_holds_for_new_vectors():
    rows = repeated(500, 20, 32)[0]
    Path("own.toml").write_text(
        '[[dataset]]\nsource = "rows.npy"\n[[index]]\nname = "faiss"\nfactory = "IVF64,Flat"\nnprobe = [1, 4, 16]\n'
    )
    np.save("rows.npy", rows)
    tuned = nearbench.tune("own.toml", 0.9, rounds=0, repeat_time=0.002, threads=1)
    assert tuned.results.n_queries_total[0] == 150  # each distinct query once
    names = {}
    exec(tuned.code, names)
    new = np.random.default_rng(1).normal(size=(500, 32))
    found = np.linalg.norm(rows[names["index"].search(new, 10)] - new[:, None], axis=2)
    assert (found <= nearbench.exact_neighbors(rows, new, 10)[1][:, -1:] * (1 + 1e-5)).mean() > 0.9


def test_the_code_that_tune_prints_gives_the_files_row_numbers():
    rows = np.random.default_rng(0).random((200, 4))
    np.save("rows.npy", rows)
    names = {}
    exec(nearbench.tune("rows.npy", 0.9, index="kdtree", rounds=0, repeat_time=0.002).code, names)
    assert names["index"].search(rows, 1).ravel().tolist() == list(range(200))
    assert names["ids"][:, 0].tolist() == list(range(100))

"""Faults that other tools have shipped. Those of memory, clocks and threads are in test_calibration.py."""

import numpy as np
import pytest

import nearbench
from conftest import fake


def scored(experiment, base, queries, index, k, metric="euclidean"):
    np.save("base.npy", np.array(base, float))
    np.save("queries.npy", np.array(queries, float))
    path = experiment(index, source="base.npy", dataset={"queries": "queries.npy", "metric": metric}, k=k)
    return nearbench.run(path).iloc[0]


@pytest.mark.parametrize(
    ("base", "answer", "recall"),
    [([[0], [1], [2]], "0 0 0", 1 / 3), ([[1]] * 150, "148 149", 1), ([[9], [1], [0]], "1 -1", 1 / 2)],
    ids=["repeats count once", "ties count", "padding is a miss"],
)
def test_recall(experiment, base, answer, recall):
    row = scored(experiment, base, [[0]], fake("Fixed", answer=answer), len(answer.split()))
    assert row.recall == row.recall_single == pytest.approx(recall)


def test_ties_count_when_the_distance_is_negative(experiment):
    assert scored(experiment, [[2]] * 5, [[1]], {"name": "faiss"}, 2, "inner_product").recall == 1


def test_k_above_the_rows_names_both_numbers():
    index = nearbench.create("faiss")
    index.build(np.eye(3))
    for attempt in (index.search, lambda *a: nearbench.exact_neighbors(np.eye(3), *a)):
        with pytest.raises(ValueError, match="k = 5 .* 3 rows"):
            attempt(np.eye(3), 5)


def test_a_zero_row_is_at_cosine_distance_one():
    ids, distances = nearbench.exact_neighbors([[0, 0], [1, 0], [0, 1]], [[1, 0.1]], 3, "cosine")
    assert ids.tolist() == [[1, 2, 0]] and distances[0, 2] == 1


@pytest.mark.parametrize("name", ["linear", "kdtree", "faiss", "sklearn"])
@pytest.mark.parametrize("count", [1, 130_000])
def test_order_far_from_the_origin(name, count):
    base, queries = np.float32([[100003], [100001], [100000]]), np.full((count, 1), 100000, np.float32)
    index = nearbench.create(name)
    index.build(base)
    assert (index.search(queries, 3) == [2, 1, 0]).all()
    assert (nearbench.exact_neighbors(base, queries, 3)[1] == [0, 1, 3]).all()


def test_timestamps_keep_their_detail_in_float32(experiment):
    base = 1.7e9 + np.random.default_rng(0).permutation(300)[:, None] * 0.5
    assert scored(experiment, base, base[:20] + 0.1, {"name": "kdtree"}, 3).recall == 1


@pytest.mark.parametrize(("start", "filler", "share"), [(0, 1e9, 0.8), (1.7e9, 0, 0.3)])
def test_a_filler_value_does_not_decide_the_shift(start, filler, share):
    values = start + np.arange(1000.0)[:, None]
    base = np.where(np.random.default_rng(0).random((1000, 1)) < share, filler, values)
    index = nearbench.create("linear")
    index.build(base)
    np.testing.assert_array_equal(index.search(values + 0.25, 1), nearbench.exact_neighbors(base, values + 0.25, 1)[0])


def test_scales_and_directions():
    ids, distances = nearbench.exact_neighbors([[1, 0], [0, 1]], [[3, 4]], 1, "cosine")
    assert (ids[0, 0], distances[0, 0]) == (1, pytest.approx(0.2))
    ids, distances = nearbench.exact_neighbors([[1], [2], [3]], [[1]], 1, "inner_product")
    assert (ids[0, 0], distances[0, 0]) == (2, -3)


@pytest.mark.parametrize("params", [{}, {"pca": 4, "rerank": 9}])
@pytest.mark.parametrize("name", ["linear", "faiss", "annoy", "sklearn"])
def test_cosine_on_a_read_only_map(name, params):
    plain = np.random.default_rng(0).random((80, 6), np.float32)
    np.save("base.npy", plain)
    mapped, answers = np.load("base.npy", mmap_mode="r"), []
    for vectors in (plain, mapped):
        index = nearbench.create(name, **params)
        index.build(vectors, "cosine", 1)
        answers.append(index.search(vectors[:9], 3))
    np.testing.assert_array_equal(*answers)
    np.testing.assert_array_equal(plain, mapped)


def test_a_tied_vote_goes_to_the_lowest_label(experiment, tmp_path):
    (tmp_path / "base.csv").write_text("x,label\n1,b\n-2,a\n")
    (tmp_path / "queries.csv").write_text("x,label\n0,a\n")
    indexes = [{"name": name} for name in ("linear", "kdtree", "faiss")]
    results = nearbench.run(experiment(*indexes, source="base.csv", dataset={"queries": "queries.csv"}, k=2))
    assert results.accuracy.tolist() == [1, 1, 1]


def test_a_token_with_spaces(tmp_path):
    (tmp_path / "words.txt").write_text("a 1 2\n. . . 3 4\n7 5 6\n")
    assert nearbench.load_dataset("words.txt", queries=[[0, 0]]).vectors.tolist() == [[1, 2], [3, 4], [5, 6]]

import copy
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nearbench
from nearbench.base.axes import one_blas_thread
from nearbench.kernels import tile
from nearbench.kernels.clustered import directory, lists
from oracle import AWKWARD, awkward, distances_to

METRICS = ["euclidean", "cosine", "inner_product"]
EVERY_CELL = 10**6


def built(vectors, metric="euclidean", threads=2, **params):
    index = nearbench.create("cells", **params)
    index.build(vectors, metric, threads)
    return index


def embeddings(rows, columns, queries, seed=0):
    """Topics, a falling spectrum and uneven lengths, as in real embeddings."""
    rng = np.random.default_rng(seed)
    count = rows + queries
    data = rng.normal(size=(40, columns))[rng.integers(0, 40, count)] + rng.normal(size=(count, columns))
    data = data / np.arange(1, columns + 1) ** 0.7 @ np.linalg.qr(rng.normal(size=(columns, columns))).Q
    data = (data * rng.lognormal(0, 0.1, (count, 1))).astype(np.float32)
    return data[:rows], data[rows:]


def recall(vectors, queries, metric, ids):
    """By distance, so that ties count. Every answer must be full, and free of repeats."""
    k = ids.shape[1]
    found = 0
    for query, answer in zip(queries, ids, strict=True):
        assert answer.min() >= 0 and len(set(answer)) == k
        truth = distances_to(vectors, query, metric)
        kth = np.sort(truth)[k - 1]
        found += (truth[answer] <= kth + 1e-6 * abs(kth) + (1e-12 if metric == "cosine" else 0)).sum()
    return found / ids.size


@pytest.mark.parametrize("metric", METRICS)
def test_scan_of_more_cells_takes_recall_from_low_to_full(metric):
    vectors, queries = embeddings(12_000, 96, 200)
    index = built(vectors, metric)
    recalls = [recall(vectors, queries, metric, index.search(queries, 10, probes=p)) for p in (1, 4, 16, 200)]
    assert recalls == sorted(recalls)
    assert 0.3 < recalls[0] < 0.8 and recalls[2] > 0.93 and recalls[3] >= 0.999


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", AWKWARD)
def test_scan_of_every_cell_finds_the_neighbours_in_awkward_data(kind, metric):
    for seed, (rows, columns, k) in enumerate([(1, 3, 1), (20, 50, 20), (300, 1, 5), (1500, 2, 10), (900, 33, 200)]):
        vectors, queries = awkward(kind, rows, columns, 9, seed=seed)
        ids = built(vectors, metric).search(queries, k, probes=EVERY_CELL)
        assert recall(vectors, queries, metric, ids) >= 0.98


@pytest.mark.parametrize("kind", ["gaussian", "far clusters", "offset", "huge column", "tiny", "huge", "duplicates"])
def test_a_few_cells_are_enough_in_two_columns_at_any_scale(kind):
    vectors, queries = awkward(kind, 20_000, 2, 100)
    assert recall(vectors, queries, "euclidean", built(vectors).search(queries, 10, probes=32)) >= 0.99


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["gaussian", "duplicates", "every magnitude"])
def test_one_cell_still_gives_full_answers_to_any_query(kind, metric):
    vectors, _ = awkward(kind, 3000, 12, 0)
    queries = np.concatenate([awkward(other, 2, 12, 0, seed=5)[0] for other in AWKWARD])
    index = built(vectors, metric)
    for k in (1, 55, 700, 3000):
        ids = index.search(queries, k, probes=1)
        assert ids.min() >= 0 and nearbench.counted(ids).all()


@pytest.mark.parametrize("metric", METRICS)
def test_queries_unlike_the_rows_are_found_with_more_cells(metric):
    vectors, _ = embeddings(5000, 64, 0)
    queries = np.concatenate([embeddings(1, 64, 30, seed=1)[1], 3 + awkward("gaussian", 1, 64, 30)[1]])
    assert recall(vectors, queries, metric, built(vectors, metric).search(queries, 10, probes=1000)) >= 0.99


def test_a_constant_column_and_many_copies_cost_no_recall():
    vectors, queries = embeddings(6000, 48, 100)
    vectors[:, 0] = queries[:, 0] = 1e4
    vectors[::3] = vectors[1]
    queries[:10] = vectors[1]
    assert recall(vectors, queries, "euclidean", built(vectors).search(queries, 10)) >= 0.99


def test_answers_do_not_depend_on_threads_batches_or_copying():
    vectors, queries = embeddings(8000, 70, 300)
    index = built(vectors, threads=1)
    expected = index.search(queries, 10, probes=5)
    for other in (built(vectors, threads=3), copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(other.search(queries, 10, probes=5), expected)
    for size in (1, 2, 7):
        parts = [index.search(queries[first : first + size], 10, probes=5) for first in range(0, 300, size)]
        np.testing.assert_array_equal(np.concatenate(parts), expected)


@pytest.mark.parametrize(("name", "params"), [("cells", {"probes": 3}), ("linear", {})])
def test_threads_may_send_single_queries_at_once(name, params):
    vectors, queries = embeddings(3000, 40, 600)
    index = nearbench.create(name, **params)
    index.build(vectors)
    ks = [3 + number // 50 % 2 for number in range(600)]
    expected = {k: index.search(queries, k) for k in set(ks)}
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda query, k: index.search(query[None], k)[0], queries, ks)
        assert all(np.array_equal(answer, expected[ks[number]][number]) for number, answer in enumerate(answers))


def test_the_index_is_smaller_than_the_rows_and_does_not_keep_them():
    vectors, _ = embeddings(20_000, 256, 0)
    built(vectors[:500], "cosine")
    tracemalloc.start()
    index = built(vectors.copy(), "cosine")
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.5 < kept / vectors.nbytes < 0.7
    assert index.search(vectors[:3], 1).ravel().tolist() == [0, 1, 2]


def test_fewer_dimensions_cost_recall():
    vectors, queries = embeddings(5000, 200, 100)
    chosen, few = (built(vectors, **params).search(queries, 10, probes=8) for params in ({}, {"dimensions": 16}))
    assert recall(vectors, queries, "euclidean", few) < recall(vectors, queries, "euclidean", chosen) - 0.05


@pytest.mark.parametrize("outlier", [1e6, 1e11, 1e12, 1e20, 9.97e36])
def test_one_huge_value_costs_the_other_rows_nothing(outlier):
    vectors, queries = embeddings(8000, 64, 100)
    vectors[0, 3] = outlier
    assert recall(vectors, queries, "euclidean", built(vectors).search(queries, 10)) >= 0.99


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("copies", [3, 10])
def test_near_copies_are_told_apart(copies, metric):
    rng = np.random.default_rng(0)
    data = rng.permutation(np.repeat(embeddings(1000, 64, 0)[0], copies, axis=0))
    data += rng.normal(0, 2e-5, data.shape)
    assert recall(data[100:], data[:100], metric, built(data[100:], metric).search(data[:100], 1)) >= 0.99


@pytest.mark.parametrize("kind", ["uneven lengths", "spikes"])
def test_inner_product_with_rows_far_longer_than_the_rest(kind):
    rng = np.random.default_rng(0)
    vectors, queries = embeddings(12_000, 64, 100)
    if kind == "spikes":
        vectors[rng.random(vectors.shape) < 0.001] = -9999
    else:
        vectors *= rng.lognormal(0, 1, (len(vectors), 1))
    ids = built(vectors, "inner_product").search(queries, 10, probes=512)
    assert recall(vectors, queries, "inner_product", ids) >= 0.99


@pytest.mark.parametrize(("shape", "params"), [((3000, 64), {"dimensions": 10**6}), ((30, 100_000), {})])
def test_a_build_takes_memory_in_proportion_to_the_rows(shape, params):
    vectors, _ = awkward("gaussian", *shape, 0)
    built(vectors[:25], **params)
    tracemalloc.start()
    built(vectors, **params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * vectors.nbytes


def test_builds_that_overlap_leave_blas_as_it_was():
    def limits():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    with threadpool_limits(2):
        before = limits()
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in limits()
        second.__exit__(None, None, None)
        assert limits() == before


def test_other_threads_run_during_a_search():
    vectors, queries = embeddings(40_000, 64, 100)
    index = built(vectors, threads=1)
    index.search(queries, 10, probes=EVERY_CELL)
    is_over = threading.Event()
    ticks = []

    def tick():
        while not is_over.wait(0.0001):
            ticks.append(True)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(100)  # the GIL now changes hands only when it is given up
    with ThreadPoolExecutor() as pool:
        pool.submit(tick)
        for _ in range(20):
            index.search(queries, 10, probes=EVERY_CELL)
        is_over.set()
    sys.setswitchinterval(usual)
    assert len(ticks) > 40


@pytest.mark.parametrize("words", [2, 6, 64])
@pytest.mark.parametrize("value", [-128, 127])
def test_scan_of_the_largest_codes_does_not_overflow(words, value):
    panel = np.full((words, tile.NARROW_PANEL_ROWS), -1, np.int32)  # every nibble is 15
    codes = np.full((tile.TILE_QUERIES, 8 * words), value, np.int8)
    sums = np.zeros((tile.TILE_QUERIES, tile.NARROW_PANEL_ROWS), np.int32)
    products = numba.njit(lambda p, c, v, s: tile.nibble_products(p, c, len(c), v, s, p))
    products(panel, codes, lists.every_word(words), sums)
    assert (sums == 15 * value * 8 * words).all()


@pytest.mark.parametrize(("rise", "expected"), [(0.001, 60), (0.02, 40), (0.05, 23), (1.0, 10)])
def test_a_query_reads_fewer_cells_the_more_its_nearest_stands_out(rise, expected):
    """With these scores, n cells cost n * (1 + rise * (n - 1))³ of the budget."""
    scores = np.zeros(128, np.float32)
    scores[:70] = np.random.default_rng(0).permutation(1 + rise * np.arange(70))
    route = directory.Route(0, fewest_cells=10, most_cells=60, budget=230.0, shortlists=0, scan=0, sums=0)
    to_read = numba.njit(lambda scores, route: directory._cells_to_read(scores, 70, route))
    assert expected - 1 <= to_read(scores, route) <= expected

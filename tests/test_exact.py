import os
import subprocess
import sys
import tracemalloc

import llvmlite.binding
import numpy as np
import pytest

import nearbench
from nearbench.base.metrics import DENSE_METRICS
from nearbench.kernels import exact
from nearbench.kernels.panels import Packing
from oracle import AWKWARD, assert_nearest, awkward, distances_to

# rows, columns, queries, k
SHAPES = [
    (1, 3, 5, 1),
    (70, 1, 9, 70),
    (333, 7, 2, 5),
    (900, 33, 13, 10),
    (9000, 18, 26, 3),
    (2500, 5, 7, 400),
]


@pytest.mark.parametrize("metric", DENSE_METRICS)
@pytest.mark.parametrize("kind", AWKWARD)
def test_scan_gives_the_float64_answer(kind, metric):
    for seed, (rows, columns, count, k) in enumerate(SHAPES):
        for dtype in (np.float32, np.float64):
            vectors, queries = awkward(kind, rows, columns, count, dtype, seed)
            assert_nearest(vectors, queries, metric, *nearbench.exact_neighbors(vectors, queries, k, metric, 2))


@pytest.mark.parametrize("metric", DENSE_METRICS)
@pytest.mark.parametrize("kind", ["gaussian", "pixels", "far clusters", "every magnitude"])
def test_scan_of_queries_unlike_the_rows(kind, metric):
    vectors, _ = awkward(kind, 3000, 12, 0)
    queries = np.concatenate([awkward(other, 3, 12, 0, seed=5)[0] for other in AWKWARD])
    assert_nearest(vectors, queries, metric, *nearbench.exact_neighbors(vectors, queries, 4, metric))


@pytest.mark.parametrize("metric", DENSE_METRICS)
@pytest.mark.parametrize("kind", ["ties", "duplicates", "far clusters"])
@pytest.mark.parametrize("count", [1, 5, 40])
def test_ties_go_to_the_lowest_id_across_blocks_and_threads(kind, metric, count, monkeypatch):
    monkeypatch.setattr(exact, "_BLOCK_BYTES", 30_000)
    monkeypatch.setattr(exact, "_WORTH_A_THREAD", 0)
    vectors, queries = awkward(kind, 2000, 6, count)
    vectors = np.tile(vectors, (3, 1))
    ids, distances = nearbench.exact_neighbors(vectors, queries, 12, metric, 3)
    assert_nearest(vectors, queries, metric, ids, distances)
    # Rounding decides the order of rows that are only nearly tied. Copies of one row tie under any arithmetic.
    copy_of = np.unique(vectors, axis=0, return_inverse=True)[1]
    for answer in ids:
        for original in set(copy_of[answer]):
            copies = answer[copy_of[answer] == original]
            np.testing.assert_array_equal(copies, np.flatnonzero(copy_of == original)[: len(copies)])
    if kind == "duplicates" or (kind == "ties" and metric != "cosine"):
        expected = [np.argsort(distances_to(vectors, query, metric), kind="stable")[:12] for query in queries]
        np.testing.assert_array_equal(ids, expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i8", "u8", "f2", ">f4", "?"])
def test_any_real_array_in_any_layout(dtype):
    data = np.random.default_rng(0).integers(-128, 256, (400, 20)).astype(dtype)
    for vectors in (data, np.asfortranarray(data), data[::-2, ::2]):
        ids, distances = nearbench.exact_neighbors(vectors, vectors[:9], 4)
        assert (ids.dtype, distances.dtype) == (np.int64, np.float64)
        assert_nearest(vectors, vectors[:9], "euclidean", ids, distances)


def test_rows_too_wide_for_8_bit_sums():
    vectors, queries = awkward("pixels", 20, 140_000, 5)
    assert_nearest(vectors, queries, "euclidean", *nearbench.exact_neighbors(vectors, queries, 3))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_scan_on_a_fine_grid_gives_the_float64_answer(kind, metric, monkeypatch):
    monkeypatch.setattr(exact.ExactScan, "_choose_packing", lambda *_: Packing.FINE)
    for seed, (rows, columns, count, k) in enumerate([*SHAPES, (300, 2049, 7, 20)]):
        vectors, queries = awkward(kind, rows, columns, count, seed=seed)
        queries[0] = awkward("every magnitude", 1, columns, 0, seed=seed)[0]
        assert_nearest(vectors, queries, metric, *nearbench.exact_neighbors(vectors, queries, k, metric, 2))


def test_wide_rows_get_more_bits_only_when_many_are_in_doubt():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((4100, 2048), np.float32)
    flat = noise[:, :8] @ noise[:8]

    def chosen(data, k):
        return exact.ExactScan(data[:4000], "euclidean", 1)._choose_packing(data[4000:], k)

    assert [chosen(flat, 10), chosen(noise, 100), chosen(noise, 3000)] == [Packing.CODED, Packing.FINE, Packing.FLOAT]


@pytest.mark.parametrize("metric", DENSE_METRICS)
@pytest.mark.parametrize("kind", AWKWARD)
def test_scan_of_single_queries_keeps_nothing_from_the_last(kind, metric):
    vectors, queries = awkward(kind, 3000, 9, 6)
    scan = exact.ExactScan(vectors, metric, 1)
    for query, k in zip(queries, (4, 4, 4, 700, 700, 1), strict=True):
        assert_nearest(vectors, query[None], metric, *scan.search(query[None], k))


def test_no_queries():
    ids, distances = nearbench.exact_neighbors(np.eye(3), np.empty((0, 3)), 2)
    assert ids.shape == distances.shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.0], [np.nan]], [[0.0]], 1), "vectors: row 1, column 0 .* NaN"),
        (([[0.0]], [[0.0], [0.0], [np.inf]], 1), "queries: row 2"),
        (([[1e200]], [[0.0]], 1), "1e\\+150"),
        (([[0.0]], [[0.0, 1.0]], 1), "2 columns, but the vectors have 1"),
        (([0.0, 1.0], [[0.0]], 1), "2-D"),
        (([[1j]], [[0.0]], 1), "real"),
        (([[0.0]], [[0.0]], 0), "at least 1"),
        (([[0.0]], [[0.0]], 1, "l2"), "euclidean, manhattan"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        nearbench.exact_neighbors(*arguments)


def test_a_mapped_base_is_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(exact, "_BLOCK_BYTES", 1 << 20)
    vectors, queries = awkward("gaussian", 100_000, 64, 50)
    np.save(tmp_path / "base.npy", vectors)
    nearbench.exact_neighbors(vectors[:99], queries)
    tracemalloc.start()
    ids, _ = nearbench.exact_neighbors(np.load(tmp_path / "base.npy", mmap_mode="r"), queries, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes / 8
    assert_nearest(vectors, queries[:3], "euclidean", ids[:3])


@pytest.mark.parametrize(
    ("cpu", "features", "names"),
    [("generic", "", ["test_exact", "test_kdtree", "test_cells"]), ("haswell", "+avx,+avx2,+fma", ["test_cells"])],
)
def test_the_paths_for_older_cpus_pass_the_same_tests(cpu, features, names):
    if features and not llvmlite.binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this CPU has no AVX2")
    portable = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    portable.pop("PYTEST_XDIST_WORKER", None)
    files = [__file__.replace("test_exact", name) for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "--numprocesses=0", *files, "-k", "test_scan or lowest_id"]
    done = subprocess.run(command, env=portable, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("k", [30, 150, 700])
def test_long_rows_shared_by_many_queries(k, monkeypatch):
    monkeypatch.setattr(exact, "_BLOCK_BYTES", 300_000)  # some blocks hold fewer than k rows
    vectors, queries = awkward("gaussian", 1200, 600, 300)
    ids, distances = nearbench.exact_neighbors(vectors, queries, k, threads=1)
    assert_nearest(vectors, queries[::15], "euclidean", ids[::15], distances[::15])

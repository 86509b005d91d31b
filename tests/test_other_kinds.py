"""Bits and sparse rows, against a brute force on dense arrays."""

import struct
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import nearbench
from conftest import cli, fake

QUICK = {"rounds": 0, "repeat_time": 0.005}
SPARSE_METRICS = ["inner_product", "cosine", "jaccard"]


def brute_force(rows, queries, metric):
    rows, queries = rows.astype(float), queries.astype(float)
    if metric == "hamming":
        return queries @ (1 - rows.T) + (1 - queries) @ rows.T
    if metric == "jaccard":
        shared = 1.0 * (queries != 0) @ (rows != 0).T
        return 1 - shared / ((queries != 0).sum(axis=1)[:, None] + (rows != 0).sum(axis=1) - shared).clip(1)
    if metric == "inner_product":
        return -queries @ rows.T
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    return 1 - queries @ rows.T / np.where(lengths, lengths, 1)


def some_bits(random, rows, columns):
    """With empty rows, full rows and copies."""
    bits = random.random((rows, columns)) < random.choice([0, 0.05, 0.5, 0.5, 0.9, 1], (rows, 1))
    return bits[random.integers(0, rows, rows)]


def some_sparse(random, rows, columns, share, signed=True):
    """Small whole numbers, so that many products tie."""
    is_set = random.random((rows, columns)) < share * random.choice([0, 1, 1, 2], (rows, 1))
    return (is_set * random.integers(-2 * signed, 4, (rows, columns)))[random.integers(0, rows, rows)]


@pytest.mark.parametrize("columns", [1, 7, 8, 15, 16, 17, 63, 64, 65, 100, 248, 255, 256, 257, 1000, 1024, 2100])
def test_hamming_search_is_exact(columns):
    random = np.random.default_rng(columns)
    for count, k in ((1, 1), (40, 40), (513, 10), (3000, 700)):
        rows, queries = some_bits(random, count, columns), some_bits(random, 23, columns)
        every = brute_force(rows, queries, "hamming")
        expected = every.argsort(axis=1, kind="stable")[:, :k]
        for form in (np.asarray, lambda bits: np.packbits(bits, axis=1)):
            ids, distances = nearbench.exact_neighbors(form(rows), form(queries), k, "hamming")
            assert np.array_equal(ids, expected)
            assert np.array_equal(distances, np.take_along_axis(every, ids, axis=1))


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize("seed", range(4))
def test_sparse_search_is_exact(metric, seed):
    random = np.random.default_rng(seed)
    for count, columns, share, k in ((1, 3, 0.5, 1), (50, 9, 0.3, 50), (900, 70, 0.2, 10), (18_000, 300, 0.01, 25)):
        rows, queries = (some_sparse(random, size, columns, share, seed % 2) for size in (count, 30))
        every = brute_force(rows, queries, metric)
        ids, distances = nearbench.exact_neighbors(sparse.csr_array(rows), sparse.coo_matrix(queries), k, metric)
        assert distances == pytest.approx(np.sort(every)[:, :k], abs=1e-12)
        assert distances == pytest.approx(np.take_along_axis(every, ids, axis=1), abs=1e-12)
        assert all(len(set(answer)) == k for answer in ids.tolist())
        if metric != "cosine":
            assert np.array_equal(ids, every.argsort(axis=1, kind="stable")[:, :k])


def test_repeats_and_stored_zeros_count_as_scipy_reads_them_and_stay_as_given():
    rows = sparse.csr_array(([1.0, 2, 0, 5], [2, 2, 1, 0], [0, 3, 4]), (2, 3))
    queries = sparse.csr_array([[0, 1, 1.0]])
    assert nearbench.exact_neighbors(rows, queries, 2, "inner_product")[1].tolist() == [[-3, 0]]
    assert nearbench.exact_neighbors(rows, queries, 1, "jaccard")[1].tolist() == [[0.5]]
    assert rows.data.tolist() == [1, 2, 0, 5]


def test_memory_follows_the_values_and_not_the_columns():
    random = np.random.default_rng(0)
    rows = sparse.csr_array((np.ones(3000), random.integers(0, 2**40, 3000), np.arange(0, 3001, 3)), (1000, 2**40))
    nearbench.exact_neighbors(rows, rows[:5], 1, "cosine")
    tracemalloc.start()
    assert nearbench.exact_neighbors(rows, rows[:5], 1, "cosine")[0].ravel().tolist() == [0, 1, 2, 3, 4]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert nearbench.run(rows, index="linear", **QUICK).recall.tolist() == [1]


@pytest.mark.parametrize(
    ("vectors", "queries", "metric", "message"),
    [
        (np.eye(3) / 2, np.eye(3), "hamming", "values other than 0 and 1"),
        (np.eye(9, dtype=bool), np.eye(3, dtype=bool), "hamming", "1 bytes of bits, but a vector has 2"),
        (sparse.eye_array(3), np.eye(3), "euclidean", "sparse rows take the metrics"),
        (sparse.eye_array(3), sparse.eye_array(4), "cosine", "the queries have 4 columns"),
        (sparse.csr_array([[0, 1], [0, np.nan]]), np.eye(2), "cosine", r"row 1, column 1 \(counting from 0\) is NaN"),
        (np.eye(3), sparse.eye_array(3), "cosine", "dense rows are needed"),
    ],
)
def test_wrong_rows_are_refused(vectors, queries, metric, message):
    with pytest.raises(nearbench.InputError, match=message):
        nearbench.exact_neighbors(vectors, queries, 1, metric)


def write_csr(path, rows):
    parts = rows.indptr.astype("<i8"), rows.indices.astype("<i4"), rows.data.astype("<f4")
    Path(path).write_bytes(struct.pack("<3q", *rows.shape, rows.nnz) + b"".join(part.tobytes() for part in parts))


WRITERS = {
    "npz": sparse.save_npz,
    "csr": write_csr,
    "libsvm": lambda path, rows: dump_svmlight_file(rows, np.arange(rows.shape[0]) % 2, path, zero_based=False),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_sparse_files_stay_sparse_and_run(suffix):
    random = np.random.default_rng(0)
    rows, queries = (sparse.csr_array(1.0 * some_sparse(random, size, 60, 0.1)) for size in (200, 30))
    WRITERS[suffix](f"rows.{suffix}", rows)
    WRITERS[suffix](f"queries.{suffix}", queries)
    data = nearbench.load_dataset(f"rows.{suffix}", f"queries.{suffix}")
    assert (data.vectors != rows).nnz == (data.queries != queries).nnz == 0
    results = nearbench.run(f"rows.{suffix}", metric=SPARSE_METRICS, index=["linear", "sklearn", "faiss"], **QUICK)
    is_ok = (results["index"] == "linear") | ((results["index"] == "sklearn") & (results.metric == "cosine"))
    assert (results.status == np.where(is_ok, "ok", "unsupported")).all() and (results.recall[is_ok] == 1).all()


@pytest.mark.parametrize("suffix", ["csr", "libsvm"])
def test_queries_may_use_columns_that_the_rows_do_not(suffix):
    WRITERS[suffix](f"rows.{suffix}", sparse.eye_array(9, format="csr"))
    WRITERS[suffix](f"queries.{suffix}", sparse.csr_array([[0, 3.0, *[0] * 9, 4]]))
    data = nearbench.load_dataset(f"rows.{suffix}", f"queries.{suffix}")
    assert nearbench.exact_neighbors(data.vectors, data.queries, 1, "cosine")[1].item() == pytest.approx(0.4)


def test_a_damaged_sparse_file_is_refused():
    rows = sparse.eye_array(3, format="csr")
    rows.indices[1] = 99
    for suffix in ("npz", "csr"):
        WRITERS[suffix](f"rows.{suffix}", rows)
        with pytest.raises(nearbench.InputError, match="not a valid sparse matrix|column outside"):
            nearbench.load_dataset(f"rows.{suffix}")


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_truth_writes_ann_benchmarks_layout_and_reads_it_back(metric):
    bits = some_bits(np.random.default_rng(0), 130, 21)
    nearbench.write_truth(bits[:100], "out.hdf5", queries=bits[100:], metric=metric, k=5)
    expected = np.sort(brute_force(bits[:100], bits[100:], metric))[:, :5]
    with h5py.File("out.hdf5") as file:
        assert file["distances"][()] == pytest.approx(expected / (21 if metric == "hamming" else 1))
        if metric == "hamming":
            assert file.attrs["point_type"] == "bit" and np.array_equal(file["train"], bits[:100])
        else:
            assert np.array_equal(file["train"], bits[:100].nonzero()[1])
    data = nearbench.load_dataset("out.hdf5")
    assert data.metric == metric and data.vectors.shape == (100, 3 if metric == "hamming" else 21)
    assert nearbench.exact_neighbors(data.vectors, data.queries, 5, metric)[1] == pytest.approx(expected)
    assert "disagree" not in cli("run", "out.hdf5", "--index", "linear", "-k", 5).stderr


def test_every_form_of_the_same_bits_gives_the_same_truth():
    bits = np.random.default_rng(0).random((90, 24)) < 0.5
    packed = np.packbits(bits, axis=1)
    with h5py.File("vibe.hdf5", "w") as file:
        file.attrs.update(distance="hamming", point_type="binary")
        file["train"], file["test"] = packed[:80], packed[80:]
    nearbench.write_truth("vibe.hdf5", "0.hdf5")
    signed = (packed - 128).view(np.int8)
    for number, (rows, options) in enumerate([(packed, {"bits": True}), (signed, {"bits": True}), (1.0 * bits, {})], 1):
        nearbench.write_truth(rows[:80], f"{number}.hdf5", queries=rows[80:], metric="hamming", **options)
    for number in range(4):
        with h5py.File(f"{number}.hdf5") as file:
            assert np.array_equal(file["train"], bits[:80]) and np.array_equal(file["test"], bits[80:])
    with pytest.raises(nearbench.InputError, match="packed bytes, set `bits`"):
        nearbench.run(packed, metric="hamming")
    assert not Path("results").exists()


def test_a_default_run_on_bits_measures_the_libraries_that_take_them():
    bits = np.random.default_rng(0).random((1500, 70)) < 0.5
    results = nearbench.run(bits, metric="hamming", **QUICK)
    assert results.status.eq("ok").all(), results.error.dropna().tolist()
    best = results.groupby("index").recall.max()
    assert set(best.index) == {"linear", "faiss", "usearch", "annoy"} and (best > 0.97).all()


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_the_other_workloads_take_them(metric, experiment):
    np.save("rows.npy", some_bits(np.random.default_rng(0), 300, 40))
    workloads = [{"kind": "filter", "keep": 0.1}, {"kind": "updates"}, {"kind": "load", "p99": "10s"}]
    path = experiment({"name": "linear"}, source="rows.npy", metric=metric, workload=workloads, search_time=0.5)
    results = nearbench.run(path)
    assert results.recall.tolist() == [1, 1, 1], results.error.tolist()


def test_an_adapter_that_names_no_metrics_gets_only_dense_rows(experiment):
    np.save("rows.npy", np.eye(30, dtype=bool))
    results = nearbench.run(experiment(fake("Sleeper"), source="rows.npy", metric=["hamming", "jaccard", "cosine"]))
    assert results.status.tolist() == ["unsupported", "unsupported", "ok"]


def test_knn_classifies_sparse_text_and_its_code_does_the_same():
    random = np.random.default_rng(0)
    topics = np.arange(240) % 3
    counts = sparse.csr_array(random.poisson(0.01 + 0.3 * (np.arange(90) // 30 == topics[:, None])))
    dump_svmlight_file(counts[:200], topics[:200], "texts.libsvm")
    dump_svmlight_file(counts[200:], topics[200:], "new.libsvm")
    done = cli("knn", "texts.libsvm", "--predict", "new.libsvm", "--out", "out")
    assert done.returncode == 0, done.stderr
    predicted = np.loadtxt("out/predictions.csv", skiprows=1)
    assert (predicted == topics[200:]).mean() > 0.95
    scope = {}
    exec(done.stdout[done.stdout.index("import nearbench") :], scope)
    assert np.array_equal(scope["predictions"], predicted)


def test_knn_takes_packed_bits():
    labels = np.arange(200) % 2
    bits = (np.random.default_rng(0).random((200, 64)) < 0.2) ^ (labels[:, None] == 1)
    table = nearbench.knn_study(np.packbits(bits, axis=1), label=labels, bits=True)
    assert set(table.metric) == {"hamming"} and table.cv_score.max() == 1


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_tune_takes_them(metric):
    tuned = nearbench.tune(some_bits(np.random.default_rng(0), 2000, 40), 0.9, metric=metric, index="linear", **QUICK)
    assert tuned.index == "linear"


def test_bits_of_another_width_are_refused_though_they_pack_alike():
    rows, queries = np.eye(37, dtype=bool), np.ones((1, 39), bool)
    index = nearbench.create("linear")
    index.build(rows, "hamming")
    with pytest.raises(ValueError, match="39 bits in a row, but the vectors have 37"):
        index.search(queries, 1)
    with pytest.raises(ValueError, match="39 bits in a row, but the vectors have 37"):
        nearbench.exact_neighbors(rows, queries, 1, "hamming")
    assert index.search(np.packbits(rows[5:6], axis=1), 1) == 5

"""Saving and loading the libraries of the extra `all`, beyond the promise `same_after_loading`."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import nearbench
from nearbench.base.cache import cache_folder
from nearbench.index.columns import Column, Condition
from nearbench.index.where import Where

ROWS = np.random.default_rng(0).laplace(size=(900, 16)).astype(np.float32)
QUERIES = np.random.default_rng(1).laplace(size=(20, 16)).astype(np.float32)
K = 10
# Small graphs and little effort, so that the answers depend on the very graph that was saved.
# The tests use one thread, for on more NGT's answers vary from call to call.
CHANGING = [
    ("svs", {"degree": 8, "window": 10}),
    ("svs", {"dtype": "f16", "degree": 8, "window": 10}),
    ("ngt", {"epsilon": 0.0}),
    ("deglib", {"edges": 8, "ef_search": 10}),
    ("deglib", {"dtype": "i8", "edges": 8, "ef_search": 10}),
    ("qdrant", {"m": 4, "ef_search": 10}),
    ("qdrant", {"quantization": "int8", "m": 4, "ef_search": 10}),
    ("lancedb", {"m": 4}),
    ("lancedb", {"method": "ivf_flat", "lists": 4, "probes": 1}),
    ("chroma", {"m": 4, "ef_search": 10}),
]
OTHERS = [
    ("ngt", {"graph": "onng", "epsilon": 0.0}),
    ("lancedb", {"method": "ivf_sq", "lists": 4, "probes": 1}),
    ("lancedb", {"method": "ivf_rq", "lists": 4, "probes": 1}),
    ("lancedb", {"method": "ivf_pq", "lists": 4, "probes": 1}),
]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def moved(index, folder):
    index.save("saved")
    return Path("saved").rename(folder)


def answers(index, queries=QUERIES):
    return index.search(queries, K).tolist(), index.search_where(queries, K, np.arange(0, 600, 3)).tolist()


@pytest.mark.parametrize(("name", "params"), [*CHANGING, *OTHERS], ids=str)
def test_two_can_load_one_folder_and_save_it_again(name, params):
    scratch = set(cache_folder("scratch").iterdir())
    with nearbench.create(name, **params) as index:
        index.build(ROWS, "cosine", threads=1)
        expected = answers(index)
        before = contents(moved(index, "first"))
    with nearbench.load_index("first", 1) as one, nearbench.load_index("first", 1) as other:
        assert answers(one) == answers(other) == expected
        one.save("second")
    assert contents("first") == before
    shutil.rmtree("first")
    with nearbench.load_index("second", 1) as loaded:
        loaded.save("second")
        assert answers(loaded) == expected
    assert set(cache_folder("scratch").iterdir()) <= scratch


@pytest.mark.parametrize(("name", "params"), CHANGING, ids=str)
def test_changes_are_saved_and_can_go_on_after_loading(name, params):
    with nearbench.create(name, **params) as index:
        index.expect_updates(len(ROWS))
        index.build(ROWS[:600], threads=1)
        index.delete(np.arange(0, 600, 20))
        index.insert(np.arange(600, 800), ROWS[600:800])
        index.delete(np.arange(600, 610))
        before = contents(moved(index, "first"))
        expected = answers(index)
    with nearbench.load_index("first", 1) as index:
        assert answers(index) == expected
        index.insert(np.arange(800, 900), ROWS[800:])
        index.delete(np.arange(700, 750))
        index.save("second")
        expected = answers(index)
    assert contents("first") == before
    with nearbench.load_index("second", 1) as index:
        assert answers(index) == expected
        assert (index.search(ROWS[750:], 50)[:, 0] == np.arange(750, 900)).mean() > 0.9


@pytest.mark.parametrize("name", ["qdrant", "lancedb", "chroma"])
def test_a_database_that_is_given_its_columns_again_filters_on_them(name):
    column = Column.of(np.arange(len(ROWS)) % 30)
    test = column.resolve(Condition("group", "==", 7))
    where = Where(len(ROWS), column.rows_passing(test), (test,))
    with nearbench.create(name) as index:
        index.set_attributes({"group": column})
        index.build(ROWS, threads=1)
        expected = index.search_where(QUERIES, K, where)
        folder = moved(index, "first")
    with nearbench.load_index(folder, 1) as loaded:
        loaded.set_attributes({"group": column})
        assert loaded.prepare_filter(where).is_native
        assert np.array_equal(loaded.search_where(QUERIES, K, where), expected)


def test_nmslib_declines_to_save_dense_rows_that_it_has_loaded():
    with nearbench.create("nmslib") as index:
        index.build(ROWS, threads=1)
        index.save("saved")
    with nearbench.load_index("saved") as loaded, pytest.raises(nearbench.Unsupported, match="copy their folder"):
        loaded.save("saved")


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_nmslib_saves_sparse_rows(metric):
    """It orders tied rows by their addresses in memory, so these have no ties."""
    rows = sparse.csr_array(np.where(ROWS > -0.5, ROWS + 1, 0) * (np.arange(len(ROWS)) != 5)[:, None])  # one is empty
    queries = sparse.csr_array(np.abs(QUERIES))
    with nearbench.create("nmslib", m=4, ef_search=10) as index:
        index.build(rows, metric, threads=1)
        expected = index.search(queries, K)
        folder = moved(index, "first")
    with nearbench.load_index(folder) as loaded:
        loaded.save(folder)
    with nearbench.load_index(folder) as loaded:
        assert np.array_equal(loaded.search(queries, K), expected)


def test_chroma_saves_no_pickle():
    with nearbench.create("chroma") as index:
        index.build(ROWS, threads=1)
        index.save("saved")
    with tarfile.open("saved/index/database.tar") as archive:
        assert not [name for name in archive.getnames() if "pickle" in name]


def reloaded(index, queries):
    expected = answers(index, queries)
    with index:
        folder = moved(index, f"moved{len(list(Path().iterdir()))}")
        assert answers(index, queries) == expected
    assert not list(folder.rglob("*.pkl"))
    (folder / "index/scann_docids.pkl").write_text("to unpickle this would be an error")
    loaded = nearbench.load_index(folder, 1)
    assert answers(loaded, queries) == expected
    return loaded


@pytest.mark.parametrize(("name", "params"), [("scann", {"probes": 4}), ("diskann", {"degree": 16, "complexity": 10})])
def test_in_its_own_environment_it_is_saved_with_and_without_changes(name, params):
    """DiskANN's own `save` damages a dynamic index from which nothing was deleted."""
    queries = ROWS[:20]
    index = nearbench.create(name, **params)
    index.build(ROWS, "cosine", 1)
    reloaded(reloaded(index, queries), queries).close()

    index = nearbench.create(name, **params)
    index.expect_updates(len(ROWS))
    index.build(ROWS[:600], "cosine", 1)
    index = reloaded(index, queries)
    index.insert(np.arange(600, 800), ROWS[600:800])
    index = reloaded(index, queries)
    index.delete(np.arange(0, 600, 20))
    with reloaded(index, queries) as index:
        index.insert(np.arange(800, 900), ROWS[800:])
        assert (index.search(ROWS[600:], 50)[:, 0] == np.arange(600, 900)).mean() > 0.9


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
@pytest.mark.parametrize("name", ["kannolo", "seismic"])
def test_in_its_own_environment_it_saves_sparse_rows(name, metric):
    rows = sparse.csr_array(np.insert(np.maximum(ROWS + 1, 0), 3, 0, axis=1))  # one column is unused
    index = nearbench.create(name)
    index.build(rows, metric, 1)
    reloaded(reloaded(index, rows[:20]), rows[:20]).close()

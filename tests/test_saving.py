"""`save`, `load_index` and `nearbench build`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import nearbench
from conftest import FAKES, cli, words
from nearbench.kernels import layout

STORED = Path(__file__).with_name("stored_index_v1")
ROWS = np.random.default_rng(0).normal(size=(1300, 24)) * 0.85 ** np.arange(24)
INDEXES = [
    ("linear", {}),
    ("linear", {"truncate": 20, "pca": 12, "binary": True, "rerank": 50, "rerank_on_disk": True}),
    ("cells", {"probes": 2}),
    ("kdtree", {"pca": 4, "rerank": 30}),
    ("faiss", {"factory": "IVF16,PQ8x4fs,RFlat", "nprobe": 3, "k_factor": 4}),
    ("faiss", {"factory": "HNSW8", "binary": True}),
    ("hnswlib", {"ef_search": 12}),
    ("usearch", {"dtype": "f16", "ef_search": 12}),
    ("annoy", {"trees": 3}),
    ("rabitq", {"method": "ivf", "lists": 8, "nprobe": 2}),
    ("rabitq", {"method": "hnsw"}),
    ("rabitq", {}),
]


def built(name="linear", rows=ROWS[:1200], scaling="none", **params):
    index = nearbench.create(name, **params)
    index.build(rows, "euclidean", 1, scaling=scaling)
    return index


@pytest.mark.parametrize(("name", "params"), INDEXES)
@pytest.mark.parametrize(("offset", "scaling"), [(1e9, "none"), (0, "zscore")])
def test_a_loaded_index_gives_the_same_answers(name, params, offset, scaling):
    index = built(name, ROWS[:1200] + offset, scaling, **params)
    before = index.search(ROWS[1200:] + offset)
    index.save("saved")
    Path("saved").rename("moved")
    assert np.array_equal(nearbench.load_index("moved").search(ROWS[1200:] + offset), before)
    assert not [path for path in Path("moved").rglob("*.*") if path.read_bytes().startswith(b"\x80\x04\x95")]


@pytest.mark.parametrize("params", [{}, {"pca": 12, "rerank": 30}])
@pytest.mark.parametrize("name", ["linear", "cells", "faiss", "hnswlib", "usearch"])
def test_changes_go_on_after_loading_and_leave_the_folder_as_it_was(name, params):
    index = built(name, ROWS[:1000], **params)
    index.delete(np.flatnonzero(ROWS[:1000, 0] > 0.6))
    index.insert(range(1000, 1100), ROWS[1000:1100])
    index.save("saved")
    loaded = nearbench.load_index("saved", threads=1)
    assert np.array_equal(loaded.search(ROWS[1200:]), index.search(ROWS[1200:]))
    loaded.delete([1000])
    loaded.insert(range(1100, 1200), ROWS[1100:1200])
    finds_itself = loaded.search(ROWS[1001:1200], 1).ravel() == np.arange(1001, 1200)
    assert finds_itself.mean() > 0.97 if name == "hnswlib" else finds_itself.all()
    assert nearbench.load_index("saved", verify=True).search(ROWS[1000:1001], 1).item() == 1000


@pytest.mark.parametrize("metric", ["hamming", "cosine", "inner_product", "jaccard"])
def test_scans_of_bits_and_sparse_rows_are_saved(metric):
    rows = ROWS[:, :21] > 0 if metric == "hamming" else csr_array(np.where(ROWS > 0.3, ROWS, 0))
    index = nearbench.create("linear")
    index.build(rows[:1200], metric)
    index.save("saved")
    assert np.array_equal(nearbench.load_index("saved").search(rows[1200:], 50), index.search(rows[1200:], 50))


def test_a_searchs_own_parameters_are_not_saved_as_the_defaults():
    index = built("faiss", factory="IVF16,Flat")
    usual = index.search(ROWS[1200:])
    assert not np.array_equal(index.search(ROWS[1200:], nprobe=16), usual)
    index.save("saved")
    assert np.array_equal(nearbench.load_index("saved").search(ROWS[1200:]), usual)


@pytest.mark.parametrize("name", ["linear", "cells"])
def test_another_cpus_layout_is_made_again_from_the_rows(name, monkeypatch):
    index = built(name)
    index.delete([5])
    with monkeypatch.context() as patch:
        patch.setattr(layout, "_LAYOUT", "another")
        index.save("saved")
    assert (nearbench.load_index("saved").search(ROWS) == index.search(ROWS)).mean() > 0.99


@pytest.mark.parametrize("name", ["linear", "cells", "kdtree", "faiss"])
def test_format_1_opens(name):
    queries = np.load(STORED / "queries.npy")
    assert np.array_equal(nearbench.load_index(STORED / name).search(queries, 3), np.load(STORED / f"{name}.npy"))


@pytest.mark.parametrize("name", ["cells", "hnswlib"])
def test_damage_to_any_file_is_named(name):
    built(name, rerank=20).save("saved")
    for path in [path for path in Path("saved").rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        for damaged in (whole[:middle], whole[:middle] + bytes([whole[middle] ^ 4]) + whole[middle + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(nearbench.InputError, match=f"saved is damaged: .*{path.name}"):
                nearbench.load_index("saved")
        path.write_bytes(whole)
    shutil.rmtree("saved/index")
    with pytest.raises(nearbench.InputError, match="is missing"):
        nearbench.load_index("saved")


def test_a_newer_format_asks_for_an_upgrade_and_is_not_replaced():
    built().save("saved")
    Path("saved/nearbench-index.json").write_text(json.dumps({"format_version": 2}))
    for action in (nearbench.load_index, built().save):
        with pytest.raises(nearbench.InputError, match="upgrade nearbench"):
            action("saved")


def test_saving_replaces_only_a_saved_index_and_a_failure_leaves_it_whole(monkeypatch):
    built().save("saved")
    index = nearbench.load_index("saved")
    index.delete([0])
    index.save("saved")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(index.adapter, "save", lambda folder: 1 / 0)
        index.save("saved")
    assert [path.name for path in Path().iterdir()] == ["saved"]
    assert nearbench.load_index("saved").search(ROWS[:1], 1).item() != 0
    Path("saved/index/mine.txt").write_text("keep")
    for folder, message in (("saved", "holds index/mine.txt"), ("saved/index", "is not a saved index")):
        with pytest.raises(nearbench.InputError, match=message):
            index.save(folder)


def test_a_secret_is_not_saved_and_must_be_given_again():
    built(f"{FAKES}:Saved", token="hunter2-hunter2").save("saved")
    assert b"hunter2" not in Path("saved/nearbench-index.json").read_bytes()
    with pytest.raises(nearbench.InputError, match="token is a secret"):
        nearbench.load_index("saved")
    assert nearbench.load_index("saved", token="again").search(ROWS[7:8], 1).item() == 7


@pytest.mark.parametrize("rounds", [0, 1])
def test_a_run_measures_saving_for_the_winners_build_and_only_once(experiment, rounds):
    indexes = {"name": "faiss", "factory": "IVF2,Flat", "nprobe": [1, 2]}, {"name": "linear", "truncate": 1}
    path = experiment(*indexes, source="digits", rounds=rounds)
    results = nearbench.run(path, "out")
    costs = results[["save_s", "load_s", "file_bytes"]]
    assert (costs.iloc[0] > 0).all() and costs.iloc[0].equals(costs.iloc[1]) and costs.iloc[2].isna().all()
    assert costs.file_bytes[0] == pytest.approx(nearbench.load_dataset("digits").vectors.size * 4, rel=0.06)
    assert nearbench.run(path, "out")[costs.columns].equals(costs)


def test_a_load_that_fails_stands_beside_the_answer_and_fails_diff(experiment):
    for folder, body in (("old", "pass"), ("new", "def load(self, *_): raise KeyError('the header')")):
        Path("mine.py").write_text(f"import fakes\nclass Mine(fakes.Saved):\n    {body}\n")
        nearbench.run(experiment({"name": "mine.py:Mine"}), folder)
    assert "loading it failed with KeyError: 'the header'" in nearbench.best("new").headline
    assert nearbench.diff("old", "new").set_index("measure").verdict["saving"] == "regression"
    assert "the header" in cli("diff", "old", "new").stdout


@pytest.mark.processes
def test_a_save_that_hangs_is_named(experiment):
    Path("fakes.py").write_text(FAKES.read_text())
    Path("mine.py").write_text(
        "import fakes, time\nclass Mine(fakes.Saved):\n    def save(self, *_): time.sleep(600)\n"
    )
    results = nearbench.run(experiment({"name": "mine.py:Mine"}, timeout=3))
    assert "saving and loading it failed with the timeout of 3 s" in nearbench.best(results).headline


def test_build_makes_tunes_winner_with_the_sources_row_numbers():
    table = pd.DataFrame(ROWS[:400, :3] * [1, 1000, 0.01], columns=list("abc")).assign(size=ROWS[:400, 5] > 0)
    table.astype({"size": int}).to_csv("table.csv", index=False)
    options = {"scaling": "zscore", "where": "size == 1", "rounds": 0, "repeat_time": 0.005}
    nearbench.tune("table.csv", 0.9, index="linear", out="out", **options)
    assert cli("build", "out/best.toml", "--output", "saved").returncode == 0
    rows = table[list("abc")].to_numpy()
    scaled = rows / rows.std(axis=0)
    expected = nearbench.exact_neighbors(scaled, scaled, 3)[0]
    assert np.array_equal(nearbench.load_index("saved").search(rows, 3), expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "build takes one index"),
        (["--index", "cells", "--param", "probes=[1,2]"], "build takes one index"),
        (["--index", "sklearn"], "sklearn cannot be saved"),
    ],
)
def test_build_refuses_before_any_work(flags, message):
    done = cli("build", "iris", "--output", "saved", *flags)
    assert done.returncode == 2 and message in words(done.stderr) and not Path("saved").exists()

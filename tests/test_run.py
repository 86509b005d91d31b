import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import nearbench
from conftest import cli, fake
from nearbench.data.scaling import scaled
from nearbench.running.loading import load_experiment
from nearbench.running.options import Options
from nearbench.running.plan import make_plan
from oracle import distances_to

ROOT = Path(__file__).parent.parent


def test_known_answers_on_mnist(experiment):
    results = nearbench.run(experiment({"name": "linear", "pca": [0, 50]}, source="mnist", k=[3, 10]))
    rows = results.set_index(["params", "k"])
    assert rows.recall['{"pca": 0}'].tolist() == [1, 1]
    assert rows.accuracy['{"pca": 0}'].tolist() == [0.9705, 0.9665]
    assert rows.recall['{"pca": 50}', 10] == pytest.approx(0.742, abs=0.001)
    assert rows.accuracy['{"pca": 50}', 3] == pytest.approx(0.9752, abs=0.0003)
    assert results.n_queries.eq(10_000).all()


def test_the_command_writes_a_row_for_every_point(experiment):
    indexes = (
        {"name": "faiss", "factory": ["IVF4,Flat", "IVF256,Flat"], "nprobe": [1, 4]},
        {"name": "kdtree", "pca": 9},
    )
    done = cli(
        "run",
        experiment(*indexes, {"name": "faiss", "nprobe": 2}, {"name": "annoy"}, metric="euclidean"),
        "-k",
        3,
    )
    results = pd.read_csv("results/matrix/results.csv")
    assert done.returncode == 0 and results.k.eq(3).all()
    assert results.status.tolist() == ["ok", "ok", *["unsupported"] * 4, "ok"]
    assert results.recall[1] == 1 and results.recall[results.status != "ok"].isna().all()
    assert ["256 rows" in results.error[2], "pca = 9" in results.error[4], "nprobe" in results.error[5]] == [True] * 3
    assert json.loads(results.params[0]) == {"factory": "IVF4,Flat", "nprobe": 1}
    assert "\x1b" not in done.stdout and max(map(len, done.stdout.splitlines())) <= 80
    assert "faiss IVF4,Flat nprobe=4" in done.stdout and "left)" in done.stderr


def test_scores_match_a_plain_calculation(experiment):
    row = nearbench.run(experiment(fake("Fixed", answer="0 1 60 -1"), k=4)).iloc[0]
    data = nearbench.load_dataset("iris")
    every = np.array([distances_to(data.vectors, query, "euclidean") for query in data.queries])
    found, true = np.sort(every[:, [0, 1, 60]]), np.sort(every)[:, :4]
    recalls = (found <= true[:, 3:] * (1 + 1e-5)).sum(axis=1) / 4
    assert row.recall == pytest.approx(recalls.mean()) and row.share_recall_under_half == (recalls < 0.5).mean()
    assert row.distance_ratio == pytest.approx((found.sum(axis=1) / true[:, :3].sum(axis=1)).mean())
    assert row.accuracy == row.label_agreement == pytest.approx(1 / 3) and row.recall_p05 == 0


def test_regression_error_stands_beside_recall(experiment):
    row = nearbench.run(experiment(fake("Brute"), source="diabetes", k=5)).iloc[0]
    data = nearbench.load_dataset("diabetes")
    model = KNeighborsRegressor(5).fit(data.vectors, data.labels)
    assert row.r2 == pytest.approx(model.score(data.queries, data.query_labels)) and np.isnan(row.accuracy)


@pytest.mark.processes
def test_one_fresh_process_and_one_build_for_a_sweep(experiment):
    nearbench.run(experiment(fake("Logged", step=[1, 2, 3]), source="digits", k=[1, 5], scaling=["none", "zscore"]))
    builds = [line.split() for line in Path("builds.txt").read_text().splitlines() if line.startswith("1258 ")]
    assert len(builds) == len({pid for _, pid in builds}) == 2


def test_the_same_seed_gives_the_same_answers(experiment):
    path = experiment({"name": "annoy", "trees": 2}, source="digits")
    recalls = [nearbench.run(path, out, seed=seed).recall[0] for out, seed in (("a", 1), ("b", 1), ("c", 2))]
    assert recalls[0] == recalls[1] != recalls[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kk = 3\nDATA", 'unknown key "kk"; the keys are k, threads'),
        ('k = "ten"\nDATA', "k should be a valid integer, not 'ten'"),
        ("k = 106\nDATA", "k = 106 is more than the 105 rows"),
        ("k = []\nDATA", "at least 1 item"),
        ('max_memory = "lots"\nDATA', 'max_memory should be a size such as "4GB"'),
        ('DATA\nmetric = "l2"', r"\[\[dataset\]\] 1: metric should be 'euclidean', "),
        ('DATA\nsorce = "x"', 'unknown key "sorce"'),
        ('[dataset]\nsource = "iris"', r"headed \[\[dataset\]\]"),
        ('[[dataset]]\nsource = "nowhere.npy"', "neither a file nor a dataset's name"),
        ('DATA\n[[index]]\nname = "anoy"', "unknown index 'anoy'; choose from annoy, "),
        ('DATA\n[[index]]\nname = "no.py:Such"', "no.py does not exist"),
        ('DATA\n[[index]]\nname = "annoy"\ntree = 1', 'annoy has no parameter "tree"; it takes trees, '),
        ('DATA\n[[index]]\nname = "faiss"\nnprobe = [1, 2.7]', "nprobe should be a valid integer, not 2.7"),
        ('DATA\n[[index]]\nname = "annoy"\ntrees = 0', "trees should be greater than or equal to 1"),
        ('DATA\n[[index]]\nname = "annoy"\ndatasets = ["mnist"]', 'no dataset "mnist"'),
        (f"k = {list(range(1, 101))}\nthreads = {list(range(1, 102))}\nDATA", "10100 points"),
        ('DATA\nDATA\ntask = "classification"\nholdout = 9', 'two datasets are called "iris"'),
        ("k = \nDATA", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_stops_before_any_work(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text.replace("DATA", '[[dataset]]\nsource = "iris"'))
    with pytest.raises(ValueError, match=message):
        nearbench.run("bad.toml")
    assert not (tmp_path / "results").exists()


def test_a_mistake_is_one_line_and_exit_2(experiment):
    done = cli("run", experiment({"name": "annoy", "tree": 1}))
    assert done.returncode == 2 and not done.stdout and len(done.stderr.splitlines()) == 1
    assert "matrix.toml: [[index]] 1: annoy has no parameter" in done.stderr


def test_a_fault_of_ours_is_not_blamed_on_the_input(monkeypatch):
    monkeypatch.setattr("nearbench.report.run.make_plan", lambda *_, **__: np.zeros(2) + np.zeros(3))
    done = cli("run", "iris")
    assert done.returncode == 1 and "internal error: ValueError" in done.stderr


def test_a_caller_can_silence_the_progress(experiment, capsys):
    with nearbench.progress.silenced():
        nearbench.run(experiment(fake("Brute")))
        nearbench.tune("iris", 0.5, index=fake("Dial")["name"], repeat_time=0.005, rounds=0)
        nearbench.knn_study("iris", k=1, repeats=1)
    assert capsys.readouterr() == ("", "")
    nearbench.run(experiment(fake("Brute")))
    assert "1 points, 0 to measure" in capsys.readouterr().err


def test_the_proposed_matrix_is_written_and_runs_as_it_stands(tmp_path):
    np.save("points.npy", np.random.default_rng(0).random((300, 5)))
    first = nearbench.run("points.npy", repeat_time=0.005, rounds=0)
    assert {"linear", "kdtree", "faiss", "annoy", "sklearn"} <= set(first["index"]) and "pgvector" not in set(
        first["index"]
    )
    written = tmp_path / "results/points/experiment.toml"
    pd.testing.assert_frame_equal(nearbench.run(written, written.parent), first)
    written.write_text(edited := written.read_text() + "# mine now\n")
    nearbench.run("points.npy", repeat_time=0.005, rounds=0)
    assert written.read_text() == edited and written.with_name("experiment-2.toml").exists()


def test_arrays_and_frames_from_a_script_with_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, nearbench, numpy as np, pandas as pd\n"
        "rows, quick = np.random.default_rng(0).random((90, 3)), {'rounds': 0, 'repeat_time': 0.005}\n"
        "frame = pd.DataFrame(rows).assign(kind=np.where(rows[:, 0] > 0.5, 'a', 'b'))\n"
        "print(nearbench.run(frame, 'a', label='kind', index='faiss', k=1, **quick).accuracy.notna().all())\n"
        "print(nearbench.run(rows, 'b', queries=rows[:5], index='annoy', **quick).n_queries[0])\n"
        "print('faiss' in sys.modules)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "5", "False"], done.stderr


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nearbench", "--help"], capture_output=True, text=True
    )
    assert "Commands:" in done.stdout and "numpy" not in done.stderr


@pytest.mark.parametrize("name", [path.name for path in sorted(ROOT.glob("experiments/*.toml"))])
def test_the_shipped_experiments_plan(name):
    Path("data").mkdir()
    vectors = np.random.default_rng(0).random((3000, 384), np.float32)
    np.save("data/sentences.npy", vectors)
    packages = {"embedding": list(vectors), "section": "games", "size_kb": 50, "tags": [["role::program"]] * 3000}
    pd.DataFrame(packages).to_parquet("data/packages.parquet")
    points = make_plan(load_experiment(shutil.copy(ROOT / "experiments" / name, name), Options())).points
    if name in ("load_sentences.toml", "shrinking_sentences.toml"):
        assert len(points) == 19
    else:
        assert len(points) > (0 if "knn" in name else 20)
    assert all("is not installed" in point.refusal.error for point in points if point.refusal)


def test_scaling_is_fitted_on_the_base_and_keeps_constant_columns_finite():
    base, queries = np.array([[0, 0.1], [2, 0.1], [4, 0.1]]), np.array([[8, 1.1]])
    assert scaled(base, queries, "minmax")[1].tolist() == [[2, 1]]
    assert scaled(base, queries, "zscore")[1][0] == pytest.approx([6 / np.std([0, 2, 4]), 1])

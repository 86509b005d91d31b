"""`requires`, with real installs. These tests download packages."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nearbench
from conftest import cli, fake, words
from nearbench.base.cache import cache_folder
from oracle import assert_nearest, awkward

pytestmark = pytest.mark.processes
OLD_FAISS = "faiss-cpu==1.13.0"
# It finds as many neighbours as its library's version says.
ADAPTER = """
import importlib.util
import numpy as np

class Toy:
    metrics = ("euclidean",)
    requires = {requires!r}

    def build(self, vectors, metric, threads):
        import toy
        assert not any(map(importlib.util.find_spec, ["pandas", "scipy", "numba", "faiss"]))
        self.vectors, self.found = vectors, toy.FOUND

    def search(self, queries, k):
        ids = np.square(queries[:, None] - self.vectors).sum(axis=2).argsort(axis=1)[:, :k]
        return np.where(np.arange(k) < self.found, ids, -1)
"""


def toy(version):
    """The requirement of a wheel made here."""
    path = Path(f"toy-{version}-py3-none-any.whl").resolve()
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("toy.py", f"FOUND = {version}")
        wheel.writestr(f"toy-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n")
        wheel.writestr(f"toy-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"toy-{version}.dist-info/RECORD", "toy.py,,\n")
    return f"toy @ {path.as_uri()}"


def toy_index(declared=(), **keys):
    Path("mine.py").write_text(ADAPTER.format(requires=list(declared)))
    return {"name": "mine.py:Toy", **keys}


@pytest.mark.alone  # a point that is timed beside other tests may count as busy, and is then not reused
def test_two_versions_share_a_chart_and_are_installed_once(experiment, capfd):
    matrix = experiment({"name": "faiss"}, {"name": "faiss", "requires": [OLD_FAISS], "rerank": [0, 20]})
    results = nearbench.run(matrix)
    assert results.status.eq("ok").all() and results.recall.eq(1).all()
    assert json.loads(results.params[1]) == {"requires": [OLD_FAISS], "rerank": 0}
    assert ["faiss-cpu 1.13.0;" in versions for versions in results.versions] == [False, True, True]
    assert f'"series":"faiss ({OLD_FAISS})"' in Path("results/matrix/report.html").read_text(encoding="utf-8")
    capfd.readouterr()
    assert nearbench.run(matrix).qps.tolist() == results.qps.tolist()
    nearbench.run(matrix, force=True)
    assert "installing" not in capfd.readouterr().err


def test_a_list_of_lists_is_an_axis_and_replaces_what_the_adapter_declares(experiment):
    results = nearbench.run(experiment(toy_index([toy(3)], requires=[[], [toy(5)], [toy(10)]])))
    assert results.recall.round(2).tolist() == [0.3, 0.5, 1]
    assert [versions.rpartition("toy ")[2].partition(";")[0] for versions in results.versions] == ["3", "5", "10"]


@pytest.mark.alone
def test_the_worker_runs_on_an_old_python_and_numpy_with_little_else(experiment):
    old = ["numpy==1.26.4", "python==3.11"]
    matrix = experiment(toy_index(requires=[toy(10), *old], pca=4), {"name": "faiss", "requires": old, "rerank": 20})
    results = nearbench.run(matrix)
    assert results.recall.tolist() == [1, 1]
    assert all("numpy 1.26.4" in versions and "python 3.11." in versions for versions in results.versions)
    assert nearbench.run(matrix).qps.tolist() == results.qps.tolist()


def test_a_python_that_a_worker_cannot_run_on_is_a_failed_row(experiment):
    (error,) = nearbench.run(experiment(toy_index(requires=[toy(10), "python==3.8"]))).error
    assert error.startswith("could not install") and ">=3.11" in error


def test_a_failed_install_is_a_row_with_its_cause(experiment):
    impossible = "faiss-cpu==0.0.0.1"
    matrix = experiment({"name": "faiss", "requires": [impossible]}, toy_index([impossible]), fake("Brute"))
    results = nearbench.run(matrix)
    assert results.status.tolist() == ["failed", "failed", "ok"]
    for error in results.error[:2]:
        assert error.startswith(f"could not install {impossible}") and "no version of faiss-cpu" in error


def test_an_environment_that_is_gone_or_half_made_is_made_again(experiment):
    matrix = experiment(toy_index(requires=[toy(10)]))
    nearbench.run(matrix)
    for ready in cache_folder("environments").glob("*/ready"):
        ready.unlink()
        shutil.rmtree(ready.parent / "lib")
    assert nearbench.run(matrix).recall.tolist() == [1]


def test_diff_pairs_two_versions_and_names_them(experiment):
    for version in (10, 5):
        nearbench.run(experiment(toy_index(requires=[toy(version)])), f"with{version}")
    done = cli("diff", "with10", "with5")
    assert done.returncode == 1 and "toy 10 -> 5" in words(done.stdout) and "0 points gone" in words(done.stdout)


def test_create_and_check_work_where_this_python_lacks_the_packages():
    name = toy_index([toy(9999)])["name"]
    nearbench.check(name, "shape")
    vectors, queries = awkward("gaussian", 100, 4, 7)
    with nearbench.create(name) as index:
        with pytest.raises(nearbench.Unsupported, match="does not take cosine"):
            index.build(vectors, "cosine")
        index.build(vectors)
        with pytest.raises(nearbench.InputError, match="k = 101"):
            index.search(queries, 101)
        ids = index.search(queries, 5)
    assert ids.dtype == np.int64 and np.isfinite(index.search_s)
    assert_nearest(vectors, queries, "euclidean", ids)


def test_an_index_in_its_own_environment_is_saved_and_loaded():
    flags = "--index", "faiss", "--param", "factory=IVF4,Flat", "--param", f"requires={OLD_FAISS}"
    assert cli("build", "iris", *flags, "--output", "saved").returncode == 0
    vectors = nearbench.load_dataset("iris", holdout=0).vectors
    with nearbench.load_index("saved", requires=[OLD_FAISS]) as index:
        assert_nearest(vectors, vectors[:9], "euclidean", index.search(vectors[:9], 5, nprobe=4))
        assert np.isfinite(index.search_s) and index.search_where(vectors[:1], 1, [149], nprobe=4).tolist() == [[149]]
        Path("mine").mkdir()
        Path("mine/notes.txt").touch()
        with pytest.raises(nearbench.InputError, match="is not a saved index"):
            index.save("mine")


def test_an_index_in_its_own_environment_refuses_bits_of_another_width():
    with nearbench.create("faiss", factory="BFlat", requires=[OLD_FAISS]) as index:
        index.build(np.eye(15, dtype=bool), "hamming")
        with pytest.raises(nearbench.InputError, match="14 bits in a row, but the vectors have 15"):
            index.search(np.eye(14, dtype=bool), 1)


def test_tune_keeps_the_winners_packages(experiment):
    tuned = nearbench.tune(experiment(toy_index(requires=[[toy(2)], [toy(10)]]), source="digits"), 0.9)
    assert tuned.params == {"requires": [toy(10)]}
    assert nearbench.run("results/matrix/best.toml", "again").recall.tolist() == [1]

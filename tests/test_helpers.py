"""The chores that adapters share."""

import inspect
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import nearbench
from conftest import wait_until


def test_a_library_that_refuses_short_answers_gives_all_that_it_can():
    def search(queries, k):
        if k > queries.min():
            raise LookupError
        return np.tile(np.arange(k, dtype=np.uint64), (len(queries), 1))

    ids = nearbench.as_many_as_found(search, np.array([[0], [3], [9]]), 4, LookupError)
    assert ids.tolist() == [[-1, -1, -1, -1], [0, 1, 2, -1], [0, 1, 2, 3]]


def test_a_pools_variables_are_put_back(monkeypatch):
    monkeypatch.setenv("WAS_SET", "7")
    with nearbench.pool_size(2, "WAS_SET", "WAS_NOT"):
        assert os.environ["WAS_SET"] == os.environ["WAS_NOT"] == "2"
    assert os.environ["WAS_SET"] == "7" and "WAS_NOT" not in os.environ


@pytest.mark.parametrize("rows", [1, 20, 105, 60_000, 10**9])
def test_ladders_rise_and_fit_the_rows(rows):
    lists = nearbench.list_count(rows, 4)
    for ladder, most in ((nearbench.probe_ladder(lists), lists), (nearbench.effort_ladder(rows, 1), rows)):
        assert ladder == sorted(set(ladder)) and 1 <= ladder[0] <= ladder[-1] <= most <= rows


def test_a_scratch_folder_goes_when_it_is_closed_or_dropped():
    with nearbench.ScratchFolder() as folder:
        with Path(folder.path, "holes").open("wb") as file:
            file.write(os.urandom(100_000))
            file.truncate(10**9)
        assert folder.disk_bytes() < 10**6
    assert not Path(folder.path).exists()
    dropped = nearbench.ScratchFolder().path
    wait_until(lambda: not Path(dropped).exists())


def test_a_scratch_folder_goes_when_the_whole_process_tree_is_killed():
    code = "import nearbench; folder = nearbench.ScratchFolder(); print(folder.path, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, process_group=0, **pipes) as owner:
        folder = Path(owner.stdout.readline().strip())
        (folder / "rows").write_text("private")
        for child in psutil.Process(owner.pid).children(recursive=True):
            child.kill()
        os.killpg(owner.pid, signal.SIGKILL)
    wait_until(lambda: not folder.exists())


def test_an_adapter_may_be_annotated_with_names_that_only_a_type_checker_imports():
    class Annotated:
        def __init__(self, graph: Unimported = None, degree=4):  # noqa: F821
            self.degree = degree

        def build(self, vectors, metric, threads):
            pass

        def search(self, queries: Unimported, k):  # noqa: F821
            return np.zeros((len(queries), k), int)

        def search_where(self, queries, k, where: Unimported):  # noqa: F821
            return self.search(queries, k)

    assert nearbench.create(Annotated, degree=8).adapter.degree == 8


def test_every_public_function_has_a_signature_that_an_editor_can_read():
    functions = [getattr(nearbench, name) for name in nearbench.__all__]
    assert all(inspect.signature(function) is not None for function in filter(inspect.isfunction, functions))

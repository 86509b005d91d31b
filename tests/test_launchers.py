"""Workers are forked from a process that has imported the harness, and must be as good as new."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import nearbench
from conftest import is_gone, wait_until
from nearbench.running.catalog import Edition, describe_one
from nearbench.running.checks import run_checks
from nearbench.running.launchers import sharing_launchers
from nearbench.running.process import Patience, Worker, WorkerError
from nearbench.worker.describe import Description

pytestmark = pytest.mark.processes

WITNESS = """
import os, signal
import numpy as np
import psutil

class Witness:
    def __init__(self, how: str = ""):
        self.how = how

    def build(self, vectors, metric, threads):
        if len(vectors) > 300:
            launcher = psutil.Process().parent().ppid()
            with open("seen.txt", "a") as seen:
                print(os.getpid(), launcher, hasattr(np, "touched"), os.environ.get("MARK"), file=seen)
            np.touched = True
            if self.how == "ends its group":
                os.killpg(0, signal.SIGKILL)

    def search(self, queries, k):
        return np.tile(np.arange(k), (len(queries), 1))
"""


@pytest.fixture
def witness(experiment):
    Path("witness.py").write_text(WITNESS)

    def run(*ways):
        results = nearbench.run(experiment({"name": "witness.py:Witness", "how": ways}, source="digits"), force=True)
        seen = [line.split() for line in Path("seen.txt").read_text().splitlines()]
        Path("seen.txt").unlink()
        return results, *zip(*seen, strict=True)

    return run


def test_the_workers_of_a_run_share_a_launcher_and_nothing_else(witness):
    results, workers, launchers, touched, _ = witness("a", "ends its group", "b")
    assert results.status.tolist() == ["ok", "failed", "ok"] and "SIGKILL" in results.error[1]
    assert len(set(workers)) == 3 and len(set(launchers)) == 1 and set(touched) == {"False"}
    assert not psutil.pid_exists(int(launchers[0]))


def test_a_worker_sees_the_variables_of_its_own_moment(witness, monkeypatch):
    with sharing_launchers():
        for mark in ("one", "two"):
            monkeypatch.setenv("MARK", mark)
            assert witness("a")[-1] == (mark,)


def test_a_launcher_that_died_is_replaced(witness):
    with sharing_launchers():
        first = int(witness("a")[2][0])
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: is_gone(first))
        results, _, launchers, *_ = witness("a")
    assert results.status.tolist() == ["ok"] and launchers != (str(first),)


def test_a_python_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "nonsense")
    with pytest.raises(WorkerError, match="(?s)could not start.*PYTHONHASHSEED"):
        Worker()


def test_a_harness_that_cannot_be_imported_says_why(tmp_path, monkeypatch):
    Path("numpy.py").write_text("raise ImportError('built for another Python')")
    monkeypatch.syspath_prepend(tmp_path)
    description = describe_one(Edition("linear"), [])
    # It is in the error if the worker died before its first request.
    assert "built for another Python" in description.log + description.trouble.error


def describes_annoy():
    with Worker() as worker:
        return "trees" in worker.call("describe", ("annoy", [], []), Description, Patience(60, "")).build


def test_a_default_timeout_of_sockets_does_not_end_a_launcher():
    socket.setdefaulttimeout(5)
    try:
        with sharing_launchers():
            assert all(describes_annoy() for _ in range(4))
    finally:
        socket.setdefaulttimeout(None)


def test_a_launcher_may_print_any_amount(monkeypatch):
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    assert describes_annoy()


def test_one_thread_may_stop_a_worker_for_which_another_waits():
    def wait_for(worker):
        with suppress(WorkerError, OSError):
            worker.call("describe", ("slow.py:Slow", [], []), Description, Patience(60, ""))

    Path("slow.py").write_text("import time\nopen('importing', 'w').close()\ntime.sleep(600)")
    with sharing_launchers(), ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            worker = Worker()
            waiting = pool.submit(wait_for, worker)
            wait_until(Path("importing").exists)
            Path("importing").unlink()
            pool.submit(worker.stop).result(30)
            waiting.result(30)


@pytest.mark.alone
def test_the_restart_of_blas_in_a_forked_worker_is_not_blamed_on_an_index():
    assert [checked.failure for checked in run_checks("kdtree", {}, ["threads"])] == [None]

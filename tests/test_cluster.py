"""A real scheduler and real worker processes, on loopback."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import nearbench
from conftest import COMMAND, cli, fake, is_gone, searches, wait_until
from nearbench.base.cache import cache_folder
from nearbench.results.outcome import Outcome
from nearbench.results.store import Store

pytestmark = pytest.mark.processes

DASK = [sys.executable, "-m", "dask"]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    address, quiet = free_address(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [subprocess.Popen([*DASK, "scheduler", "--host", address, *local], **quiet)]

    def add_worker(*flags):
        command = [
            *DASK,
            "worker",
            address,
            "--host",
            "127.0.0.1",
            "--no-nanny",
            "--nthreads",
            "2",
            *local,
            *flags,
        ]
        processes.append(subprocess.Popen(command, **quiet))
        return processes[-1]

    def listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2])))

    wait_until(listening)
    yield address, add_worker
    for process in processes:
        process.kill()
        process.wait()


def test_a_lost_worker_and_a_lost_client_change_nothing(cluster, experiment):
    address, add_worker = cluster
    workers = [add_worker(), add_worker()]
    path = experiment(
        {"name": "annoy", "trees": [1, 3]}, fake("Logged", step=[1, 2]), {"name": "faiss"}, source="digits"
    )
    Path("hold-2").touch()
    command = [*COMMAND, "run", path, "--scheduler", address, "--out", "remote"]
    client = subprocess.Popen(command)
    wait_until(lambda: "2" in searches())
    measuring = {
        worker: [c for c in psutil.Process(worker.pid).children(recursive=True) if "nearbench" in str(c.cmdline())]
        for worker in workers
    }
    (busy,) = [worker for worker in workers if measuring[worker]]
    busy.kill()
    wait_until(lambda: searches().count("2") == 2)
    launcher, guard, searching = measuring[busy]
    assert is_gone(searching.pid)
    wait_until(lambda: is_gone(launcher.pid) and is_gone(guard.pid))
    client.kill()
    client.wait()
    Path("hold-2").unlink()

    def disturbed():
        """By the other tests. Such points are rightly measured again."""
        stored = Store(Path("remote"))
        return sum(stored.load(Outcome, name).is_busy for name in stored.newest_outcomes().values())

    for missing in (3, 0):
        expected = f"5 points, {missing + disturbed()} to measure"
        resumed = cli(*command[3:])
        assert resumed.returncode == 0 and expected in resumed.stderr
    columns = ["index", "params", "machine", "status", "recall", "accuracy"]
    pd.testing.assert_frame_equal(nearbench.load_results("remote")[columns], nearbench.run(path, "local")[columns])


def test_contenders_are_timed_again_on_their_own_machine(cluster, experiment, monkeypatch):
    address, add_worker = cluster
    add_worker()
    monkeypatch.setattr("nearbench.running.cluster.ClusterExecutor.becomes_quiet", lambda *_: True)
    assert nearbench.run(experiment(fake("Logged"), rounds=1), scheduler=address).n_rounds[0] == 1


def test_ctrl_c_ends_the_remote_job_and_takes_its_data_away(cluster, experiment):
    address, add_worker = cluster
    add_worker()
    Path("hold-1").touch()
    client = subprocess.Popen([*COMMAND, "run", experiment(fake("Logged", step=1)), "--scheduler", address])
    wait_until(searches)
    shipped = cache_folder("cluster")
    assert [file for file in shipped.glob("*/*") if file.suffix != ".py"]
    client.send_signal(signal.SIGINT)
    client.wait()
    wait_until(lambda: is_gone(int(Path("builds.txt").read_text().split()[1])))
    assert not [file for file in shipped.glob("*/*") if file.suffix != ".py"]


def test_a_worker_with_another_version_is_refused(cluster):
    address, add_worker = cluster
    Path("older.py").write_text("import nearbench\nnearbench.__version__ = '0.0.1'\n")
    add_worker("--preload", "older.py")
    with pytest.raises(ValueError, match="has nearbench version 0.0.1"):
        nearbench.run("iris", scheduler=address)


def test_a_scheduler_that_cannot_be_reached(monkeypatch):
    monkeypatch.setattr("nearbench.running.cluster._CONNECT_S", 0.2)
    done = cli("run", "iris", "--scheduler", free_address())
    assert done.returncode == 2 and "cannot reach a Dask scheduler" in done.stderr and "Traceback" not in done.stderr


def test_filters_updates_and_load_give_the_same_answers_as_here(cluster, experiment):
    address, add_worker = cluster
    add_worker()
    workloads = [
        {"kind": "filter", "where": "label == query.label"},
        {"kind": "updates", "runbook": "sliding_window"},
        {"kind": "load", "clients": 2, "p99": "10s"},
    ]
    index = {"name": "faiss", "factory": "IVF8,Flat", "nprobe": 1}
    path = experiment(index, source="digits", dataset={"holdout": 40}, workload=workloads, search_time=1, threads=1)
    remote, local = nearbench.run(path, "remote", scheduler=address), nearbench.run(path, "local")
    assert remote.status.eq("ok").all() and remote.capacity_qps[2] > 0 and remote.insert_per_s[1] > 0
    assert remote.recall[:2].tolist() == local.recall[:2].tolist() and remote.recall.between(0.5, 0.999).all()

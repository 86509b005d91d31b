import contextlib
import fcntl
import gc
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
import tomli_w

FAKES = Path(__file__).with_name("fakes.py")
COMMAND = [sys.executable, "-m", "nearbench"]


def pytest_configure(config):
    # Each test process has a cache of its own, and with it its own machine lock. They share compiled kernels.
    shared = config.rootpath / ".pytest_cache" / "kernels"
    own = Path(tempfile.mkdtemp(prefix="nearbench-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(own, ignore_errors=True))
    shared.mkdir(parents=True, exist_ok=True)
    (own / "kernels").symlink_to(shared)
    os.environ["NEARBENCH_CACHE"] = str(own)
    os.environ["OMP_WAIT_POLICY"] = "passive"  # tests run side by side, and spinning threads would starve the others
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every worker compiles every module again
    os.environ.pop("NEARBENCH_TRACEBACK", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job inherits it ignored


def pytest_collection_finish():
    gc.freeze()  # the memory meter collects garbage, which is slow among so many imported objects


def fake(name, **params):
    return {"name": f"{FAKES}:{name}", **params}


def cli(*arguments):
    """The command, inside this process."""
    from nearbench.cli.main import main

    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["nearbench", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return subprocess.CompletedProcess(arguments, ended.value.code, stdout.getvalue(), stderr.getvalue())


def real_cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options)


def words(text):
    """Without the terminal's line breaks."""
    return " ".join(text.split())


def need(available, what):
    """A user's machine may lack a browser or a server. CI may not."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def searches():
    """The settings that the fake `Logged` has been asked for."""
    return Path("searches.txt").read_text().split() if Path("searches.txt").exists() else []


def write_experiment(folder, *indexes, source="iris", dataset=(), **top):
    path = folder / "matrix.toml"
    tables = {"dataset": [{"source": str(source), **dict(dataset)}], "index": list(indexes)}
    path.write_text(tomli_w.dumps({"repeat_time": 0.005, "rounds": 0, **top, **tables}), encoding="utf-8")
    return path


@pytest.fixture
def experiment(tmp_path):
    return lambda *indexes, **top: write_experiment(tmp_path, *indexes, **top)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading an adapter's file adds its folder


@pytest.fixture(autouse=True)
def turn(request, tmp_path_factory):
    """A test marked `alone` waits for the others to end, and they wait at the gate until it has."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with (shared / "gate.lock").open("w") as gate, (shared / "room.lock").open("w") as room:
        fcntl.flock(gate, fcntl.LOCK_EX)
        fcntl.flock(room, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(gate, fcntl.LOCK_UN)
        yield


@pytest.fixture(autouse=True)
def workers(request):
    from inline import inline_workers

    with (
        contextlib.nullcontext() if request.node.get_closest_marker("processes") else inline_workers(),
        mock.patch("nearbench.running.executor.becomes_quiet", lambda: True),  # other tests run beside this one
    ):
        yield


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    need(program, "Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])

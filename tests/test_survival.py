"""Bad adapters, killed runs, full disks and shared folders."""

import errno
import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import nearbench
from conftest import COMMAND, FAKES, cli, fake

STORED = Path(__file__).with_name("stored_v1")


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
    return Path("searches.txt").read_text().split() if Path("searches.txt").exists() else []


def test_a_bad_build_becomes_a_row(experiment):
    ways = ["raise", "segfault", "exit", "orphan", "eat", "flood", ""]
    path = experiment(fake("BadBuild", how=ways), timeout=2, max_memory="400MB")
    assert cli("run", path, "--out", "out").returncode == 1
    results = pd.read_csv("out/results.csv")
    assert results.status.tolist() == ["failed", "failed", "failed", "timeout", "out_of_memory", "ok", "ok"]
    for error, cause in zip(results.error, ["lost my keys", "SIGSEGV", "code 3", "2 s", "400 MB"], strict=False):
        assert cause in error
    logs = [Path("out", log).read_text() for log in results.log[:6]]
    assert "Traceback" in logs[0] and "misbehave" in logs[1] and len(logs[5]) < 100_000
    wait_until(lambda: is_gone(int(Path("orphan.pid").read_text())))


def test_a_bad_search_spares_the_rest_of_its_sweep(experiment):
    ways = ["", "segfault", "shape", "range", "float", "none", "hang", "raise", "fine"]
    results = nearbench.run(experiment(fake("BadSearch", how=ways), timeout=1.5))
    assert results.status.tolist() == ["ok", *["failed"] * 5, "timeout", "failed", "ok"]
    assert not [
        child for child in psutil.Process().children(recursive=True) if "nearbench" in " ".join(child.cmdline())
    ]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_does_only_the_rest(experiment, blow):
    path = experiment(fake("Logged", step=[1, 2, 3, 4]))
    Path("hold-3").touch()
    run = subprocess.Popen([*COMMAND, "run", path], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: "3" in searches())
    family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    run.send_signal(blow)
    assert "Traceback" not in run.communicate()[1] and run.returncode
    wait_until(lambda: all(map(is_gone, family)))
    Path("hold-3").unlink()
    Path("searches.txt").unlink()
    assert nearbench.run(path).recall.tolist() == [1, 1, 1, 1] and set(searches()) == {"3", "4"}


def test_a_full_disk_at_any_write_loses_nothing(experiment, monkeypatch):
    path, write = experiment(fake("Logged", step=[1, 2])), Path.write_bytes
    for doomed in range(99):
        writes = []

        def half_write(file, content, doomed=doomed, writes=writes):
            if "out" in file.parts:
                writes.append(file)
                if len(writes) > doomed:
                    write(file, content[: len(content) // 2])
                    raise OSError(errno.ENOSPC, "No space left on device")
            return write(file, content)

        monkeypatch.setattr(Path, "write_bytes", half_write)
        try:
            results = nearbench.run(path, "out")
            break
        except OSError:
            assert not list(Path("out").rglob("*partial"))
    assert doomed > 3 and results.recall.tolist() == [1, 1] and searches().count("1") <= 6


def test_only_what_changed_is_measured_again(tmp_path, experiment, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "tinylib-1.dist-info").mkdir(parents=True)
    (site / "tinylib.py").touch()
    (site / "tinylib-1.dist-info/top_level.txt").write_text("tinylib")
    (metadata := site / "tinylib-1.dist-info/METADATA").write_text("Name: tinylib\nVersion: 1\n")
    monkeypatch.setenv("PYTHONPATH", f"{site}:{Path(__file__).parent}")
    (helper := tmp_path / "helper.py").write_text("A = 1\n")
    (adapter := tmp_path / "mine.py").write_text("import helper, tinylib\nfrom fakes import Logged\n")
    np.save("points.npy", np.eye(20))

    def measured(*steps, flags=()):
        Path("searches.txt").unlink(missing_ok=True)
        done = cli("run", experiment({"name": "mine.py:Logged", "step": list(steps)}, source="points.npy"), *flags)
        assert done.returncode == 0 and len(pd.read_csv("results/matrix/results.csv")) == len(steps), done.stderr
        return set(searches())

    assert measured(1, 2) == {"1", "2"}
    assert measured(2, 3) == {"3"}
    assert measured(1, flags=["--force"]) == {"1"}
    for change in (
        lambda: np.save("points.npy", 2 * np.eye(20)),
        lambda: adapter.write_text(adapter.read_text() + "# edited\n"),
        lambda: helper.write_text("A = 22\n"),
        lambda: metadata.write_text("Name: tinylib\nVersion: 2\n"),
        lambda: [point.write_bytes(b"damaged") for point in tmp_path.rglob("points/*.npz")],
    ):
        change()
        assert measured(1) == {"1"}


def test_a_namesake_module_is_another_adapter(tmp_path, monkeypatch):
    for folder, step in (("near", 1), ("far", -1)):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        Path("mine.py").write_text(FAKES.read_text().replace('"stable")[:k]', f'"stable")[::{step}][:k]'))
        assert nearbench.run("iris", tmp_path / "out", index="mine:Brute").recall[0] == (step == 1)


def test_two_runs_on_one_folder(experiment):
    path = experiment(fake("Logged", step=[1, 2]), source="digits")
    runs = [subprocess.Popen([*COMMAND, "run", path], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0] and Path("builds.txt").read_text().count("1258 ") == 1
    assert nearbench.load_results("results/matrix").recall.tolist() == [1, 1]


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} is not as nearbench wrote it"):
        nearbench.run("iris", tmp_path, force=True)
    assert (tmp_path / name).read_text() == "mine"


def test_a_run_stored_in_format_1_opens_whole():
    expected = pd.read_csv(STORED / "results.csv")
    results = nearbench.load_results(STORED)
    for column in (
        "params",
        "status",
        "recall",
        "accuracy",
        "qps",
        "latency_p99_ms",
        "build_s",
        "index_bytes",
    ):
        pd.testing.assert_series_equal(results[column], expected[column], check_dtype=False)
    assert "faiss IVF4,Flat" in nearbench.write_report(STORED, "old.html").read_text(encoding="utf-8")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "nearbench-store").mkdir()
    (tmp_path / "nearbench-store/run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99"):
        nearbench.run("iris", tmp_path)

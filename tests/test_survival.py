"""Bad adapters, killed runs and shared folders, with real processes."""

import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import nearbench
from conftest import COMMAND, FAKES, cli, fake, is_gone, searches, wait_until
from nearbench.running.machine import machine_lock
from nearbench.running.software import _our_distributions

pytestmark = pytest.mark.processes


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
    ways = ["segfault", "", "shape", "range", "float", "none", "hang", "raise", "fine"]
    results = nearbench.run(experiment(fake("BadSearch", how=ways), timeout=1.5))
    assert results.status.tolist() == ["failed", "ok", *["failed"] * 4, "timeout", "failed", "ok"]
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


def held_folders():
    return list(Path().glob("held-*"))


def test_an_index_is_closed_however_its_build_ends(experiment):
    results = nearbench.run(experiment(fake("Tidy", how=["", "raise", "hang"]), source="digits", timeout=1))
    assert results.status.tolist() == ["ok", "failed", "timeout"] and not held_folders()
    assert (
        nearbench.tune("digits", 0.9, index=f"{FAKES}:Tidy", repeat_time=0.005, rounds=0).index and not held_folders()
    )


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_an_index_is_closed_when_the_run_is_stopped(experiment, blow):
    run = subprocess.Popen([*COMMAND, "run", experiment(fake("Tidy", how="orphan"), source="digits")])
    wait_until(Path("orphan.pid").exists)
    assert held_folders()
    run.send_signal(blow)
    run.wait()
    wait_until(lambda: not held_folders())


def test_a_slow_setting_does_not_use_up_the_time_of_the_next(experiment):
    # With one query, each point makes five calls: about 1.3 s of the 2.
    path = experiment(fake("Sleeper", each_call=[0.25, 0.251]), dataset={"holdout": 1}, timeout=2, search_time=0.1)
    assert nearbench.run(path).status.tolist() == ["ok", "ok"]


def test_a_lack_of_memory_is_tried_again_and_a_timeout_when_its_limit_changes(experiment):
    def status(**limits):
        return nearbench.run(experiment(fake("Moody"), **limits)).status[0]

    Path("mood.txt").write_text("no memory")
    assert status(timeout=0.5) == "out_of_memory"
    Path("mood.txt").write_text("hang")
    assert status(timeout=0.5) == "timeout"
    Path("mood.txt").unlink()
    assert status(timeout=0.5) == "timeout" and status(timeout=30) == "ok"


def test_only_what_changed_is_measured_again(tmp_path, experiment, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "tinylib-1.dist-info").mkdir(parents=True)
    (site / "tinylib.py").touch()
    (site / "tinylib-1.dist-info/top_level.txt").write_text("tinylib")
    (metadata := site / "tinylib-1.dist-info/METADATA").write_text("Name: tinylib\nVersion: 1\n")
    monkeypatch.syspath_prepend(site)
    _our_distributions.cache_clear()
    (helper := tmp_path / "helper.py").write_text("A = 1\n")
    (adapter := tmp_path / "mine.py").write_text(
        "import helper, tinylib\nfrom fakes import Logged\nLogged.variables = ['TINY_URL']\n"
    )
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
        lambda: monkeypatch.setenv("TINY_URL", "elsewhere"),
        lambda: [point.write_bytes(b"damaged") for point in tmp_path.rglob("points/*.npz")],
    ):
        change()
        assert measured(1) == {"1"}


def test_a_namesake_module_is_another_adapter(tmp_path, monkeypatch):
    for folder, step in (("near", 1), ("far", -1)):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        Path("mine.py").write_text(FAKES.read_text().replace('"stable")[:k]', f'"stable")[::{step}][:k]'))
        assert nearbench.run("iris", tmp_path / "out", index="mine:Brute", rounds=0, repeat_time=0.005).recall[0] == (
            step == 1
        )


def test_two_runs_on_one_folder(experiment):
    path = experiment(fake("Logged", step=[1, 2]), source="digits")
    runs = [subprocess.Popen([*COMMAND, "run", path], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0] and Path("builds.txt").read_text().count("1258 ") == 1
    assert nearbench.load_results("results/matrix").recall.tolist() == [1, 1]


def test_runs_into_other_folders_take_turns(experiment):
    path = experiment(fake("Logged"))
    with machine_lock():
        run = subprocess.Popen([*COMMAND, "run", path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        next(line for line in run.stderr if "waiting for another nearbench job" in line)
        assert not searches()
    assert run.wait() == 0 and searches()

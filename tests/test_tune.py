import re
import signal
import subprocess
from pathlib import Path

import pytest

import nearbench
from conftest import COMMAND, FAKES, cli

DIAL = f"{FAKES}:Dial"


def test_the_winner_its_lines_and_its_file():
    done = cli("tune", "wine", "--recall", 0.6, "--index", DIAL, "--index", f"{FAKES}:Sleeper", "--budget", "20s")
    assert done.returncode == 0, done.stderr
    names = {}
    exec(done.stdout[done.stdout.index("import nearbench") :], names)
    assert (names["ids"] >= 0).mean() == 0.7 and 70 <= int(re.search(r"effort=(\d+)", done.stdout)[1]) < 80
    confirmed = nearbench.load_results("results/wine").query("recall > 0.5").iloc[-1]
    assert confirmed.recall_low >= 0.6 and confirmed.n_queries <= 40  # the part that the search never saw
    assert nearbench.run("results/wine/best.toml", "again").recall.tolist() == [pytest.approx(0.7)]


def test_a_memory_cap_is_met_through_pca():
    tuned = nearbench.tune("clustered:20000x96", accuracy=0.95, max_memory="4MB", index=["linear"], budget=20)
    assert tuned.index == "linear" and tuned.params["pca"] < 96 and not tuned.params.get("rerank")


def test_exact_indexes_qualify_on_few_queries():
    assert nearbench.tune("iris", 0.999, index=["kdtree", "annoy"], objective="latency").index == "kdtree"


def test_when_nothing_qualifies_it_names_the_limit():
    done = cli("tune", "wine", "--recall", 0.8, "--max-memory", "1kB", "--index", DIAL)
    words = " ".join(done.stdout.split())
    assert done.returncode == 1 and "The closest is" in words and "memory limit binds" in words
    assert not Path("results/wine/best.toml").exists()


def test_ctrl_c_gives_the_best_so_far():
    arguments = [
        "tune",
        "wine",
        "--recall",
        "0.75",
        "--index",
        DIAL,
        "--index",
        f"{FAKES}:Logged",
        "--budget",
        "5m",
    ]
    Path("hold-0").touch()
    run = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    next(line for line in run.stderr if "Logged" in line)
    run.send_signal(signal.SIGINT)
    assert "Dial effort=" in " ".join(run.communicate()[0].split()) and Path("results/wine/best.toml").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "needs a target"), ({"recall": 95}, "at most 1"), ({"recall": 0.9, "budget": "soon"}, "90s")],
)
def test_bad_goals(options, message):
    with pytest.raises(ValueError, match=message):
        nearbench.tune("iris", **options)

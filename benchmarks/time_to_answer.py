"""A default run beside the first release's, with the same libraries. Sections: small, mnist, sentences, worker."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from common import ROOT, SENTENCES, chosen, header, row
from nearbench.running.launchers import sharing_launchers
from nearbench.running.process import Patience, Worker
from nearbench.worker.describe import Description

RELEASE = "f9c88f4"
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "OMP_"))}
FOLDER = Path((scratch := tempfile.TemporaryDirectory()).name)


def released():
    """The variables under which Python imports the release in place of this checkout."""
    if not (FOLDER / "release").exists():
        subprocess.run(
            ["git", "archive", "--output", FOLDER / "release.tar.gz", "--prefix=n/", RELEASE], cwd=ROOT, check=True
        )
        install = "pip", "install", "--quiet", "--no-deps", "--target", FOLDER / "release", FOLDER / "release.tar.gz"
        subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    return PLAIN | {"PYTHONPATH": str(FOLDER / "release")}


def run(variables, *arguments):
    """Seconds in all and in first builds, and the number of points."""
    out = tempfile.mkdtemp(dir=FOLDER)
    began = time.perf_counter()
    command = sys.executable, "-m", "nearbench", "run", *arguments, "--out", out
    subprocess.run(command, env=variables, check=True, capture_output=True)
    seconds = time.perf_counter() - began
    results = pd.read_csv(Path(out) / "results.csv")
    return seconds, results.build_s.drop_duplicates().sum(), len(results)


def compare(title, warm_up, *arguments):
    """`warm_up` is a small source that compiles the same kernels."""
    # The benchmarks set a BLAS kernel and thread counts, and a user sets none.
    sides = released(), PLAIN
    for variables in sides:
        run(variables, warm_up, *arguments[1:])
    (old_s, old_builds_s, old_points), (new_s, new_builds_s, new_points) = (run(each, *arguments) for each in sides)
    header(title, "Points", "Seconds", "Seconds without builds", "Lead without builds")
    row("The first release", old_points, old_s, old_s - old_builds_s, "")
    row("Now", new_points, new_s, new_s - new_builds_s, f"{(old_s - old_builds_s) / (new_s - new_builds_s):.2f}x")


def small():
    for name in ("iris", "digits"):
        compare(f"`run {name}`", name, name)


def worker():
    def start():
        began = time.perf_counter()
        with Worker(threads=2) as started:
            started.has_to_close = False
            started.call("describe", ("annoy", [{"trees": 10}], []), Description, Patience(60, ""))
            return time.perf_counter() - began

    header("Starting a worker, until it has imported Annoy, checked a parameter and replied", "Seconds")
    row("The first of a command", float(np.median([start() for _ in range(15)])))
    with sharing_launchers():
        row("Each further one", float(np.median([start() for _ in range(15)])))


chosen(
    {
        "small": small,
        "mnist": lambda: compare("`run mnist`", "clustered:2400x128", "mnist"),
        "sentences": lambda: compare("Sentence embeddings", "clustered:2400x128", SENTENCES, "--metric", "cosine"),
        "worker": worker,
    }
)

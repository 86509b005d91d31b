"""What the benchmarks share: a stopwatch, a table, the data, and the peers' best BLAS kernel."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import nearbench
from nearbench.base.text import figure
from nearbench.running.machine import this_machine

THREADS = 2
ROOT = Path(__file__).parent.parent
SENTENCES = ROOT / "experiments" / "data" / "sentences.npy"
PERFORMANCE = ROOT / "docs" / "performance.md"
_lines = []
_PROBE = """
import timeit, faiss, numpy as np
rows = np.random.default_rng(0).random((20000, 256), np.float32)
print(min(timeit.repeat(lambda: faiss.knn(rows[:3000], rows, 10), number=1, repeat=5)))
"""


def start():
    """Restart this script on two threads and on the OpenBLAS kernel that makes FAISS fastest."""
    if "NEARBENCH_BENCHMARK" in os.environ:
        machine, kernel = this_machine(), os.environ.get("OPENBLAS_CORETYPE", "default")
        print(f"{machine.cpu}, {machine.cores} cores, {THREADS} threads, OpenBLAS kernel: {kernel}")
        return
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    plain |= {
        "NEARBENCH_BENCHMARK": "1",
        "OMP_NUM_THREADS": str(THREADS),
        "OPENBLAS_NUM_THREADS": str(THREADS),
    }

    def seconds(environment):
        done = subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True)
        return float(done.stdout) if done.returncode == 0 else np.inf

    choices = [plain, *(plain | {"OPENBLAS_CORETYPE": kernel} for kernel in ("Haswell", "SkylakeX"))]
    os.execve(sys.executable, [sys.executable, "-u", *sys.argv], min(choices, key=seconds))


def timed(work, budget=1.5, most=9):
    """The median seconds of `work`, after a warm-up call unless that alone fills the budget."""
    time.sleep(0.15)  # the threads of whatever ran last stop spinning
    samples = []
    while len(samples) <= most and sum(samples) < budget:
        began = time.perf_counter()
        work()
        samples.append(time.perf_counter() - began)
    return float(np.median(samples[1:] or samples))


def _say(line):
    print(line)
    _lines.append(line)


def header(*names):
    _say(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def row(*cells):
    _say(f"| {' | '.join(figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)} |")


def command(*arguments, expect=(0,)):
    """Seconds that `nearbench ARGUMENTS` takes from start to exit."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "nearbench", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode not in expect:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - began


def mnist():
    data = nearbench.load_dataset("mnist")
    return data.vectors.astype(np.float32), data.queries.astype(np.float32)


def sentences():
    if not SENTENCES.exists():
        raise SystemExit("first run: python experiments/make_embeddings.py")
    data = nearbench.load_dataset(SENTENCES, holdout=1000)
    return np.array(data.vectors), np.array(data.queries)


def wide_sentences(rows, columns):
    """Random nonlinear features of the sentence embeddings, which stand in for a wider model's."""
    vectors, queries = sentences()
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((vectors.shape[1], columns), np.float32)
    features = [np.maximum(part @ weights, 0) for part in (rng.permutation(vectors)[:rows], queries)]
    return [nearbench.unit_rows(part - features[0].mean(axis=0)) for part in features]


def chosen(sections):
    """Run the sections named on the command line, or all."""
    start()
    for name in sys.argv[1:] or sections:
        sections[name]()
        publish(name)


def publish(section="all"):
    """Write the tables so far into docs/performance.md, between the two copies of their mark if it has them."""
    mark = f"<!-- {Path(sys.argv[0]).name} {section} -->"
    parts = PERFORMANCE.read_text(encoding="utf-8").split(mark)
    if len(parts) == 3:
        parts[1] = "\n".join(["", *_lines, "", ""])
        PERFORMANCE.write_text(mark.join(parts), encoding="utf-8")
    _lines.clear()

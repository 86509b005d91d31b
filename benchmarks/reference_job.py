"""What the harness costs: the reference job beside a bare script, a repeat run, start-up, and the clock itself."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nearbench
from common import ROOT, command, header, publish, row, start

EXPERIMENT = """
k = 10
threads = 2
[[dataset]]
source = "mnist"
[[index]]
name = "annoy"
trees = 20
search_k = [200, 1000, 5000]
[[index]]
name = "faiss"
factory = "IVF256,Flat"
nprobe = [1, 4, 16]
"""
# As quick as we know how to write it: Annoy gets lists, and its queries share two threads.
BARE = """
import gzip, sys, annoy, faiss, numpy as np
from concurrent.futures import ThreadPoolExecutor
vectors, queries = (
    np.frombuffer(gzip.open(f"{sys.argv[1]}/{name}-images-idx3-ubyte.gz").read(), np.uint8, offset=16)
    .reshape(-1, 784).astype(np.float32) for name in ("train", "t10k")
)
forest = annoy.AnnoyIndex(784, "euclidean")
for row, vector in enumerate(vectors):
    forest.add_item(row, vector.tolist())
forest.build(20, n_jobs=2)
for effort in (200, 1000, 5000):
    with ThreadPoolExecutor(2) as pool:
        search = lambda part: [forest.get_nns_by_vector(query.tolist(), 10, effort) for query in part]
        list(pool.map(search, np.array_split(queries, 2)))
lists = faiss.index_factory(784, "IVF256,Flat")
lists.train(vectors)
lists.add(vectors)
for lists.nprobe in (1, 4, 16):
    lists.search(queries, 10)
"""
IDLE = """
import numpy as np
class Idle:
    def build(self, vectors, metric, threads):
        self.answers = np.zeros((1, 1), int), np.zeros((45, 1), int)
    def search(self, queries, k):
        return self.answers[len(queries) > 1]
"""


def bare():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", BARE, ROOT / "harness/nearbench/data/mnist"], check=True)
    return time.perf_counter() - began


start()
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (experiment := folder / "reference.toml").write_text(EXPERIMENT)
    (folder / "idle.py").write_text(IDLE)
    command("run", "iris", "--index", "linear", "--out", folder / "warm")  # compilation happens once, and not here
    bare_s, ours_s = np.median(
        [(bare(), command("run", experiment, "--out", folder / str(n))) for n in range(3)], axis=0
    )
    assert nearbench.load_results(folder / "0").n_queries.eq(10_000).all()
    idle = nearbench.run("iris", folder / "idle", index=f"{folder}/idle.py:Idle", k=1)
    header("Measure", "Figure")
    row(
        "Reference job, empty folder to report",
        f"{ours_s:.1f} s against {bare_s:.1f} s: a lead of {bare_s / ours_s:.2f}x",
    )
    row("The same again, nothing changed", f"{command('run', experiment, '--out', folder / '0'):.2f} s")
    row("`nearbench --help`", f"{np.median([command('--help') for _ in range(5)]):.2f} s")
    row("Latency of an index that does nothing", f"{1000 * idle.latency_p50_ms[0]:.2f} µs")
publish()

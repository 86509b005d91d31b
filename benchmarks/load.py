"""The load test against answers that are known. Run: python benchmarks/load.py [REPEATS]"""

import math
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd

import nearbench


class Nothing:
    def build(self, vectors: nearbench.Vectors, metric: str, threads: int) -> None:
        self.answer = np.arange(10)[None]

    def search(self, queries: nearbench.Vectors, k: int) -> nearbench.Ids:
        return self.answer if len(queries) == 1 else self.answer.repeat(len(queries), axis=0)


def _spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Exponential(Nothing):
    """Its mean is 1 ms."""

    def search(self, queries: nearbench.Vectors, k: int) -> nearbench.Ids:
        _spin(random.expovariate(1000))
        return super().search(queries, k)


class Stalling(Nothing):
    """It takes 1 ms, and every client waits for 0.3 s in each 3."""

    def build(self, vectors: nearbench.Vectors, metric: str, threads: int) -> None:
        super().build(vectors, metric, threads)
        self.lock = threading.Lock()
        self.next_stall = time.perf_counter() + 3 * random.random()

    def search(self, queries: nearbench.Vectors, k: int) -> nearbench.Ids:
        with self.lock:
            if time.perf_counter() > self.next_stall:
                self.next_stall += 3
                time.sleep(0.3)
        time.sleep(0.001)
        return super().search(queries, k)


def measure(index: type, clients: int, p99: str, repeats: int) -> pd.DataFrame:
    runs = []
    for seed in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            name = f"{Path(__file__).resolve()}:{index.__name__}"
            run = nearbench.run("uniform:1000x8", folder, index=name, clients=clients, p99=p99, seed=seed)
            runs.append(run.assign(seconds=time.perf_counter() - began))
    return pd.concat(runs)


def main(repeats: int = 10) -> None:
    from common import header, publish, row  # a worker imports this file too, and has no use for these

    few = math.ceil(repeats / 5)
    header("Index", "Known answer", "Runs", "Measured, queries/s", "Intervals that hold it", "Seconds for a run")
    for title, known, runs in (
        (
            "Exponential service times, one client",
            1000 - math.log(100) / 0.01,
            measure(Exponential, 1, "10ms", repeats),
        ),
        ("Stalls for 0.3 s in every 3 s, one client", 0.0, measure(Stalling, 1, "10ms", few)),
        ("The same, eight clients", 0.0, measure(Stalling, 8, "10ms", few)),
        ("Does nothing, one client", None, measure(Nothing, 1, "5ms", few)),
        ("The same, eight clients", None, measure(Nothing, 8, "5ms", few)),
    ):
        held = "" if known is None else ((runs.load_qps_low <= known) & (known <= runs.load_qps_high)).sum()
        spread = f"{runs.load_qps.min():,.0f} to {runs.load_qps.max():,.0f}"
        row(title, "the harness's limit" if known is None else known, len(runs), spread, held, runs.seconds.median())
    publish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

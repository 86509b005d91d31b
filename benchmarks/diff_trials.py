"""How often `diff` passes an unchanged index, and how often it catches one that is 30% slower."""

import tempfile
from pathlib import Path

import nearbench
from common import header, row, start

TRIALS = 20
# A real index that can be made to spend a set share of extra time in every search.
ADAPTER = """
from time import perf_counter
from nearbench_adapters.faiss import Faiss

class Subject(Faiss):
    def __init__(self):
        super().__init__("IVF64,Flat")

    def search(self, queries, k, *, nprobe: int = 1):
        began = perf_counter()
        ids = super().search(queries, k, nprobe=nprobe)
        until = began + (perf_counter() - began) * {slowdown}
        while perf_counter() < until:
            pass
        return ids

    @staticmethod
    def propose(rows, dimensions, metric, k):
        return [{{"nprobe": [2, 8]}}]
"""

start()
with tempfile.TemporaryDirectory() as name:
    folder, alarms = Path(name), {"unchanged": 0, "30% slower": 0}
    for _ in range(TRIALS):
        for out, slowdown in (("old", 1), ("unchanged", 1), ("30% slower", 1.3)):
            (folder / "subject.py").write_text(ADAPTER.format(slowdown=slowdown))
            nearbench.run("clustered:50000x64", folder / out, index=f"{folder}/subject.py:Subject", force=True)
        for out in alarms:
            alarms[out] += nearbench.diff(folder / "old", folder / out).verdict.eq("regression").any()
header("New run", "Flagged as a regression")
for out, count in alarms.items():
    row(out, f"{count} of {TRIALS}")

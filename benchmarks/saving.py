"""Saving and loading 1,000,000 rows, each load in a fresh process. Run: python benchmarks/saving.py"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nearbench

ROWS, COLUMNS = 1_000_000, 96
INDEXES = [("linear", {}), ("cells", {}), ("faiss", {"factory": "Flat"})]


def time_loading(folder: str) -> None:
    """The first load also pays for imports, and the first search for compiled code and for touching the pages."""
    for _ in range(2):
        start = time.perf_counter()
        index = nearbench.load_index(folder)
        loaded = time.perf_counter()
        index.search(np.zeros((1, COLUMNS), np.float32))
        print(1000 * (loaded - start), 1000 * (time.perf_counter() - loaded))


def main() -> None:
    from common import header, publish, row  # here, or the first load would find some of its imports done

    rows = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    header(
        "Index", "MB", "Save, s", "First load, ms", "Its first search, ms", "Second load, ms", "Its first search, ms"
    )
    for name, params in INDEXES:
        with tempfile.TemporaryDirectory() as folder, nearbench.create(name, **params) as index:
            index.build(rows)
            index.search(rows[:1])
            start = time.perf_counter()
            index.save(folder)
            seconds = time.perf_counter() - start
            size = sum(path.stat().st_size for path in Path(folder).rglob("*"))
            times = subprocess.check_output([sys.executable, __file__, folder]).split()
            row(f"`{name}`", size / 1e6, seconds, *map(float, times))
    publish()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        time_loading(sys.argv[1])
    else:
        main()

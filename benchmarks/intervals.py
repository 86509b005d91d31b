"""Do speed intervals describe a rerun? Each index runs 20 times beside its twin and a copy that is 25% slower.

Sections: small, wide, tall, even; each is one shape of data, and takes about ten minutes. In proposed-small and so on,
the index proposes the three copies itself, so that they get glances and brief rounds.
"""

import tempfile
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np
import tomli_w

import nearbench
from common import THREADS, chosen, header, row
from nearbench.results.goal import Goal
from nearbench.results.ranking import different
from nearbench.results.scores import score_run

RUNS = 20
DIFF_FLOOR = 0.1
GOALS = Goal("throughput"), Goal("latency")
# Each subject is a real index that spends a set share of extra time in every search.
SUBJECTS = {
    "linear": ("nearbench_adapters.linear import Linear", "", ""),
    "faiss": ("nearbench_adapters.faiss import Faiss", "'IVF32,Flat'", "nprobe=12"),
    "hnswlib": ("nearbench_adapters.hnswlib import Hnswlib", "8, 40", "ef_search=60"),
    "annoy": ("nearbench_adapters.annoy import Annoy", "5", "search_k=1000"),
}
ADAPTER = """
from time import perf_counter
from {source} as Real

class Subject(Real):
    def __init__(self, copy: str = "original"):
        super().__init__({build})
        self.slowdown = 1.25 if copy == "slower" else 1

    def search(self, queries, k):
        began = perf_counter()
        ids = super().search(queries, k, {search})
        until = began + (perf_counter() - began) * self.slowdown
        while perf_counter() < until:
            pass
        return ids

    @staticmethod
    def propose(rows, dimensions, metric, k):
        return [{{"copy": {copies}}}]
"""
COPIES = ["original", "twin", "slower"]
SHAPES = {
    "small": "clustered:3000x32",
    "wide": "clustered:4000x256",
    "tall": "uniform:20000x8",
    "even": "uniform:4000x48",
}


def run_once(folder, subject, source, out, is_proposed):
    """The original, its twin and the slower copy."""
    origin, build, search = SUBJECTS[subject]
    adapter = folder / f"{subject}_subject.py"
    adapter.write_text(ADAPTER.format(source=origin, build=build, search=search, copies=COPIES))
    if is_proposed:
        nearbench.run(source, out, index=f"{adapter}:Subject", holdout=500, threads=THREADS)
        return
    index = {"name": f"{adapter}:Subject", "copy": COPIES}
    matrix = folder / "matrix.toml"
    matrix.write_text(tomli_w.dumps({"dataset": [{"source": source, "holdout": 500}], "index": [index]}))
    nearbench.run(matrix, out, threads=THREADS)


def held(runs, goal):
    """How often a point's interval holds its figure from another run."""
    pairs = [pair for one, other in permutations(runs, 2) for pair in zip(one, other, strict=True)]
    return np.mean([goal.cost(one).low <= goal.cost(other).value <= goal.cost(one).high for one, other in pairs])


def tally(folders):
    runs = [score_run(folder).measured for folder in folders]
    cells = [f"{held(runs, goal):.0%}" for goal in GOALS]
    cells.append(
        ", ".join(str(sum(not different(goal.cost(run[0]), goal.cost(run[1])) for run in runs)) for goal in GOALS)
    )
    cells.append(", ".join(str(sum(different(goal.cost(run[0]), goal.cost(run[2])) for run in runs)) for goal in GOALS))
    alarms = [nearbench.diff(old, new).verdict.eq("regression").any() for old, new in pairwise(folders)]
    throughput = GOALS[0].cost
    caught = [different(throughput(old[0]), throughput(new[2]), DIFF_FLOOR) for old, new in pairwise(runs)]
    return [*cells, f"{sum(alarms)} of {len(alarms)}", f"{sum(caught)} of {len(caught)}"]


def compare(source, is_proposed):
    across_runs = ["False alarms of `diff`", "Slower told apart across runs"]
    title = f"`{source}`, {'proposed' if is_proposed else 'listed'}"
    header(title, "Throughput held", "p50 held", "Twins tied", "Slower told apart", *across_runs)
    with tempfile.TemporaryDirectory() as name, nearbench.progress.silenced():
        folder = Path(name)
        # In turns, so that each index's runs are spread over the whole time.
        for number in range(RUNS):
            for subject in SUBJECTS:
                run_once(folder, subject, source, folder / f"{subject}-{number}", is_proposed)
        for subject in SUBJECTS:
            row(f"`{subject}`", *tally([folder / f"{subject}-{number}" for number in range(RUNS)]))


if __name__ == "__main__":
    listed = {name: partial(compare, source, False) for name, source in SHAPES.items()}
    chosen(listed | {f"proposed-{name}": partial(compare, source, True) for name, source in SHAPES.items()})

"""Are the proposals fair? Each library's are timed in turns with a wide grid of its builds and search settings.

Sections: mnist, sentences, clustered. Add the names of indexes to run only those: `field.py mnist scann lorann`.
Each section takes over half an hour, most of it in builds.
"""

import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import nearbench
from common import THREADS, header, mnist, row, sentences, start
from curves import Judge, Point, by_build, cost_at, curves_of, is_near_the_front, is_past, on_the_clock
from field_grids import grids
from nearbench.running.catalog import Edition, describe_one
from nearbench.worker.describe import Shape

K = 10
QUERIES = 1000
TARGETS = 0.9, 0.99
TURNS = 5
# A slow index is timed on as many of the queries as its fastest point at recall 0.99 answers in this time.
BATCH_S = 0.05


def clustered():
    data = nearbench.load_dataset("clustered:40000x200", holdout=QUERIES)
    return data.vectors, data.queries


DATA = {"mnist": (mnist, "euclidean"), "sentences": (sentences, "cosine"), "clustered": (clustered, "euclidean")}


def timed_search(index, queries, settings):
    index.search(queries[:1], K, **settings)  # a change of settings may prepare something
    seconds, ids = on_the_clock(index, partial(index.search, **settings), queries, K)
    return seconds / len(queries), ids


def measure(name, dataset):
    load, metric = DATA[dataset]
    vectors, queries = load()
    queries = queries[:QUERIES]
    judge = Judge(vectors, queries, metric, K)
    description = describe_one(Edition(name), [], [Shape(*vectors.shape, metric, K)])
    (proposals,) = description.proposals
    proposed = by_build(name, proposals, description.search)
    points = []
    indexes = {}
    with ExitStack() as built:
        every = by_build(name, proposals + grids(*vectors.shape)[name], description.search)
        for build, (params, searches) in every.items():
            index = indexes[build] = built.enter_context(nearbench.create(name, **params))
            index.build(vectors, metric, THREADS)
            curve = []
            for settings in searches:
                is_proposed = build in proposed and settings in proposed[build][1]
                if not any(point.recall >= TARGETS[-1] and is_past(settings, point) for point in curve):
                    seconds, ids = timed_search(index, queries, settings)
                    curve.append(Point(build, settings, is_proposed, judge.recall(ids), seconds))
            points += curve
        slowest = min((point.cost for point in points if point.recall >= TARGETS[-1]), default=points[-1].cost)
        batch = queries[: max(50, int(BATCH_S / slowest))]
        near = [point for point in points if point.recall > 0.7 and is_near_the_front(point, points)]
        for turn in range(TURNS):
            for point in near[:: -1 if turn % 2 else 1]:
                point.seconds.append(timed_search(indexes[point.build], batch, point.settings)[0])
    return points


def summary(points):
    proposed = curves_of(point for point in points if point.is_proposed)
    every = curves_of(points)
    # A build with nothing to turn is a point, and no curve.
    swept = [curve for curve in proposed.values() if curve[0].settings]
    reaching = sum(cost_at(curve, TARGETS[-1]) < math.inf for curve in swept)
    cells = [f"{len(proposed)} of {len(every)}", f"{reaching} of {len(swept)}"]
    for target in TARGETS:
        ours = min(cost_at(curve, target) for curve in proposed.values())
        best = min(cost_at(curve, target) for curve in every.values())
        cells += [1 / ours, f"{best / ours:.2f}"]
    return cells


def in_own_process(name, dataset):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, name, dataset).result()


def compare(dataset, names):
    speeds = [title for target in TARGETS for title in (f"Queries/s at {target}", "Of the grid's best")]
    header(dataset, "Builds proposed", "Curves that reach 0.99", *speeds)
    for name in names:
        row(f"`{name}`", *summary(in_own_process(name, dataset)))


if __name__ == "__main__":
    start()
    for dataset in [word for word in sys.argv[1:] if word in DATA] or DATA:
        compare(dataset, [word for word in sys.argv[1:] if word not in DATA] or list(grids(1000, 64)))

"""Filtered search beside the peers. Sections: mnist, sentences, tenants. It needs the extra `all`.

The filters are those of `--keep`, and a batch is one call for each filter. Ours is called through `search_where`,
with its checks, and the peers without them. Preparing a filter, or gathering its rows, is timed apart.
"""

import math
import time
from dataclasses import dataclass
from functools import partial

import faiss
import numpy as np
import pandas as pd

import nearbench
from common import THREADS, chosen, header, mnist, row, sentences, timed
from curves import Point, by_build, cost_at, curves_of, is_past
from nearbench.data.dataset import Dataset
from nearbench.data.problem import Problem, Source
from nearbench.index.registry import find_signature
from nearbench.worker.drivers.filter import by_filter
from nearbench.workloads.filter import Filter
from nearbench.workloads.truth import as_near_as, true_distances
from nearbench_adapters.faiss import METRICS

K = 10
QUERIES = 1000
TARGET = 0.95
TURNS = 5
# The first look at a point takes this many queries. It is dropped if it is this many times slower than the best peer.
GLANCE = 16
HOPELESS = 4
EFFORTS = [10, 14, 20, 30, 45, 70, 100, 160, 250, 400, 700]
PROBES = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256]


def peer_grids(rows, columns):
    """The libraries that filter, and the two fastest of those that must overfetch."""
    lists = nearbench.list_count(rows, 1)
    factories = [
        f"IVF{lists},PQ{columns // 4}x4fs,RFlat",
        f"PCA{columns // 6 if columns > 512 else 192},IVF{lists},SQ8,RFlat",
    ]
    return {
        "faiss": [
            {"factory": factories, "nprobe": PROBES, "k_factor": [2, 4, 10]},
            {"factory": "HNSW16", "ef_search": EFFORTS},
        ],
        "rabitq": [{"method": "symphonyqg", "ef_search": EFFORTS}],
        "lorann": [{"clusters": lists, "global_dim": 128, "probes": PROBES, "candidates": [40, 80, 160, 400]}],
        "deglib": [{"dtype": "i8", "edges": 24, "ef_search": EFFORTS}],
        "hnswlib": [{"m": 12, "ef_search": EFFORTS}],
    }


class Cell:
    """One share and one relation."""

    def __init__(self, problem, keep, relation):
        self.problem = problem
        workload = Filter(keep=keep, relation=relation)
        self.filters = workload._chosen(problem).filters
        self.farthest = workload.truth(problem, K).distances[:, -1:]
        self.passing = [self.filters.ids_of(number) for number in range(len(self.filters.sizes))]

    def run(self, searches, count=QUERIES):
        """Seconds for each query, and recall. `searches` has a function of the queries for each filter."""
        ids = np.empty((count, K), np.int64)
        seconds = 0.0
        for number, places in by_filter(self.filters.filter_of[:count]):
            queries = self.problem.queries[places]
            began = time.perf_counter()
            found = searches[number](queries)
            seconds += time.perf_counter() - began
            ids[places] = found
        is_near = as_near_as(true_distances(self.problem, ids), self.farthest[:count], self.problem.metric)
        return seconds / count, float((is_near & nearbench.counted(ids)).mean())


@dataclass
class Entrant:
    build: str
    searches: object  # from search settings to a function for each filter
    settings: list
    preparing_s: float
    is_ours: bool = False


def entrant_of(build, index, settings, cell):
    began = time.perf_counter()
    prepared = [index.prepare_filter(ids) for ids in cell.passing]
    preparing_s = (time.perf_counter() - began) / len(prepared)
    is_ours = build in ("linear", "cells")

    def searches(params):
        if is_ours:
            return [partial(index.search_where, k=K, where=each, **params) for each in prepared]
        return [partial(index.searcher(params, each), k=K) for each in prepared]

    if not prepared[0].is_native:
        build += " (overfetch)"
        usual = 1 / (len(cell.passing[0]) / cell.problem.rows)
        settings = [each | {"overfetch": math.ceil(factor * usual)} for factor in (1, 1.5, 4) for each in settings]
    return Entrant(build, searches, settings, preparing_s, is_ours)


def gathered(cell):
    def flat_on(ids):
        index = faiss.IndexFlat(cell.problem.columns, METRICS[cell.problem.metric])
        index.add(cell.problem.vectors[ids])
        return lambda queries: ids[index.search(queries, K)[1]]

    began = time.perf_counter()
    searches = [flat_on(ids) for ids in cell.passing]
    return Entrant(
        "faiss on the gathered rows", lambda _: searches, [{}], (time.perf_counter() - began) / len(searches)
    )


def sweep(entrant, cell, best_peer):
    points = []
    ends = []
    for settings in entrant.settings:
        if any(is_past(settings, end) for end in ends):
            continue
        searches = entrant.searches(settings)
        if not entrant.is_ours and best_peer < math.inf:
            # A glance sends small batches, which may be several times slower for each query.
            seconds, recall = cell.run(searches, GLANCE)
            if seconds > HOPELESS * best_peer and seconds * GLANCE > 0.02:
                ends.append(Point(entrant.build, settings, True, recall, seconds))
                continue
        seconds, recall = cell.run(searches)
        points.append(Point(entrant.build, settings, True, recall, seconds))
        if recall >= TARGET or (not entrant.is_ours and seconds > 2 * best_peer):
            ends.append(points[-1])
    return points


def race(cell, indexes):
    """By build, the seconds for each query at the target recall; and the entrants."""
    entrants = [
        gathered(cell),
        *(entrant_of(build, index, settings, cell) for build, (index, settings) in indexes.items()),
    ]
    points = []
    for entrant in entrants:
        peers = [point.cost for point in points if point.recall >= TARGET and point.build not in ("linear", "cells")]
        points += sweep(entrant, cell, min(peers, default=math.inf))
    by_name = {entrant.build: entrant for entrant in entrants}
    first_costs = {build: cost_at(curve, TARGET) for build, curve in curves_of(points).items()}
    best_peer = min(cost for build, cost in first_costs.items() if not by_name[build].is_ours)
    finalists = [
        point
        for point in points
        if point.recall > 0.85
        and (
            by_name[point.build].is_ours
            or point is points[0]
            or max(point.cost, first_costs[point.build]) < 2 * best_peer
        )
    ]
    for turn in range(TURNS):
        for curve in list(curves_of(finalists).values())[:: -1 if turn % 2 else 1]:
            time.sleep(0.05)  # the threads of whatever ran last stop spinning
            cell.run(by_name[curve[0].build].searches(curve[0].settings))
            for point in curve:
                point.seconds.append(cell.run(by_name[point.build].searches(point.settings))[0])
    return first_costs | {build: cost_at(curve, TARGET) for build, curve in curves_of(finalists).items()}, by_name


def compare(title, load, metric):
    vectors, queries = load()
    problem = Problem(Source(Dataset(vectors, queries[:QUERIES]), None, 0), "none", metric)
    ours = {"linear": [{}], "cells": [{"probes": sorted({round(1.4**power) for power in range(20)})}]}
    indexes = {}
    for name, tables in (peer_grids(*vectors.shape) | ours).items():
        for build, (params, settings) in by_build(name, tables, find_signature(name).search).items():
            indexes[build] = nearbench.create(name, **params), settings
            indexes[build][0].build(vectors, metric, THREADS)
    flat = nearbench.create("faiss")
    flat.build(vectors, metric, THREADS)
    for name in ours:
        indexes[name][0].search_where(queries[:9], K, np.arange(0, len(vectors), 2))  # the kernels compile
    names = ["`linear`", "`Flat`, bitmap", "`Flat`, gathered", "`linear`'s lead", "`cells`", "Best peer", "Its time"]
    header(f"{title}, µs a query", *names, "Our lead", "Preparing, ms: `linear`, `cells`, gathering")
    for relation in ("random", "far"):
        for keep in (0.001, 0.01, 0.1, 0.5):
            cell = Cell(problem, keep, relation)
            costs, entrants = race(cell, indexes)
            costs["faiss Flat"] = cell.run(entrant_of("faiss Flat", flat, [], cell).searches({}), QUERIES // 5)[0]
            exact = [costs[build] for build in ("linear", "faiss Flat", "faiss on the gathered rows")]
            peer = min((build for build in costs if build not in ours), key=costs.get)
            preparing = [f"{1e3 * entrants[build].preparing_s:.2g}" for build in (*ours, "faiss on the gathered rows")]
            row(
                f"{100 * keep:g}%, {relation}",
                *(1e6 * cost for cost in exact),
                f"{min(exact[1:]) / exact[0]:.2f}x",
                1e6 * costs["cells"],
                peer,
                1e6 * costs[peer],
                f"{costs[peer] / min(costs[build] for build in ours):.2f}x",
                ", ".join(preparing),
            )


def tenants():
    header("1,000,000 x 64 and 10,000 queries", "Choosing the rows, s", "The truth, s", "The filters' arrays, MB")
    random = np.random.default_rng(0)
    vectors = random.standard_normal((1_010_000, 64), np.float32)
    for count in (1, 10_000):
        data = nearbench.load_dataset(
            vectors, attributes=pd.DataFrame({"tenant": random.integers(0, count, 1_010_000)}), holdout=10_000
        )
        problem = Problem(Source(data, None, 0), "none", "euclidean")
        workload = Filter("tenant == query.tenant")
        began = time.perf_counter()
        arrays = workload.inputs(problem)
        choosing_s = time.perf_counter() - began
        truth_s = timed(partial(workload.truth, problem, K))
        row(f"{count:,} tenants", choosing_s, truth_s, sum(array.nbytes for array in arrays.values()) / 1e6)


chosen(
    {
        "mnist": partial(compare, "MNIST", mnist, "euclidean"),
        "sentences": partial(compare, "Sentence embeddings", sentences, "cosine"),
        "tenants": tenants,
    }
)

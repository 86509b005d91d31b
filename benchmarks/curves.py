"""Curves of cost against recall, for the benchmarks that sweep an index's settings."""

import math
import time
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

import nearbench
from nearbench.index.settings import IndexSettings, point_name
from nearbench.kernels.exact import Rescorer
from nearbench.running.experiment import IndexSpec


@dataclass
class Point:
    build: str
    settings: dict
    is_proposed: bool
    recall: float
    first_s: float  # for each query, as are `seconds`
    seconds: list = field(default_factory=list)

    @property
    def cost(self):
        return float(np.median(self.seconds or [self.first_s]))


class Judge:
    """Recall by distance, of the answers to all the queries or to the first of them."""

    def __init__(self, vectors, queries, metric, k):
        self.queries = queries
        self.farthest = nearbench.exact_neighbors(vectors, queries, k, metric)[1][:, -1:]
        self.rescorer = Rescorer(vectors, metric, 1)

    def recall(self, ids):
        ids = np.asarray(ids).astype(np.int64)
        distances = self.rescorer.distances(self.queries[: len(ids)], ids)
        is_near = distances <= self.farthest[: len(ids)] * (1 + 1e-5) + 1e-12
        return float((is_near & nearbench.counted(ids)).mean())


def on_the_clock(index, search, queries, k):
    """Seconds and ids. An index that lives in a worker is not charged for the trip there."""
    began = time.perf_counter()
    ids = search(queries, k)
    seconds = time.perf_counter() - began
    return getattr(index, "search_s", seconds), ids


def by_build(name, tables, search_names):
    """For each build's name, its parameters and its search settings."""
    builds = {}
    for table in tables:
        for params in IndexSpec.model_validate({"name": name} | table).combinations():
            settings = IndexSettings.split(params, search_names)
            built = dict(sorted(settings.build.params.items()))
            searches = builds.setdefault(point_name(name, built), (built, []))[1]
            if settings.search.params not in searches:
                searches.append(settings.search.params)
    return builds


def is_past(settings, point):
    """Every knob is at least as high as at `point`."""
    return settings.keys() == point.settings.keys() and all(settings[key] >= point.settings[key] for key in settings)


def is_near_the_front(point, points):
    return point.cost < 1.6 * min(other.cost for other in points if other.recall >= point.recall)


def cost_at(curve, target):
    """Between the two best trade-offs around `target`, by the logs of cost and of misses. Never extrapolated."""
    front = []
    for point in sorted(curve, key=lambda point: point.cost):
        if not front or point.recall > front[-1].recall:
            front.append(point)
    if front[0].recall >= target:
        return front[0].cost
    for low, high in pairwise(front):
        if high.recall >= target:
            nines = [-math.log(1.0001 - recall) for recall in (target, low.recall, high.recall)]
            return math.exp(np.interp(nines[0], nines[1:], np.log([low.cost, high.cost])))
    return math.inf


def curves_of(points):
    curves = {}
    for point in points:
        curves.setdefault(point.build, []).append(point)
    return curves

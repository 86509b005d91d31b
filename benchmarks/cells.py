"""`cells` beside the fastest of five libraries. Sections: mnist, sentences, million, wide.

Ours is called through `nearbench.create`, with its checks. The peers' adapters are called directly, without them.
ScaNN lives in a worker, with the checks, and is timed there.
`cells.py avx2 mnist sentences` holds ours, FAISS and OpenBLAS to AVX2. The other peers choose their own code.
"""

import math
import os
import sys
import time
import tracemalloc
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import nearbench
from common import THREADS, chosen, header, mnist, row, sentences, wide_sentences
from curves import Judge, Point, by_build, cost_at, curves_of, is_near_the_front, is_past, on_the_clock
from field_grids import CANDIDATES, EFFORTS, PROBES
from nearbench.index.registry import find_signature

TARGETS = 0.9, 0.95, 0.99
TURNS = 5
SWEPT_QUERIES = 1000
# A peer's knobs are turned no further once it is this many times slower than the best peer at the last target.
HOPELESS = 2
OURS = [{"probes": sorted({round(1.3**power) for power in range(28)})}]
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
PHOTOGRAPHS = (
    "astronaut.png brick.png camera.png chelsea.png coffee.png coins.png grass.png gravel.png "
    "hubble_deep_field.jpg ihc.png motorcycle_left.png retina.jpg rocket.jpg"
)


def patches():
    """1,000,000 grey patches of 12 x 12 pixels from scikit-image's photographs, and 1,000 more as queries."""
    import skimage.data

    folder = Path(skimage.data.__file__).parent
    images = [Image.open(folder / name).convert("L") for name in PHOTOGRAPHS.split()]
    windows = [sliding_window_view(np.asarray(image), (12, 12))[::2, ::2].reshape(-1, 144) for image in images]
    data = np.random.default_rng(0).permutation(np.concatenate(windows))[:1_001_000].astype(np.float32)
    return data[1000:], data[:1000]


def peer_grids(rows, columns):
    """Of each library, the builds that lead in field.py's wider grids on any of its datasets."""
    few, many = (nearbench.list_count(rows, per_root) for per_root in (1, 4))
    reranked = {"probes": PROBES, "candidates": CANDIDATES}
    factories = [f"IVF{few},PQ{columns // 4}x4fs,RFlat", f"PCA64,IVF{few},SQ8,RFlat", f"PCA128,IVF{few},PQ64x4fs,RFlat"]
    return {
        "rabitq": [{"method": "symphonyqg", "bits": [32, 8], "ef_search": EFFORTS}],
        "lorann": [
            {"clusters": few, "global_dim": [64, 128]} | reranked,
            {"clusters": many, "global_dim": min(192, columns // 32 * 32)} | reranked,
        ],
        "faiss": [{"factory": factories, "nprobe": PROBES, "k_factor": [2, 3, 4, 6, 10, 20, 40]}],
        "scann": [{"leaves": few, "span": 2 if columns < 512 else 4} | reranked],
        "hnswlib": [{"m": 12, "ef_construction": 200, "ef_search": EFFORTS}],
    }


@dataclass
class Entrant:
    name: str
    build: str
    index: object
    searches: list
    build_s: float

    def searcher(self, settings):
        """A function of the queries and k, which gives the seconds and the ids."""
        is_checked = self.name in ("cells", "scann")
        search = partial(self.index.search, **settings) if is_checked else self.index.searcher(settings)
        return partial(on_the_clock, self.index, search)


def entrants_of(name, tables, vectors, metric):
    for build, (params, searches) in by_build(name, tables, find_signature(name).search).items():
        index = nearbench.create(name, **params)
        began = time.perf_counter()
        index.build(vectors, metric, THREADS)
        yield Entrant(name, build, index, searches, time.perf_counter() - began)


def in_one_batch(search, queries, k):
    seconds, ids = search(queries, k)
    return seconds / len(queries), ids


def one_at_a_time(search, queries, k):
    """The median."""
    seconds, answers = zip(*(search(query, k) for query in queries[:SWEPT_QUERIES, None]), strict=True)
    return float(np.median(seconds)), np.concatenate(answers)


def sweep(entrants, queries, judge, k):
    points = []
    for entrant in entrants:
        best = min((point.cost for point in points if point.recall >= TARGETS[-1]), default=math.inf)
        most = math.inf if entrant.name == "cells" else HOPELESS * best
        ends = []
        for settings in entrant.searches:
            if not any(is_past(settings, end) for end in ends):
                search = entrant.searcher(settings)
                search(queries[:1], k)  # a change of settings may prepare something
                seconds, ids = in_one_batch(search, queries[:SWEPT_QUERIES], k)
                points.append(Point(entrant.build, settings, True, judge.recall(ids), seconds))
                if points[-1].recall >= 0.993 or seconds > most:
                    ends.append(points[-1])
    return points


def finalists(points, ours):
    """Our points, and each library's that are near its own front."""
    libraries = {}
    for point in points:
        libraries.setdefault(point.build.split()[0], []).append(point)
    useful = [point for point in points if point.recall > 0.8]
    near = [point for point in useful if is_near_the_front(point, libraries[point.build.split()[0]])]
    return [point for point in near if point.build == ours or _is_within_reach(point, points, ours)]


def _is_within_reach(point, points, ours):
    peers = [other.cost for other in points if other.build != ours and other.recall >= point.recall]
    return point.cost < HOPELESS * min(peers)


def race(work, entrants, points, stopwatch, queries, judge, k):
    by_name = {entrant.build: entrant for entrant in entrants}
    ours = entrants[-1].build
    points = [replace(point, seconds=[]) for point in finalists(points, ours)]
    for turn in range(TURNS):
        for curve in list(curves_of(points).values())[:: -1 if turn % 2 else 1]:
            time.sleep(0.1)  # the threads of whatever ran last stop spinning
            stopwatch(by_name[curve[0].build].searcher(curve[0].settings), queries, k)
            for point in curve:
                seconds, ids = stopwatch(by_name[point.build].searcher(point.settings), queries, k)
                point.seconds.append(seconds)
                if not turn:
                    point.recall = judge.recall(ids)
    curves = curves_of(points)
    own = curves.pop(ours)
    for recall in TARGETS:
        costs = {build: cost_at(curve, recall) for build, curve in curves.items()}
        peer = min(costs, key=costs.get)
        cost = cost_at(own, recall)
        row(work, str(recall), 1e6 * cost, f"`{peer}`", 1e6 * costs[peer], f"{costs[peer] / cost:.2f}x")


def kept_bytes(vectors, metric):
    index = nearbench.create("cells")
    index.build(vectors, metric, THREADS)  # the kernels compile, which takes time and memory
    tracemalloc.start()
    index.build(vectors.copy(), metric, THREADS)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept


def compare(title, load, metric, is_in_full=False):
    vectors, queries = load()
    queries.flags.writeable = False
    share = kept_bytes(vectors, metric) / vectors.nbytes
    grids = peer_grids(*vectors.shape) | {"cells": OURS}
    entrants = [entrant for name, tables in grids.items() for entrant in entrants_of(name, tables, vectors, metric)]
    header(title, "Recall", "Ours, µs a query", "Fastest peer", "Its µs", "Lead")
    judge = Judge(vectors, queries, metric, 10)
    points = sweep(entrants, queries, judge, 10)
    race(f"One batch of {len(queries):,}", entrants, points, in_one_batch, queries, judge, 10)
    if is_in_full:
        race("One at a time", entrants, points, one_at_a_time, queries, judge, 10)
        queries = queries[:SWEPT_QUERIES]
        judge = Judge(vectors, queries, metric, 100)
        race("k = 100", entrants, sweep(entrants, queries, judge, 100), in_one_batch, queries, judge, 100)
    own_s = entrants[-1].build_s
    peer_s = min(entrant.build_s for entrant in entrants if entrant.name == "rabitq")
    header("Build, s", "Lead over SymphonyQG's build", "Share of the float32 rows' size")
    row(own_s, f"{peer_s / own_s:.1f}x", f"{share:.2f}")


if "avx2" in sys.argv:
    sys.argv.remove("avx2")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(THREADS))
    held = os.environ | AVX2 | threads | {"NEARBENCH_BENCHMARK": "1"}
    os.execve(sys.executable, [sys.executable, "-u", *sys.argv], held)
chosen(
    {
        "mnist": partial(compare, "MNIST", mnist, "euclidean", is_in_full=True),
        "sentences": partial(compare, "Sentence embeddings", sentences, "cosine", is_in_full=True),
        "million": partial(compare, "1,000,000 x 144 patches", patches, "euclidean"),
        "wide": partial(compare, "50,000 x 1,536", partial(wide_sentences, 50_000, 1536), "cosine"),
    }
)

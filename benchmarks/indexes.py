"""`linear` and `kdtree` beside their fastest peers. Sections: headline, trees, awkward, cliffs, wide, scale."""

import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import nearbench
from common import ROOT, THREADS, chosen, header, mnist, row, sentences, timed, wide_sentences
from nearbench_adapters.faiss import METRICS

sys.path.append(str(ROOT / "tests"))
from oracle import assert_nearest, awkward  # noqa: E402

COLUMNS = ("Work", "Ours, s", "Fastest peer", "Its time, s", "Lead")
RANDOM = np.random.default_rng(0)


def ours(vectors, metric="euclidean", name="linear", **params):
    index = nearbench.create(name, **params)
    index.build(vectors, metric, THREADS)
    return index.search


def flat(vectors, metric="euclidean"):
    # Rows under cosine are of unit length already, so FAISS is spared the normalising.
    index = faiss.IndexFlat(vectors.shape[1], METRICS[metric])
    index.add(vectors)
    return index.search


def brute(vectors, metric="euclidean"):
    # On unit rows all three rank alike, and euclidean is scikit-learn's quickest.
    metric = "euclidean" if metric in ("cosine", "inner_product") else metric
    return NearestNeighbors(algorithm="brute", metric=metric).fit(vectors).kneighbors


def race(work, own, peers, rounds=1):
    times = {name: timed(peer) for name, peer in peers.items()}
    best, own_s = min(times, key=times.get), timed(own)
    for _ in range(rounds - 1):
        times[best], own_s = min(times[best], timed(peers[best])), min(own_s, timed(own))
    row(work, own_s, best, times[best], f"{times[best] / own_s:.2f}x")


def race_with_build(work, vectors, queries, metric, k=10, peers=(("FAISS Flat", flat), ("scikit-learn", brute))):
    assert_nearest(vectors, queries[:2], metric, ours(vectors, metric)(queries[:50], k)[:2])

    def whole(build):
        return build(vectors, metric)(queries, k)

    race(work, partial(whole, ours), {name: partial(whole, peer) for name, peer in peers})


def in_batches(search, queries, size, k=10):
    for first in range(0, len(queries), size):
        search(queries[first : first + size], k)


def gaussian(rows, columns, queries, unit=False):
    data = RANDOM.standard_normal((rows + queries, columns), np.float32)
    if unit:
        data /= np.linalg.norm(data, axis=1, keepdims=True)
    return data[:rows], data[rows:]


def trees():
    """pykdtree's time swings twofold from one second to the next, so each side gets its best of five rounds."""
    header(*COLUMNS)
    for source, count in (
        ("clustered:1100000x2", 100_000),
        ("uniform:1100000x3", 100_000),
        ("uniform:220000x8", 20_000),
        ("uniform:103000x16", 3000),
    ):
        data = nearbench.load_dataset(source, holdout=count)
        vectors, queries = np.array(data.vectors, np.float32), np.array(data.queries, np.float32)
        shape = f"{len(vectors):,} x {vectors.shape[1]} {source.split(':')[0]}"
        builds = {
            "pykdtree": partial(KDTree, vectors),
            "SciPy": partial(cKDTree, vectors, balanced_tree=False, compact_nodes=False),
            "scikit-learn": partial(NearestNeighbors(algorithm="kd_tree", n_jobs=THREADS).fit, vectors),
        }
        searches = {
            "pykdtree": partial(builds["pykdtree"]().query, queries, 10),
            "SciPy": partial(cKDTree(vectors).query, queries, 10, workers=THREADS),
            "scikit-learn": partial(builds["scikit-learn"]().kneighbors, queries, 10),
        }
        build = partial(ours, vectors, name="kdtree")
        assert_nearest(vectors, queries[:3], "euclidean", build()(queries, 10)[:3])
        race(
            f"`kdtree` search, {shape}, {count:,} queries",
            partial(build(), queries, 10),
            searches,
            rounds=5,
        )
        race(f"`kdtree` build, {shape}", build, builds)


def reduced():
    vectors, queries = mnist()
    truth = nearbench.exact_neighbors(vectors, queries, 10)[0]

    def quickest(search, name, values, others):
        """For each of `others`, the least value of `name` with recall 0.99; then the quickest of those."""
        passing = []
        for other in others:
            for value in values:
                attempt = partial(search, queries, 10, **other, **{name: value})
                if (attempt()[:, :, None] == truth[:, None, :]).any(axis=2).mean() >= 0.99:
                    passing.append(attempt)
                    break
        return min(passing, key=partial(timed, budget=0.6))

    def label(attempt):
        return " ".join(f"{name}={value}" for name, value in attempt.keywords.items())

    peers = {}
    for factory, factors in (
        ("PCA128,IVF256,SQ8,RFlat", (2, 3)),
        ("PCA128,IVF256,PQ64x4fs,RFlat", (7, 8, 10, 12)),
    ):
        search = ours(vectors, name="faiss", factory=factory)
        attempt = quickest(search, "nprobe", range(12, 30), [{"k_factor": factor} for factor in factors])
        peers[f"FAISS `{factory}` {label(attempt)}"] = attempt
    attempt = quickest(ours(vectors, name="faiss", factory="HNSW16"), "ef_search", range(44, 200, 4), [{}])
    peers[f"FAISS `HNSW16` {label(attempt)}"] = attempt
    own = {pca: quickest(ours(vectors, pca=pca, rerank=1), "rerank", range(20, 100), [{}]) for pca in (48, 56, 64, 72)}
    pca = min(own, key=lambda pca: timed(own[pca]))
    race(f"`linear` pca={pca} {label(own[pca])}, MNIST, recall 0.99", own[pca], peers)


def headline():
    header(*COLUMNS)
    vectors, queries = mnist()
    race_with_build("`linear`, MNIST, build included", vectors, queries, "euclidean")
    for metric in ("cosine", "inner_product"):
        race_with_build(f"100,000 x 384 unit vectors, {metric}", *gaussian(100_000, 384, 10_000, True), metric)
    race_with_build("200,000 x 96 Gaussian", *gaussian(200_000, 96, 10_000), "euclidean")
    singly = [partial(in_batches, build(vectors), queries[:100], 1) for build in (ours, flat)]
    race("MNIST, 100 queries one at a time", singly[0], {"FAISS Flat": singly[1]})
    for metric in ("manhattan", "chebyshev"):
        race_with_build(f"MNIST, {metric}, 1,000 queries", vectors, queries[:1000], metric)
    reduced()


def awkward_data():
    header(*COLUMNS)
    for kind in (
        "huge column",
        "far clusters",
        "heavy tails",
        "duplicates",
        "tiny",
        "huge",
        "every magnitude",
    ):
        race_with_build(
            f"{kind}, 100,000 x 128",
            *awkward(kind, 100_000, 128, 3000),
            "euclidean",
            peers=[("FAISS Flat", flat)],
        )


def cliffs():
    header(*COLUMNS)
    vectors, queries = sentences()
    for k in (1, 10, 100, 1000):
        race_with_build(f"sentence embeddings, cosine, k = {k}", vectors, queries, "cosine", k)
    for data, name in (
        ((vectors, queries), "sentence embeddings"),
        (gaussian(50_000, 16, 200), "50,000 x 16"),
    ):
        for size in (1, 8, 100):
            searches = [
                partial(in_batches, build(data[0]), data[1][: 100 + size], size) for build in (ours, flat, brute)
            ]
            race(
                f"{name}, batches of {size}",
                searches[0],
                {"FAISS Flat": searches[1], "scikit-learn": searches[2]},
            )
    iris = nearbench.load_dataset("iris")
    queries = np.tile(iris.queries.astype(np.float32), (1000, 1))[:10_000]
    searches = [partial(in_batches, build(iris.vectors.astype(np.float32)), queries, 1) for build in (ours, flat)]
    race("iris, 10,000 queries one at a time", searches[0], {"FAISS Flat": searches[1]})
    for columns in (2, 16, 64):
        data = gaussian(min(200_000, 40_000_000 // columns), columns, 2000)
        for k in (10, 1000):
            race_with_build(f"{len(data[0]):,} x {columns}, k = {k}", *data, "euclidean", k)
    for dtype, low in ((np.uint8, 0), (np.int8, -128), (np.float64, 0.5)):
        data = (RANDOM.integers(0, 256, (102_000, 128)) + low).astype(dtype)
        race_with_build(f"100,000 x 128 {dtype.__name__}", data[:100_000], data[100_000:], "euclidean")


def wide():
    """Noise in every column is the worst case for the bounds."""
    header("1,000 queries, search only", *COLUMNS[1:])
    for columns in (1024, 3072, 4096):
        for kind, (vectors, queries) in (
            ("embeddings", wide_sentences(30_000, columns)),
            ("Gaussian", gaussian(40_000_000 // columns, columns, 1000)),
        ):
            own, peer = ours(vectors), flat(vectors)
            assert_nearest(vectors, queries[:1], "euclidean", own(queries, 100)[:1])
            for k in (10, 100, 1000):
                work = f"{len(vectors):,} x {columns:,} {kind}, k = {k:,}"
                race(work, partial(own, queries, k), {"FAISS Flat": partial(peer, queries, k)})


def scale():
    header("Mapped rows x 128, 1,000 queries", "Seconds", "Own memory, MB", "Data, MB")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (200_000, 2_000_000):
            vectors, queries = gaussian(rows, 128, 1000)
            np.save(path := Path(folder, "base.npy"), vectors)
            search = partial(nearbench.exact_neighbors, np.load(path, mmap_mode="r"), queries, threads=THREADS)
            seconds = timed(search)
            tracemalloc.start()
            search()
            row(f"{rows:,}", seconds, tracemalloc.get_traced_memory()[1] / 1e6, vectors.nbytes / 1e6)
            tracemalloc.stop()


chosen({"headline": headline, "trees": trees, "awkward": awkward_data, "cliffs": cliffs, "wide": wide, "scale": scale})

"""`tune`, given a tenth of a wide hand-made grid's time, beside that grid.

Sections: mnist, sentences, low, clustered. The choice shown is that of the worst attempt.
"""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w

import nearbench
from common import SENTENCES, THREADS, chosen, header, row, timed
from nearbench.index.settings import point_name

ATTEMPTS = 3
EFFORTS = [10, 14, 20, 28, 40, 56, 80, 120, 200, 400]
PROBES = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128]
EVERYWHERE = [
    {"name": "linear"},
    {"name": "faiss", "factory": ["IVF256,Flat", "IVF1024,Flat"], "nprobe": PROBES[:10]},
    {"name": "faiss", "factory": ["HNSW16", "HNSW32"], "ef_search": EFFORTS},
    {"name": "hnswlib", "m": [8, 16], "ef_search": EFFORTS},
    {"name": "usearch", "ef_search": EFFORTS},
    {"name": "annoy", "trees": [10, 50], "search_k": [100, 300, 1000, 3000, 10_000]},
]


def reduced(dimensions, factories):
    return [
        {"name": "linear", "pca": dimensions, "rerank": [10, 14, 20, 28, 40, 56, 80, 120]},
        {"name": "faiss", "factory": factories, "nprobe": PROBES, "k_factor": [2, 4, 8]},
        {
            "name": "faiss",
            "factory": "HNSW16",
            "pca": dimensions[1:4:2],
            "rerank": [20, 40],
            "ef_search": EFFORTS[:8],
        },
    ]


def seconds_in_turns(rivals, data, metric):
    built, queries = [nearbench.create(index, **params) for index, params in rivals], data.queries.astype(np.float32)
    for index in built:
        index.build(data.vectors, metric, THREADS)
    return np.median([[timed(partial(index.search, queries), 0.4, 99) for index in built] for _ in range(5)], axis=0)


def compare(title, dataset, indexes):
    data, metric = nearbench.load_dataset(dataset["source"]), dataset.get("metric", "euclidean")
    header(title, "Grid's best", "Tuner's choice", "Throughput, tuner over grid", "Tuner's time over grid's")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "grid.toml").write_text(tomli_w.dumps({"dataset": [dataset], "index": EVERYWHERE + indexes}))
        began = time.perf_counter()
        grid = nearbench.run(folder / "grid.toml", folder / "grid", threads=THREADS)
        grid_s = time.perf_counter() - began
        tune = partial(nearbench.tune, dataset["source"], metric=metric, threads=THREADS, budget=grid_s / 11)
        for recall in (0.9, 0.99):
            choices, tune_s = [], 0
            for attempt in range(ATTEMPTS):
                began = time.perf_counter()
                tuned = tune(recall, out=folder / f"tune-{recall}-{attempt}")
                tune_s = max(tune_s, time.perf_counter() - began)
                choices.append((tuned.index, tuned.params))
            # All are timed again, in turns: noise may have misranked the grid's leaders, and flatters the first.
            leaders = grid[grid.recall_low >= recall].nlargest(3, "qps")
            leaders = list(zip(leaders["index"], map(json.loads, leaders.params), strict=True))
            ours, theirs = np.split(seconds_in_turns(choices + leaders, data, metric), [ATTEMPTS])
            row(
                f"recall {recall}",
                f"`{point_name(*leaders[theirs.argmin()])}`",
                f"`{point_name(*choices[ours.argmax()])}`",
                ", ".join(f"{theirs.min() / seconds:.2f}" for seconds in sorted(ours, reverse=True)),
                f"{tune_s:.1f} s / {grid_s:.0f} s, {len(grid)} points",
            )


chosen({
    "mnist": lambda: compare(
        "MNIST", {"source": "mnist"},
        reduced([24, 32, 48, 64, 96], ["PCA128,IVF256,SQ8,RFlat", "PCA128,IVF256,PQ64x4fs,RFlat"]),
    ),
    "sentences": lambda: compare(
        "Sentence embeddings", {"source": str(SENTENCES), "metric": "cosine"},
        reduced([64, 96, 128, 192, 256], ["IVF256,PQ192x4fs,RFlat", "IVF1024,PQ96x4fs,RFlat"]),
    ),
    "low": lambda: compare(
        "200,000 x 8 uniform", {"source": "uniform:200000x8"},
        [{"name": "kdtree", "leaf_size": [16, 32, 64, 128, 256, 512]}, {"name": "sklearn", "algorithm": "kd_tree"}],
    ),
    "clustered": lambda: compare(
        "120,000 x 128 clustered", {"source": "clustered:120000x128"},
        reduced([16, 24, 32, 64, 96], ["IVF256,PQ64x4fs,RFlat", "IVF1024,PQ64x4fs,RFlat"]),
    ),
})  # fmt: skip

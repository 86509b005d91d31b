"""`tune`, given a tenth of a wide hand-made grid's time, beside that grid. Sections: mnist, sentences, low."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w

import nearbench
from common import SENTENCES, THREADS, chosen, header, row, timed
from nearbench.report.verdict import point_name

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


def compare(title, dataset, indexes):
    data, metric = nearbench.load_dataset(dataset["source"]), dataset.get("metric", "euclidean")
    header(title, "Grid's best", "Tuner's choice", "Throughput, tuner over grid", "Tuner's time over grid's")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "grid.toml").write_text(tomli_w.dumps({"dataset": [dataset], "index": EVERYWHERE + indexes}))
        began = time.perf_counter()
        grid = nearbench.run(folder / "grid.toml", folder / "grid", threads=THREADS)
        grid_s = time.perf_counter() - began
        for recall in (0.9, 0.99):
            began = time.perf_counter()
            tuned = nearbench.tune(
                dataset["source"],
                recall,
                metric=metric,
                threads=THREADS,
                budget=grid_s / 10.5,
                out=folder / "tune",
            )
            tune_s = time.perf_counter() - began
            best = grid[grid.recall_low >= recall].sort_values("qps").iloc[-1]
            # Both are timed again, in turns: the best of many noisy figures flatters itself.
            rivals = [(best["index"], json.loads(best.params)), (tuned.index, tuned.params)]
            built = [nearbench.create(index, **params) for index, params in rivals]
            for index in built:
                index.build(data.vectors, metric, THREADS)
            queries = data.queries.astype(np.float32)
            seconds = np.median([[timed(partial(i.search, queries), 0.4, 99) for i in built] for _ in range(5)], axis=0)
            names = [f"`{point_name(*rival)}`" for rival in rivals]
            row(
                f"recall {recall}",
                *names,
                f"{seconds[0] / seconds[1]:.2f}",
                f"{tune_s:.0f} s / {grid_s:.0f} s, {len(grid)} points",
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
})  # fmt: skip

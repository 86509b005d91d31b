"""`tune`, given an eleventh of a wide grid's time, beside that grid. Install the extra `all` first.

Sections: packages, filtered, patches, pixels, topics, descriptors.
"""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import nearbench
from common import ROOT, THREADS, chosen, header, row, timed
from field_grids import CANDIDATES, PROBES, grids
from nearbench.base.text import parse_bytes
from nearbench.index.settings import point_name

RECALL = 0.95
ROWS = 14_000
QUERIES = 1500
PACKAGES = ROOT / "experiments" / "data" / "packages.parquet"
# Those that `tune` tries without being told to.
LIBRARIES = ["faiss", "rabitq", "lorann", "annoy", "hnswlib", "usearch"]
LIBRARIES += ["voyager", "nmslib", "svs", "deglib", "ngt", "pynndescent"]
FOLDER = Path((scratch := tempfile.TemporaryDirectory()).name)


def photograph(name):
    import skimage.data

    return np.asarray(Image.open(Path(skimage.data.__file__).parent / name).convert("RGB"), np.float32)


def saved(name, rows, count=ROWS):
    np.save(FOLDER / f"{name}.npy", np.random.default_rng(0).permutation(rows)[:count])
    return {"source": str(FOLDER / f"{name}.npy"), "holdout": QUERIES}


def patches():
    """Colour patches of 4 x 4 pixels that do not overlap."""
    windows = [sliding_window_view(photograph(name), (4, 4, 3))[::4, ::4] for name in ("astronaut.png", "coffee.png")]
    return saved("patches", np.concatenate([each.reshape(-1, 48) for each in windows]))


def pixels():
    """Each pixel's colour and place."""
    image = photograph("chelsea.png")
    return saved("pixels", np.dstack([image, *np.indices(image.shape[:2], np.float32)]).reshape(-1, 5))


def descriptors():
    """DAISY descriptors, which are much like SIFT's. There are enough for the tuner to take two sizes of sample."""
    from skimage.feature import daisy

    names = "astronaut.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"
    found = [daisy(photograph(name).mean(axis=2) / 255, 4, rings=2, histograms=4) for name in names]
    return saved("descriptors", np.concatenate([grid.reshape(-1, 72) for grid in found]).astype(np.float32), 50_000)


def topics():
    """Latent semantic analysis of the descriptions of Debian's packages."""
    counts = TfidfVectorizer(min_df=3).fit_transform(pd.read_parquet(PACKAGES).description.drop_duplicates())
    rows = TruncatedSVD(96, random_state=0).fit_transform(counts[counts.getnnz(axis=1) > 0])
    return saved("topics", rows.astype(np.float32)) | {"metric": "cosine"}


def packages():
    table = pd.read_parquet(PACKAGES).sample(ROWS, random_state=0)
    table.to_parquet(FOLDER / "packages.parquet")
    return {"source": str(FOLDER / "packages.parquet"), "holdout": QUERIES, "metric": "cosine"}


def wide_grid(rows, columns):
    """Every build of field.py's grids, and ours. Where two search parameters cross, each takes every other value."""
    tables = [
        {"name": name} | table for name in LIBRARIES for table in grids(rows, columns)[name] if all(table.values())
    ]
    for table in tables:
        crossed = [key for key in ("nprobe", "probes", "k_factor", "candidates") if key in table]
        if len(crossed) == 2:
            table |= {key: table[key][1::2] for key in crossed}
    widths = [width for width in (columns // 8, columns // 4, columns // 2) if width >= 8]
    ours = [{"name": "linear"}, {"name": "cells", "probes": [*range(1, 12), *PROBES[6:]]}]
    if widths:
        ours.append({"name": "linear", "pca": widths, "rerank": [0, 10, *CANDIDATES[:6]]})
        ours.append({"name": "cells", "pca": widths, "rerank": [0, 20, 40], "probes": PROBES[:12]})
    if columns <= 64:
        ours.append({"name": "kdtree", "leaf_size": [16, 32, 64, 128, 256]})
    return ours + tables


def seconds_in_turns(rivals, data, metric, where):
    queries = data.queries.astype(np.float32)
    searches = []
    for name, params in rivals:
        index = nearbench.create(name, **params)
        index.build(data.vectors, metric, THREADS)
        if where:
            prepared = index.prepare_filter(nearbench.rows_where(data, where))
            searches.append(partial(index.search_where, queries, 10, prepared))
        else:
            searches.append(partial(index.search, queries))
    return np.median([[timed(search, 0.2, 99) for search in searches] for _ in range(5)], axis=0)


def run_grid(dataset, data, where):
    """Its points are timed briefly, so that the tuner's share of the time is a small one."""
    experiment = {"search_time": 0.3, "repeat_time": 0.01, "rounds": 0, "dataset": [dataset]}
    experiment["index"] = wide_grid(*data.vectors.shape)
    (FOLDER / "grid.toml").write_text(tomli_w.dumps(experiment))
    began = time.perf_counter()
    grid = nearbench.run(FOLDER / "grid.toml", tempfile.mkdtemp(dir=FOLDER), threads=THREADS, where=where)
    return grid, time.perf_counter() - began


def compare(title, dataset, cases):
    """Each case is a filter or None, with the memory limits to try under it."""
    data = nearbench.load_dataset(dataset["source"], holdout=dataset.get("holdout"))
    metric = dataset.get("metric", "euclidean")
    header(title, "Grid's best", "Tuner's choice", "Lead", "Tuner, s", "Grid, s", "Grid's points")
    for where, limits in cases.items():
        grid, grid_s = run_grid(dataset, data, where)
        for limit in limits:
            began = time.perf_counter()
            options = {"max_memory": limit, "where": where, "threads": THREADS, "out": tempfile.mkdtemp(dir=FOLDER)}
            tuned = nearbench.tune(**dataset, recall=RECALL, budget=grid_s / 11, **options)
            tune_s = time.perf_counter() - began
            fitting = grid[grid.index_bytes <= parse_bytes(limit)] if limit else grid
            # All are timed again, in turns: noise may have misranked the grid's leaders, and flatters the first.
            best = fitting[fitting.recall_low >= RECALL].nlargest(3, "qps")
            leaders = list(zip(best["index"], map(json.loads, best.params), strict=True))
            choices = [(tuned.index, tuned.params)] if tuned.index else []
            seconds = seconds_in_turns(leaders + choices, data, metric, where)
            theirs = seconds[: len(leaders)]
            row(
                f"`{where}`" if where else f"within {limit}" if limit else "no limit",
                f"`{point_name(*leaders[theirs.argmin()])}`",
                f"`{point_name(*choices[0])}`" if choices else "none",
                f"{theirs.min() / seconds[-1]:.2f}x" if choices else "0",
                tune_s,
                grid_s,
                len(grid),
            )


chosen(
    {
        "packages": lambda: compare("14,000 x 384 embeddings", packages(), {None: [None, "9MB"]}),
        "filtered": lambda: compare("The same, under a filter", packages(), {"size_kb < 100": [None]}),
        "patches": lambda: compare("14,000 x 48 patches", patches(), {None: [None]}),
        "pixels": lambda: compare("14,000 x 5 pixels", pixels(), {None: [None]}),
        "topics": lambda: compare("14,000 x 96 topics", topics(), {None: [None, "3MB"]}),
        "descriptors": lambda: compare("50,000 x 72 descriptors", descriptors(), {None: [None]}),
    }
)

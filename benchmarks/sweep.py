"""Each command and public function beside plain library calls. Sections: functions, commands, scale."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import faiss
import h5py
import numpy as np
import pandas as pd
import psutil
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import nearbench
from common import THREADS, chosen, command, header, row, timed

SHAPES = ((3000, 21), (30_000, 173), (300_000, 173))


def made(rows, columns):
    data = nearbench.load_dataset(f"clustered:{rows}x{columns}", holdout=2000, seed=7)
    return data.vectors, data.queries, data.labels


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def through_create(vectors, queries):
    index = nearbench.create("faiss", factory="IVF64,Flat", nprobe=4)
    index.build(vectors, "euclidean", THREADS)
    return index.search(queries, 10)


def plain_ivf(vectors, queries):
    index = faiss.index_factory(vectors.shape[1], "IVF64,Flat")
    index.train(vectors)
    index.add(vectors)
    index.nprobe = 4
    return index.search(queries, 10)


def plain_truth(vectors, queries, path):
    with h5py.File(path, "w") as file:
        file["train"], file["test"] = vectors, queries
        file["distances"], file["neighbors"] = faiss.knn(queries, vectors, 100)


def pairs(vectors, queries, labels, folder):
    def fitted(model):
        return lambda: model().fit(vectors, labels).predict(queries)

    frame = pd.DataFrame(vectors).add_prefix("c")
    return {
        "`exact_neighbors`, beside `faiss.knn`": (
            lambda: nearbench.exact_neighbors(vectors, queries),
            lambda: faiss.knn(queries, vectors, 10),
        ),
        "`create`, build and search, beside the same FAISS calls": (
            partial(through_create, vectors, queries),
            partial(plain_ivf, vectors, queries),
        ),
        "`KNNClassifier`, beside scikit-learn's": (fitted(nearbench.KNNClassifier), fitted(KNeighborsClassifier)),
        "`KNNRegressor`, beside scikit-learn's": (fitted(nearbench.KNNRegressor), fitted(KNeighborsRegressor)),
        "`load_dataset` of a DataFrame, beside `to_numpy` and `isfinite`": (
            lambda: nearbench.load_dataset(frame, queries),
            lambda: np.isfinite(np.ascontiguousarray(frame.to_numpy())).all(),
        ),
        "`write_truth`, beside `faiss.knn` and h5py": (
            lambda: nearbench.write_truth(vectors, folder / "ours.hdf5", queries=queries),
            partial(plain_truth, vectors, queries, folder / "plain.hdf5"),
        ),
    }


def functions():
    figures = {}
    for shape in SHAPES:
        with scratch() as folder:
            for name, (ours, plain) in pairs(*made(*shape), folder).items():
                seconds = timed(ours)
                figures.setdefault(name, []).append(f"{seconds:.3f} s, {timed(plain) / seconds:.2f}x")
    header(
        "Our time and lead",
        *(f"{rows:,} x {columns}" for rows, columns in SHAPES),
    )
    for name, cells in figures.items():
        row(name, *cells)


def command_lines(source, folder):
    """With two quick indexes, so that the harness's own share shows."""
    indexes = "--index", "linear", "--index", "cells"
    out = "--out", folder / "out"
    other = "--out", folder / "other"
    return {
        "`run`": ["run", source, *indexes, *out],
        "`run`, again": ["run", source, *indexes, *out],
        "`report`, HTML": ["report", folder / "out"],
        "`report`, Markdown": ["report", folder / "out", "--output", folder / "report.md"],
        "`diff`": ["diff", folder / "out", folder / "out"],
        "`run --where`": ["run", source, *indexes, "--where", "label == query.label", *other],
        "`run --updates`, of `cells`": ["run", source, "--index", "cells", "--updates", "sliding_window", *other],
        "`tune`, with a budget of 20 s": ["tune", source, "--recall", 0.9, "--budget", 20, *other],
        "`build`, of `cells`": ["build", source, "--index", "cells", "--output", folder / "index"],
        "`truth`": ["truth", source, "--output", folder / "truth.hdf5"],
        "`check faiss`": ["check", "faiss"],
        "`list`": ["list"],
    }


def commands():
    figures = {}
    for shape in SHAPES:
        with scratch() as folder:
            vectors, _, labels = made(*shape)
            pd.DataFrame({"emb": list(vectors), "label": labels}).to_parquet(source := folder / "data.parquet")
            cells = {name: command(*arguments) for name, arguments in command_lines(source, folder).items()}
        for name, cell in cells.items():
            figures.setdefault(name, []).append(cell)
    header("Seconds", *(f"{rows:,} x {columns}" for rows, columns in SHAPES))
    for name, cells in figures.items():
        row(name, *cells)


def scale():
    header(
        "Rows x 128",
        "Data, MB",
        "Queries",
        "Whole run, s",
        "Parent's peak, MB",
        "Worker's peak, MB",
        "Index, MB",
        "Queries/s",
    )
    for rows in (100_000, 1_000_000, 10_000_000):
        with scratch() as folder:
            base, random = (
                np.lib.format.open_memmap(folder / "base.npy", "w+", np.float32, (rows, 128)),
                np.random.default_rng(0),
            )
            for first in range(0, rows, 100_000):
                base[first : first + 100_000] = random.standard_normal((100_000, 128), np.float32)
            base.flush()
            began, peaks = time.perf_counter(), [0, 0]
            (folder / "one.toml").write_text('[[dataset]]\nsource = "base.npy"\n[[index]]\nname = "linear"\n')
            arguments = ["run", folder / "one.toml", "--out", folder / "out"]
            parent = psutil.Popen(
                [sys.executable, "-m", "nearbench", *arguments],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            while parent.poll() is None:
                with suppress(psutil.Error):
                    now = (
                        parent.memory_info().rss,
                        max((child.memory_info().rss for child in parent.children(recursive=True)), default=0),
                    )
                    peaks = list(map(max, peaks, now, strict=True))
                time.sleep(0.02)
            result = nearbench.load_results(folder / "out").iloc[0]
            sizes = (size / 1e6 for size in (*peaks, float(result.index_bytes)))
            row(
                f"{rows:,}",
                base.nbytes / 1e6,
                f"{result.n_queries_total:,}",
                time.perf_counter() - began,
                *sizes,
                float(result.qps),
            )


chosen({"functions": functions, "commands": commands, "scale": scale})

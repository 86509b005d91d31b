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
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import nearbench
from common import SENTENCES, THREADS, chosen, command, header, row, timed
from nearbench.results.outcome import Outcome
from nearbench.results.store import open_folder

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
        "`exact_neighbors` / `faiss.knn`": (
            lambda: nearbench.exact_neighbors(vectors, queries),
            lambda: faiss.knn(queries, vectors, 10),
        ),
        "`create`, build and search / the same FAISS calls": (
            partial(through_create, vectors, queries),
            partial(plain_ivf, vectors, queries),
        ),
        "`KNNClassifier` / scikit-learn's": (fitted(nearbench.KNNClassifier), fitted(KNeighborsClassifier)),
        "`KNNRegressor` / scikit-learn's": (fitted(nearbench.KNNRegressor), fitted(KNeighborsRegressor)),
        "`load_dataset` of a DataFrame / `to_numpy` and `isfinite`": (
            lambda: nearbench.load_dataset(frame, queries),
            lambda: np.isfinite(np.ascontiguousarray(frame.to_numpy())).all(),
        ),
        "`write_truth` / `faiss.knn` and h5py": (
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
                figures.setdefault(name, []).append(f"{seconds:.3f} s, {seconds / timed(plain):.2f}x")
    header(
        "Ours / plain: our time, and over the plain calls'",
        *(f"{rows:,} x {columns}" for rows, columns in SHAPES),
    )
    for name, cells in figures.items():
        row(name, *cells)


def measuring_s(out):
    """The seconds of a run that were builds and timed searches: the work that was asked for."""
    shown = open_folder(out)
    outcomes = [shown.store.load(Outcome, entry.file) for entry in shown.run.points if entry.status == "ok"]
    clocks = [phase.clocks for outcome in outcomes for phase in outcome.phases]
    searching_s = sum(each.batch_s.sum() + each.probe_s.sum() + each.single_s.sum() for each in clocks)
    return searching_s + sum({outcome.build.build_s for outcome in outcomes})


def commands():
    figures = {}
    for shape in SHAPES:
        with scratch() as folder:
            vectors, _, labels = made(*shape)
            pd.DataFrame({"emb": list(vectors), "label": labels}).to_parquet(source := folder / "data.parquet")
            out = folder / "out"
            seconds = command("run", source, "--out", out)
            cells = {"run": f"{seconds:.1f} s, {measuring_s(out) / seconds:.0%} measuring"}
            for name, arguments in {
                "run, again": ["run", source, "--out", out],
                "report, HTML": ["report", out],
                "report, Markdown": ["report", out, "--output", folder / "report.md"],
                "diff": ["diff", out, out],
                "truth": ["truth", source, "--output", folder / "truth.hdf5"],
                "knn, one metric and scaling": [
                    "knn",
                    source,
                    "--metric",
                    "euclidean",
                    "--scaling",
                    "none",
                    "--out",
                    out,
                ],
                "tune, budget 20 s": ["tune", source, "--recall", 0.9, "--budget", 20, "--out", out],
                "check faiss": ["check", "faiss"],
                "list": ["list"],
            }.items():
                cells[name] = f"{command(*arguments):.1f} s"
        for name, cell in cells.items():
            figures.setdefault(name, []).append(cell)
    header("Command", *(f"{rows:,} x {columns}" for rows, columns in SHAPES))
    for name, cells in figures.items():
        row(name, *cells)
    header("Command", "Seconds", "Target")
    with scratch() as folder:
        load_iris(as_frame=True).frame.to_csv(folder / "iris.csv", index=False)
        row("`run` of a 150-row CSV", command("run", folder / "iris.csv", "--out", folder / "a"), "10")
        row(
            "`run` of 101,000 x 384 embeddings",
            command("run", SENTENCES, "--metric", "cosine", "--out", folder / "b"),
            "120",
        )
        row("`truth mnist`", command("truth", "mnist", "--output", folder / "mnist.hdf5"), "3")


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
                        sum(child.memory_info().rss for child in parent.children()),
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

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearbench import (
    Count,
    Ids,
    Settings,
    Unsupported,
    Vectors,
    check_expected,
    list_count,
    probes_by_depth,
    stow,
    unit_rows,
    unstow,
)

METRICS = {"euclidean": "squared_l2", "cosine": "dot_product", "inner_product": "dot_product"}
FEWEST_ROWS = 16


class Notes(NamedTuple):
    ids: Ids | None  # of an index that will change


class Scann:
    """ScaNN: a tree of leaves, 4-bit codes of `span` columns each, and exact re-ordering."""

    metrics = tuple(METRICS)
    # It has no wheel for a later Python.
    requires = ("scann==1.4.2", "python<3.14")

    def __init__(self, leaves: Count | None = None, span: Count = 2, anisotropy: float = 0.2) -> None:
        self.leaves = leaves
        self.span = span
        self.anisotropy = anisotropy
        self.will_change = False

    def expect_updates(self, most_rows: int) -> None:
        self.will_change = True

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        from scann import scann_ops_pybind

        rows, columns = vectors.shape
        leaves = self.leaves or list_count(rows, 1)
        if rows < max(FEWEST_ROWS, leaves):
            raise Unsupported(f"ScaNN needs at least {max(FEWEST_ROWS, leaves)} rows here, and there are {rows}")
        is_cosine = self.is_cosine = metric == "cosine"
        builder = scann_ops_pybind.builder(unit_rows(vectors) if is_cosine else vectors, 10, METRICS[metric])
        builder.set_n_training_threads(threads)
        # A spherical tree scales inserted rows to length 1.
        is_spherical = is_cosine or (metric == "inner_product" and not self.will_change)
        builder.tree(leaves, 1, max(100_000, 50 * leaves), spherical=is_spherical, quantize_centroids=True)
        # The threshold is a dot product of unit rows, and means nothing for others.
        builder.score_ah(min(self.span, columns), self.anisotropy if is_cosine else math.nan)
        self.index = builder.reorder(100).build(docids=list(range(rows)) if self.will_change else None)
        self.index.set_num_threads(threads)
        self.threads = threads

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        check_expected(self.will_change, "ScaNN")
        self.index.upsert(ids.tolist(), unit_rows(vectors) if self.is_cosine else vectors, batch_size=256)

    def delete(self, ids: Ids) -> None:
        check_expected(self.will_change, "ScaNN")
        self.index.delete(ids.tolist())

    def save(self, folder: Path) -> None:
        # The Python wrapper's own `serialize` would pickle the ids.
        self.index.searcher.serialize(str(folder), True)  # with relative paths
        stow(Notes(np.array(self.index.docids, np.int64) if self.will_change else None), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        from scann import scann_ops_pybind

        ids = unstow(Notes, folder, "notes").ids
        self.will_change = ids is not None
        self.is_cosine = metric == "cosine"
        # `load_searcher` would unpickle any file of ids that it found in the folder.
        assets = (folder / "scann_assets.pbtxt").read_text(encoding="utf-8")
        searcher = scann_ops_pybind.scann_pybind.ScannNumpy(str(folder), assets)
        self.index = scann_ops_pybind.ScannSearcher(searcher, None if ids is None else ids.tolist())
        self.index.set_num_threads(threads)
        self.threads = threads

    def search(self, queries: Vectors, k: int, *, probes: Count = 16, candidates: Count = 100) -> Ids:
        settings = k, max(candidates, k), probes
        if len(queries) == 1 or self.threads == 1:
            ids, distances = self.index.search_batched(queries, *settings)
        else:
            share = min(256, math.ceil(len(queries) / self.threads))
            ids, distances = self.index.search_batched_parallel(queries, *settings, batch_size=share)
        return np.where(np.isnan(distances), -1, np.asarray(ids, np.int64))  # it pads with id 0

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        if rows < FEWEST_ROWS:
            return []
        leaves = list_count(rows, 1)
        return [
            {"leaves": leaves, "span": [2, 4], "probes": probes, "candidates": k * depth}
            for probes, depth in probes_by_depth(leaves, (2, 4, 10, 80))
        ]

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import svs

from nearbench import (
    Array,
    Count,
    Ids,
    ScratchFolder,
    Settings,
    SharedSetting,
    Vectors,
    check_expected,
    check_fits_half,
    counted,
    effort_ladder,
    stow,
    unit_rows,
    unstow,
)

METRICS = {"euclidean": svs.DistanceType.L2, "cosine": svs.DistanceType.MIP, "inner_product": svs.DistanceType.MIP}

# Its docs ask for the graph to be mended after many deletions. Here that is this share of the rows.
MOST_DELETED = 0.1


class Notes(NamedTuple):
    will_change: bool


def _parts(folder: Path | str) -> list[str]:
    return [f"{folder}/{part}" for part in ("config", "graph", "data")]


def _is_padding(ids: Ids, distances: Array) -> Array:
    """A short answer ends in id 0 at distance 0. Row 0 can truly be at that distance, but only once, and first."""
    is_blank = (ids == 0) & (distances == 0)
    is_trailing = np.logical_and.accumulate(is_blank[:, ::-1], axis=1)[:, ::-1]
    return is_trailing & ~(counted(ids) & (np.abs(distances).cumsum(axis=1) == 0))


class Svs:
    """Intel's Scalable Vector Search: a Vamana graph. LVQ and LeanVec are left out, for they need an Intel CPU."""

    metrics = tuple(METRICS)

    def __init__(self, dtype: Literal["f32", "f16"] = "f32", degree: Count = 32, build_window: Count = 200) -> None:
        self.dtype = dtype
        self.parameters = svs.VamanaBuildParameters(graph_max_degree=degree, window_size=build_window)
        self.will_change = False

    def expect_updates(self, most_rows: int) -> None:
        self.will_change = True

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self._start(metric)
        rows = self._prepared(vectors)
        if self.dtype == "f16":
            rows = rows.astype(np.float16)
        self.index = svs.Vamana.build(self.parameters, rows, METRICS[metric], num_threads=threads)
        if self.will_change:
            # By way of its files, since a dynamic index can be built only in float32.
            with ScratchFolder() as scratch:
                self.index.save(*_parts(scratch.path))
                self._read(scratch.path, metric, threads, debug_load_from_static=True)

    def _start(self, metric: str) -> None:
        self.normalises = metric == "cosine"
        self.window = SharedSetting()
        self.deleted = 0  # rows that the graph still leads through

    def _read(self, folder: Path | str, metric: str, threads: int, **options: bool) -> None:
        config, graph, data = _parts(folder)
        rows = svs.VectorDataLoader(data, svs.DataType.float16 if self.dtype == "f16" else svs.DataType.float32)
        kind = svs.DynamicVamana if self.will_change else svs.Vamana
        self.index = kind(config, svs.GraphLoader(graph), rows, METRICS[metric], num_threads=threads, **options)

    def save(self, folder: Path) -> None:
        """SVS first mends the graph around any deleted rows, which can change some answers."""
        self.index.save(*_parts(folder))
        self.deleted = 0
        stow(Notes(self.will_change), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.will_change = unstow(Notes, folder, "notes").will_change
        self._start(metric)
        self._read(folder, metric, threads)

    def _prepared(self, vectors: Vectors) -> Vectors:
        rows = unit_rows(vectors) if self.normalises else vectors
        if self.dtype == "f16":
            check_fits_half(rows)
        return rows

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        check_expected(self.will_change, "SVS")
        self.index.add(self._prepared(vectors), ids.astype(np.uint64))

    def delete(self, ids: Ids) -> None:
        check_expected(self.will_change, "SVS")
        self.index.delete(ids.astype(np.uint64))
        self.deleted += len(ids)
        if self.deleted > MOST_DELETED * self.index.size:
            self.index.consolidate()
            self.deleted = 0

    def _set_window(self, window: int) -> None:
        self.index.search_window_size = window

    def search(self, queries: Vectors, k: int, *, window: Count = 64) -> Ids:
        with self.window.at(max(window, k), self._set_window):
            ids, distances = self.index.search(queries, k)
        ids = ids.astype(np.int64)
        return ids if ids[:, -1].all() else np.where(_is_padding(ids, distances), -1, ids)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"dtype": "f16", "degree": [12, 32, 64], "window": effort_ladder(rows, k)}]

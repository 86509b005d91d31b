from pathlib import Path
from typing import NamedTuple

import hnswlib
import numpy as np

from nearbench import (
    Count,
    Ids,
    Settings,
    SharedSetting,
    Vectors,
    Where,
    as_many_as_found,
    effort_ladder,
    keywords,
    padded,
    stow,
    unstow,
)

METRICS = {"euclidean": "l2", "cosine": "cosine", "inner_product": "ip"}
USUAL_EFFORT = 64


class Notes(NamedTuple):
    columns: int
    live: int


class Hnswlib:
    """hnswlib's HNSW graph. Builds on more than one thread differ from run to run."""

    metrics = tuple(METRICS)

    def __init__(self, m: Count = 16, ef_construction: Count = 100, seed: int = 0) -> None:
        self.options = {"M": m, "ef_construction": ef_construction, "random_seed": seed}

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.index = hnswlib.Index(METRICS[metric], vectors.shape[1])
        self.index.init_index(len(vectors), allow_replace_deleted=True, **self.options)
        self.index.set_num_threads(threads)
        self.index.add_items(vectors, np.arange(len(vectors)))
        self.live = len(vectors)
        self.effort = SharedSetting()

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self.live += len(ids)
        if self.live > self.index.max_elements:
            self.index.resize_index(max(self.live, self.index.max_elements * 9 // 8))
        self.index.add_items(vectors, ids, replace_deleted=True)

    def delete(self, ids: Ids) -> None:
        for number in ids.tolist():
            self.index.mark_deleted(number)
        self.live -= len(ids)

    def recipe(self) -> str:
        return f"""
            import hnswlib

            index = hnswlib.Index({self.index.space!r}, vectors.shape[1])
            index.init_index(len(vectors), {keywords(self.options)})
            index.set_num_threads({self.index.num_threads})
            index.add_items(vectors)

            def search(queries, k, ef_search={USUAL_EFFORT}):
                index.set_ef(ef_search)
                return index.knn_query(queries, k)[0]
        """

    def save(self, folder: Path) -> None:
        self.index.save_index(str(folder / "index.bin"))
        stow(Notes(self.index.dim, self.live), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        columns, self.live = unstow(Notes, folder, "notes")
        self.index = hnswlib.Index(METRICS[metric], columns)
        self.index.load_index(str(folder / "index.bin"), allow_replace_deleted=True)
        self.index.set_num_threads(threads)
        self.effort = SharedSetting()

    def search(self, queries: Vectors, k: int, *, ef_search: Count = USUAL_EFFORT) -> Ids:
        with self.effort.at(ef_search, self.index.set_ef):
            return as_many_as_found(lambda rows, count: self.index.knn_query(rows, count)[0], queries, k, RuntimeError)

    def prepare_filter(self, where: Where) -> object:
        return where.mask.tobytes().__getitem__

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = USUAL_EFFORT) -> Ids:
        def search(rows: Vectors, count: int) -> Ids:
            # The filter needs the GIL, so its authors advise one thread.
            return self.index.knn_query(rows, count, num_threads=1, filter=where.form)[0]

        with self.effort.at(ef_search, self.index.set_ef):
            return padded(as_many_as_found(search, queries, min(k, len(where.ids)), RuntimeError), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"m": [8, 16], "ef_construction": 200, "ef_search": effort_ladder(rows, k)}]

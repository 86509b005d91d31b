from pathlib import Path
from typing import Any, Literal

import voyager

from nearbench import Count, Ids, Settings, Vectors, as_many_as_found, effort_ladder, writable

METRICS = {"euclidean": "Euclidean", "cosine": "Cosine", "inner_product": "InnerProduct"}
STORAGE = {"f32": "Float32", "e4m3": "E4M3"}


class Voyager:
    """Spotify's Voyager: an HNSW graph. Builds on more than one thread vary."""

    metrics = tuple(METRICS)

    def __init__(self, dtype: Literal["f32", "e4m3"] = "f32", m: Count = 12, ef_construction: Count = 200) -> None:
        storage = getattr(voyager.StorageDataType, STORAGE[dtype])
        self.options = {"storage_data_type": storage, "M": m, "ef_construction": ef_construction}

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows, columns = vectors.shape
        self.index = voyager.Index(getattr(voyager.Space, METRICS[metric]), columns, max_elements=rows, **self.options)
        self.index.add_items(writable(vectors), list(range(rows)), num_threads=threads)
        self.threads = threads

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self.index.add_items(writable(vectors), ids.tolist(), num_threads=self.threads)

    def delete(self, ids: Ids) -> None:
        for number in ids.tolist():
            self.index.mark_deleted(number)

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "index.voy"))

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.index = voyager.Index.load(str(folder / "index.voy"))
        self.threads = threads

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 64) -> Ids:
        def query(rows: Vectors, count: int) -> Any:
            return self.index.query(rows, count, self.threads, max(ef_search, count))[0]

        return as_many_as_found(query, writable(queries), k, voyager.RecallError)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"m": [8, 16], "ef_construction": 200, "ef_search": effort_ladder(rows, k)}]

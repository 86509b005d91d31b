import ctypes
import sys
from pathlib import Path
from typing import Literal

import numpy as np

from nearbench import Count, Ids, Settings, SharedSetting, Unsupported, Vectors, effort_ladder, keywords

if sys.platform == "linux":
    # usearch exports its own copy of this library, and a FAISS that binds to that copy crashes.
    ctypes.CDLL("libstdc++.so.6", mode=ctypes.RTLD_GLOBAL)

from usearch.index import Index

METRICS = {"euclidean": "l2sq", "cosine": "cos", "inner_product": "ip", "hamming": "hamming"}
USUAL_EFFORT = 64


class Usearch:
    """USearch's HNSW graph, storing vectors as `dtype` unless they are bits. Builds on more than one thread vary."""

    metrics = tuple(METRICS)

    def __init__(
        self, dtype: Literal["f32", "f16", "bf16", "i8"] = "f32", m: Count = 16, ef_construction: Count = 128
    ) -> None:
        self.options = {"dtype": dtype, "connectivity": m, "expansion_add": ef_construction}

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        if self.options["dtype"] == "i8" and metric != "cosine":
            raise Unsupported("usearch's i8 storage discards the length of a vector, so it suits cosine only")
        options = self.options | {"ndim": vectors.shape[1]}
        if metric == "hamming":
            options |= {"dtype": "b1", "ndim": 8 * vectors.shape[1]}
        self.metric = METRICS[metric]
        self.index = Index(metric=self.metric, **options)
        self.threads = threads
        self.effort = SharedSetting()
        self.insert(np.arange(len(vectors)), vectors)

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self.index.add(ids, vectors, threads=self.threads)

    def delete(self, ids: Ids) -> None:
        self.index.remove(ids, threads=self.threads)

    def _set_effort(self, effort: int) -> None:
        self.index.expansion_search = effort

    def recipe(self) -> str:
        return f"""
            import numpy as np
            from usearch.index import Index

            index = Index(ndim=vectors.shape[1], metric={self.metric!r}, {keywords(self.options)})
            index.add(np.arange(len(vectors)), vectors, threads={self.threads})

            def search(queries, k, ef_search={USUAL_EFFORT}):
                index.expansion_search = ef_search
                return index.search(queries, k, threads={self.threads}).keys.reshape(len(queries), -1)
        """

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "index.usearch"))

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.index = Index.restore(str(folder / "index.usearch"))
        self.index.expansion_add = self.options["expansion_add"]
        self.threads = threads
        self.effort = SharedSetting()

    def search(self, queries: Vectors, k: int, *, ef_search: Count = USUAL_EFFORT) -> Ids:
        with self.effort.at(ef_search, self._set_effort):
            matches = self.index.search(queries, k, threads=min(self.threads, len(queries)))
        ids = np.full((len(queries), k), -1)
        if len(queries) == 1:
            ids[0, : len(matches.keys)] = matches.keys
        else:
            np.copyto(ids, matches.keys, casting="unsafe", where=np.arange(k) < matches.counts[:, None])
        return ids

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        storage = {} if metric == "hamming" else {"dtype": "bf16"}
        return [{**storage, "m": [8, 16], "ef_construction": 128, "ef_search": effort_ladder(rows, k)}]

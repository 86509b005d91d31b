from contextlib import ExitStack
from typing import Any, Literal

import lancedb
import numpy as np
import pyarrow as pa
from lancedb import index

from nearbench import (
    Count,
    Ids,
    ScratchFolder,
    Settings,
    Unsupported,
    Vectors,
    effort_ladder,
    padded,
    pool_size,
    split_evenly,
)

METRICS = {"euclidean": "l2", "cosine": "cosine", "inner_product": "dot"}
METHODS: dict[str, Any] = {
    "hnsw_sq": index.IvfHnswSq,
    "ivf_flat": index.IvfFlat,
    "ivf_sq": index.IvfSq,
    "ivf_rq": index.IvfRq,
    "ivf_pq": index.IvfPq,
}


def _by_query(found: Any, queries: int) -> list[Ids]:
    """The rows of a batch come mixed, and those of a single query have no number."""
    owners = found["query_index"].to_numpy() if queries > 1 else np.zeros(len(found), int)
    ids = found["_rowid"].to_numpy()[np.lexsort((found["_distance"].to_numpy(), owners))]
    return np.split(ids, np.bincount(owners, minlength=queries).cumsum()[:-1])


class Lancedb:
    """LanceDB, in a temporary folder. The first build in a process fixes its number of threads."""

    metrics = tuple(METRICS)
    embedded = True

    def __init__(
        self,
        method: Literal["hnsw_sq", "ivf_flat", "ivf_sq", "ivf_rq", "ivf_pq"] = "hnsw_sq",
        lists: Count | None = None,
        m: Count | None = None,
    ) -> None:
        self.method = method
        self.options = {"num_partitions": lists} | ({"m": m} if m else {})
        if m and method != "hnsw_sq":
            raise Unsupported("LanceDB takes m only for hnsw_sq")
        self.open = ExitStack()

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows, columns = vectors.shape
        self.metric = METRICS[metric]
        # It works on all the queries of a call at once, whatever its pools' sizes.
        self.at_once = 1 if threads == 1 else 100
        self.scratch = self.open.enter_context(ScratchFolder())
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), columns)
        with pool_size(threads, "LANCE_CPU_THREADS", "RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS"):
            database = lancedb.connect(self.scratch.path)
            self.table = database.create_table("rows", pa.table({"vector": column}))
            self.table.create_index("vector", config=METHODS[self.method](self.metric, **self.options), name="graph")
        statistics = self.table.index_stats("graph")
        if not statistics or statistics.num_indexed_rows != rows:
            raise Unsupported(f"LanceDB leaves its {self.method} index empty on {rows} rows, and would only scan")
        if "ANN" not in self._query(vectors[:1], 1).explain_plan():
            raise RuntimeError("LanceDB's planner does not use the index for this search")

    def _query(self, queries: Vectors, k: int) -> Any:
        query: Any = self.table.search(queries)
        return query.distance_type(self.metric).limit(k).select(["_distance"]).with_row_id(True)

    def search(self, queries: Vectors, k: int, *, probes: Count = 20, ef_search: Count = 1, refine: Count = 2) -> Ids:
        answers = []
        for chunk in split_evenly(len(queries), 1, self.at_once):
            query = self._query(queries[chunk], k).nprobes(probes).refine_factor(refine).ef(max(ef_search, k * refine))
            answers += _by_query(query.to_arrow(), chunk.stop - chunk.start)
        return padded(answers, k)

    def memory_bytes(self) -> int:
        return self.scratch.disk_bytes()

    def close(self) -> None:
        self.open.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"method": "hnsw_sq", "m": [8, 20], "ef_search": effort_ladder(rows, k)}]

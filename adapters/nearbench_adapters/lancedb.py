import shutil
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import lancedb
import numpy as np
import pyarrow as pa
from lancedb import index

from nearbench import (
    Column,
    Condition,
    Count,
    Ids,
    OwnColumns,
    ScratchFolder,
    Settings,
    Unsupported,
    Vectors,
    Where,
    check_expected,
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
POOLS = "LANCE_CPU_THREADS", "RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS"


def _by_query(found: Any, key: str, queries: int) -> list[Ids]:
    """The rows of a batch come mixed, and those of a single query have no number."""
    owners = found["query_index"].to_numpy() if queries > 1 else np.zeros(len(found), int)
    ids = found[key].to_numpy()[np.lexsort((found["_distance"].to_numpy(), owners))]
    return np.split(ids, np.bincount(owners, minlength=queries).cumsum()[:-1])


def _scalar_index(column: Column) -> Any:
    """As LanceDB's manual advises."""
    if column.holds_lists:
        return index.LabelList()
    return index.Bitmap() if len(column.distinct) < 1000 else index.BTree()


def _condition(key: str, column: Column, test: Condition) -> str:
    """LanceDB takes only SQL text. The keys and the codes are nearbench's own, so no user's text enters it."""
    if column.holds_lists:
        return f"array_has_any({key}, {test.codes})"
    if test.is_listed:
        return f"{key} IN ({', '.join(map(str, test.codes))})"
    return f"({' OR '.join(f'{key} BETWEEN {low} AND {high - 1}' for low, high in test.spans)})"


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
        self.will_change = False
        self.open = ExitStack()
        self.columns = OwnColumns({})

    def set_attributes(self, columns: dict[str, Column]) -> None:
        self.columns = OwnColumns(columns)

    def expect_updates(self, most_rows: int) -> None:
        """Its own row ids change when it compacts its files, so the table then needs a column of ours."""
        self.will_change = True

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows, columns = vectors.shape
        self._start(metric, threads)
        table = {"vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), columns)}
        if self.will_change:
            table["id"] = np.arange(rows)
        for key, column in self.columns.by_key.items():
            table[key] = pa.array(column.cells(), pa.list_(pa.int64()) if column.holds_lists else pa.int64())
        with pool_size(threads, *POOLS):
            database = lancedb.connect(self.scratch.path)
            self.table = database.create_table("rows", pa.table(table))
            for key, column in self.columns.by_key.items():
                self.table.create_index(key, config=_scalar_index(column))
            self.table.create_index("vector", config=METHODS[self.method](self.metric, **self.options), name="graph")
        statistics = self.table.index_stats("graph")
        if not statistics or statistics.num_indexed_rows != rows:
            raise Unsupported(f"LanceDB leaves its {self.method} index empty on {rows} rows, and would only scan")
        if "ANN" not in self._query(vectors[:1], 1).explain_plan():
            raise RuntimeError("LanceDB's planner does not use the index for this search")

    def _start(self, metric: str, threads: int) -> None:
        self.metric = METRICS[metric]
        # It works on all the queries of a call at once, whatever its pools' sizes.
        self.at_once = 1 if threads == 1 else 100
        self.scratch = self.open.enter_context(ScratchFolder())

    def save(self, folder: Path) -> None:
        shutil.make_archive(str(folder / "database"), "tar", self.scratch.path)

    def load(self, folder: Path, metric: str, threads: int) -> None:
        """On a copy, since LanceDB reads its files as it searches, and writes every change to them."""
        self._start(metric, threads)
        shutil.unpack_archive(folder / "database.tar", self.scratch.path, filter="data")
        with pool_size(threads, *POOLS):
            self.table = lancedb.connect(self.scratch.path).open_table("rows")
            self.will_change = "id" in self.table.schema.names
            # Some of its pools start only with a search.
            self._query(np.ones((1, self.table.schema.field("vector").type.list_size), np.float32), 1).to_arrow()

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        check_expected(self.will_change, "LanceDB")
        rows = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        self.table.add(pa.table({"vector": rows, "id": ids}))
        # Until then, every search scans the new rows.
        self.table.optimize(cleanup_older_than=timedelta(0))

    def delete(self, ids: Ids) -> None:
        check_expected(self.will_change, "LanceDB")
        self.table.delete(f"id IN ({', '.join(map(str, ids.tolist()))})")

    def _query(self, queries: Vectors, k: int) -> Any:
        query: Any = self.table.search(queries)
        query = query.distance_type(self.metric).limit(k)
        return query.select(["id", "_distance"]) if self.will_change else query.select(["_distance"]).with_row_id(True)

    def search(self, queries: Vectors, k: int, *, probes: Count = 20, ef_search: Count = 1, refine: Count = 2) -> Ids:
        return self._search(queries, k, None, probes, ef_search, refine)

    def prepare_filter(self, where: Where) -> str:
        return f" {where.join} ".join(self.columns.translate(where, _condition))

    def search_where(
        self, queries: Vectors, k: int, where: Where, *, probes: Count = 20, ef_search: Count = 1, refine: Count = 2
    ) -> Ids:
        return self._search(queries, k, where.form, probes, ef_search, refine)

    def _search(self, queries: Vectors, k: int, passing: str | None, probes: int, ef_search: int, refine: int) -> Ids:
        answers = []
        for chunk in split_evenly(len(queries), 1, self.at_once):
            query = self._query(queries[chunk], k).nprobes(probes).refine_factor(refine).ef(max(ef_search, k * refine))
            if passing:
                query = query.where(passing, prefilter=True)
            answers += _by_query(query.to_arrow(), "id" if self.will_change else "_rowid", chunk.stop - chunk.start)
        return padded(answers, k)

    def memory_bytes(self) -> int:
        return self.scratch.disk_bytes()

    def close(self) -> None:
        self.open.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"method": "hnsw_sq", "m": [8, 20], "ef_search": effort_ladder(rows, k)}]

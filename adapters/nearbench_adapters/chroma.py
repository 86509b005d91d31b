import json
import pickle
import shutil
import struct
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import chromadb

from nearbench import (
    Column,
    Condition,
    Count,
    Ids,
    OwnColumns,
    ScratchFolder,
    Settings,
    SharedSetting,
    Unsupported,
    Vectors,
    Where,
    effort_ladder,
    padded,
    pool_size,
    split_evenly,
)

METRICS = {"euclidean": "l2", "cosine": "cosine", "inner_product": "ip"}
# The count of rows in the graph's file, after its version, offset and capacity.
HEADER = struct.Struct("<20xQ")
# Chroma keeps plain tables of ids in pickle's format. A saved index holds them as JSON.
IDS = "index_metadata.pickle"


def _joined(join: str, parts: list[Any]) -> Any:
    return {f"${join}": parts} if len(parts) > 1 else parts[0]


def _condition(key: str, column: Column, test: Condition) -> Any:
    if column.holds_lists:
        return _joined("or", [{key: {"$contains": code}} for code in test.codes])
    if test.is_listed:
        return {key: {"$in": test.codes}}
    return _joined("or", [{"$and": [{key: {"$gte": low}}, {key: {"$lt": high}}]} for low, high in test.spans])


class Chroma:
    """Chroma's HNSW graph, in a temporary folder. The first build in a process fixes its number of threads."""

    metrics = tuple(METRICS)
    embedded = True

    def __init__(self, m: Count = 16, ef_construction: Count = 100) -> None:
        self.options = {"max_neighbors": m, "ef_construction": ef_construction}
        self.open = ExitStack()
        self.columns = OwnColumns({})

    def set_attributes(self, columns: dict[str, Column]) -> None:
        self.columns = OwnColumns(columns)

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.scratch = self.open.enter_context(ScratchFolder())
        self._start(threads)
        self.ef_search = 100
        hnsw = self.options | {"space": METRICS[metric], "num_threads": threads, "ef_search": self.ef_search}
        hnsw["sync_threshold"] = min(1000, max(2, len(vectors)))  # so that even a small graph reaches its file
        self.rows = self.database.create_collection("rows", configuration={"hnsw": hnsw}, embedding_function=None)
        with pool_size(threads, "RAYON_NUM_THREADS"):
            for chunk in self._batches(len(vectors)):
                ids = [str(number) for number in range(chunk.start, chunk.stop)]
                self.rows.add(ids, vectors[chunk], self.columns.records(chunk) if self.columns.by_key else None)
        (indexed,) = HEADER.unpack_from(self._graph_file("header.bin").read_bytes())
        if indexed != len(vectors):
            raise Unsupported(f"Chroma's graph holds {indexed} of {len(vectors)} rows")

    def _batches(self, rows: int) -> list[slice]:
        return split_evenly(rows, 1, self.database.get_max_batch_size())

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        with pool_size(self.threads, "RAYON_NUM_THREADS"):
            for chunk in self._batches(len(ids)):
                self.rows.add(ids[chunk].astype(str).tolist(), vectors[chunk])

    def delete(self, ids: Ids) -> None:
        for chunk in self._batches(len(ids)):
            self.rows.delete(ids[chunk].astype(str).tolist())

    def save(self, folder: Path) -> None:
        # Changes since the graph's last write are only in a log, from which each load would make another graph.
        usual = self.rows.configuration["hnsw"]["sync_threshold"]
        self._reopen(sync_threshold=2)  # the least that it takes
        self._reopen(sync_threshold=usual)
        with tarfile.open(folder / "database.tar", "w") as archive:
            archive.add(self.scratch.path, ".", filter=lambda member: None if member.name.endswith(IDS) else member)
        (folder / "ids.json").write_text(json.dumps(pickle.loads(self._graph_file(IDS).read_bytes())), encoding="utf-8")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        """On a copy, since Chroma writes to its folder."""
        self.scratch = self.open.enter_context(ScratchFolder())
        shutil.unpack_archive(folder / "database.tar", self.scratch.path, filter="data")
        ids = json.loads((folder / "ids.json").read_bytes())
        ids["label_to_id"] = {int(label): name for label, name in ids["label_to_id"].items()}
        self._graph_file(IDS).write_bytes(pickle.dumps(ids, protocol=3))
        self._start(threads)
        self._open_rows()

    def _graph_file(self, name: str) -> Path:
        (header,) = Path(self.scratch.path).glob("*/header.bin")
        return header.with_name(name)

    def _start(self, threads: int) -> None:
        self.threads = threads
        self.effort = SharedSetting()
        self._connect()
        self.open.callback(lambda: self.database.close())

    def _open_rows(self) -> None:
        self.rows = self.database.get_collection("rows", embedding_function=None)
        self.ef_search = self.rows.configuration["hnsw"]["ef_search"]
        with pool_size(self.threads, "RAYON_NUM_THREADS"):
            self.rows.count()  # which reads the graph, and applies the log to it

    def _reopen(self, **settings: int) -> None:
        """The graph reads its settings only when it is loaded."""
        self.rows.modify(configuration={"hnsw": settings})
        self.database.close()
        self._connect()
        self._open_rows()

    def _connect(self) -> None:
        settings = chromadb.Settings(anonymized_telemetry=False)
        self.database: Any = chromadb.PersistentClient(self.scratch.path, settings)

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        return self._search(queries, k, ef_search, None)

    def prepare_filter(self, where: Where) -> Any:
        return _joined(where.join, self.columns.translate(where, _condition))

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = 100) -> Ids:
        return self._search(queries, k, ef_search, where.form)

    def _set_effort(self, ef_search: int) -> None:
        if ef_search != self.ef_search:
            self._reopen(ef_search=ef_search)

    def _search(self, queries: Vectors, k: int, ef_search: int, passing: Any) -> Ids:
        with self.effort.at(ef_search, self._set_effort):
            answers = self.rows.query(queries, n_results=k, where=passing, include=[])["ids"]
        return padded((list(map(int, answer)) for answer in answers), k)

    def memory_bytes(self) -> int:
        return self.scratch.disk_bytes()

    def close(self) -> None:
        self.open.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"m": [8, 16], "ef_search": effort_ladder(rows, k)}]

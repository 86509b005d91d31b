import shutil
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

import qdrant_edge as edge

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
    effort_ladder,
    padded,
    split_evenly,
    stow,
    unstow,
)

METRICS = {"euclidean": "Euclid", "manhattan": "Manhattan", "cosine": "Cosine", "inner_product": "Dot"}
# Qdrant scans any segment of fewer kilobytes than this.
LEAST_KB = 1
USUAL_SCANNED_KB = 10_000


class Notes(NamedTuple):
    width: int


def _vector_params(width: int, metric: str) -> edge.EdgeVectorParams:
    return edge.EdgeVectorParams(width, getattr(edge.Distance, METRICS[metric]))


def _condition(key: str, column: Column, test: Condition) -> edge.Filter:
    if test.is_listed:
        return edge.Filter(must=[edge.FieldCondition(key, match=edge.MatchAny(test.codes))])
    ranges = [edge.RangeFloat(gte=low, lt=high) for low, high in test.spans]
    return edge.Filter(should=[edge.FieldCondition(key, range=each) for each in ranges])


class Qdrant:
    """Qdrant's engine, in this process: an HNSW graph, on 8-bit codes if `quantization` says so."""

    metrics = tuple(METRICS)
    embedded = True

    def __init__(
        self, quantization: Literal["none", "int8"] = "none", m: Count = 16, ef_construction: Count = 100
    ) -> None:
        self.quantization = edge.ScalarQuantizationConfig(edge.ScalarType.Int8) if quantization == "int8" else None
        self.m = m
        self.ef_construction = ef_construction
        self.open = ExitStack()
        self.columns = OwnColumns({})

    def set_attributes(self, columns: dict[str, Column]) -> None:
        self.columns = OwnColumns(columns)

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows, self.width = vectors.shape
        if vectors.nbytes <= 1024 * LEAST_KB:
            raise Unsupported(f"Qdrant builds no index on {LEAST_KB} kB or less, and would only scan")
        # Scanning the rows that pass a filter is part of Qdrant's design, but a search of all must use the graph.
        most_rows_kb = vectors.nbytes // 1024 * 3 // 4
        scanned_kb = max(LEAST_KB, min(USUAL_SCANNED_KB, most_rows_kb)) if self.columns.by_key else LEAST_KB
        config = edge.EdgeConfig(
            _vector_params(self.width, metric),
            hnsw_config=edge.HnswIndexConfig(self.m, self.ef_construction, scanned_kb, max_indexing_threads=threads),
            quantization_config=self.quantization,
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1, indexing_threshold=LEAST_KB),
            max_search_threads=threads,
            wal_enabled=False,
        )
        self.scratch = self.open.enter_context(ScratchFolder())
        self.shard = edge.EdgeShard.create(self.scratch.path, config)
        self.open.callback(self.shard.close)
        for key in self.columns.by_key:  # before the graph, which then gets extra edges for them
            self.shard.update(edge.UpdateOperation.create_field_index(key, edge.PayloadSchemaType.Integer))
        for chunk in split_evenly(rows, 1, 1000):
            parts = range(chunk.start, chunk.stop), vectors[chunk].tolist(), self.columns.records(chunk)
            points = [edge.Point(number, row, payload) for number, row, payload in zip(*parts, strict=True)]
            self.shard.update(edge.UpdateOperation.upsert_points(points))
        self.shard.optimize()
        if (indexed := self.shard.info().indexed_vectors_count) != rows:
            raise RuntimeError(f"Qdrant indexed {indexed} of {rows} rows, and would scan the rest")

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        for chunk in split_evenly(len(ids), 1, 1000):
            points = list(map(edge.Point, ids[chunk].tolist(), vectors[chunk].tolist()))
            self.shard.update(edge.UpdateOperation.upsert_points(points))
        self.shard.optimize()  # as a server does in the background

    def delete(self, ids: Ids) -> None:
        self.shard.update(edge.UpdateOperation.delete_points(ids.tolist()))
        self.shard.optimize()

    def save(self, folder: Path) -> None:
        self.shard.flush()
        # Each segment has over 30 MB of empty pages, which even the quickest compression removes.
        with tarfile.open(folder / "shard.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(self.scratch.path, ".")
        stow(Notes(self.width), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        """On a copy, since Qdrant writes to its folder."""
        self.scratch = self.open.enter_context(ScratchFolder())
        shutil.unpack_archive(folder / "shard.tar.gz", self.scratch.path, filter="data")
        self.width = unstow(Notes, folder, "notes").width
        config = edge.EdgeConfig(_vector_params(self.width, metric), max_search_threads=threads)
        self.shard = edge.EdgeShard.load(self.scratch.path, config)
        self.open.callback(self.shard.close)

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        return self._search(queries, k, ef_search, None)

    def prepare_filter(self, where: Where) -> edge.Filter:
        tests = self.columns.translate(where, _condition)
        return edge.Filter(must=tests) if where.join == "and" else edge.Filter(should=tests)

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = 100) -> Ids:
        return self._search(queries, k, ef_search, where.form)

    def _search(self, queries: Vectors, k: int, ef_search: int, passing: edge.Filter | None) -> Ids:
        rescoring = edge.QuantizationSearchParams(rescore=True, oversampling=1.5) if self.quantization else None
        params = edge.SearchParams(hnsw_ef=ef_search, quantization=rescoring, indexed_only=True)
        nearest = map(edge.Query.Nearest, queries.tolist())
        requests = [edge.QueryRequest(k, query=query, filter=passing, params=params) for query in nearest]
        answers = self.shard.query_batch(edge.QueryBatchRequest(requests))
        return padded(([point.id for point in answer] for answer in answers), k)

    def memory_bytes(self) -> int:
        self.shard.flush()
        return self.scratch.disk_bytes()

    def close(self) -> None:
        self.open.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"quantization": "int8", "m": [8, 16], "ef_search": effort_ladder(rows, k)}]

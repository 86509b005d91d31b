from contextlib import ExitStack
from typing import Literal

import qdrant_edge as edge

from nearbench import Count, Ids, ScratchFolder, Settings, Unsupported, Vectors, effort_ladder, padded, split_evenly

METRICS = {"euclidean": "Euclid", "manhattan": "Manhattan", "cosine": "Cosine", "inner_product": "Dot"}
# Qdrant scans any segment of fewer kilobytes than this.
LEAST_KB = 1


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

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows, columns = vectors.shape
        if vectors.nbytes <= 1024 * LEAST_KB:
            raise Unsupported(f"Qdrant builds no index on {LEAST_KB} kB or less, and would only scan")
        config = edge.EdgeConfig(
            edge.EdgeVectorParams(columns, getattr(edge.Distance, METRICS[metric])),
            hnsw_config=edge.HnswIndexConfig(self.m, self.ef_construction, LEAST_KB, max_indexing_threads=threads),
            quantization_config=self.quantization,
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1, indexing_threshold=LEAST_KB),
            max_search_threads=threads,
            wal_enabled=False,
        )
        self.scratch = self.open.enter_context(ScratchFolder())
        self.shard = edge.EdgeShard.create(self.scratch.path, config)
        self.open.callback(self.shard.close)
        for chunk in split_evenly(rows, 1, 1000):
            points = [edge.Point(number, row) for number, row in enumerate(vectors[chunk].tolist(), chunk.start)]
            self.shard.update(edge.UpdateOperation.upsert_points(points))
        self.shard.optimize()
        if (indexed := self.shard.info().indexed_vectors_count) != rows:
            raise RuntimeError(f"Qdrant indexed {indexed} of {rows} rows, and would scan the rest")

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        rescoring = edge.QuantizationSearchParams(rescore=True, oversampling=1.5) if self.quantization else None
        params = edge.SearchParams(hnsw_ef=ef_search, quantization=rescoring, indexed_only=True)
        requests = [edge.QueryRequest(k, query=edge.Query.Nearest(query), params=params) for query in queries.tolist()]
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

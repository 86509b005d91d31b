from pathlib import Path
from typing import Literal

import lorann

from nearbench import Count, Ids, Settings, Unsupported, Vectors, list_count, probes_by_depth, unit_rows, widened

METRICS = {"euclidean": lorann.L2, "cosine": lorann.IP, "inner_product": lorann.IP}
LEAST_COLUMNS = 64


class Lorann:
    """LoRANN: clusters, each with a low-rank model of its scores, and exact re-ranking."""

    metrics = tuple(METRICS)

    def __init__(
        self,
        clusters: Count | None = None,
        global_dim: Count | None = None,
        rank: Literal[16, 32, 64] = 32,
        train_size: Count = 5,
    ) -> None:
        self.clusters = clusters
        self.global_dim = global_dim
        self.rank = rank
        self.train_size = train_size

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        # The index reads these rows, and keeps no copy.
        self.rows = widened(unit_rows(vectors) if metric == "cosine" else vectors, LEAST_COLUMNS)
        self.threads = threads
        clusters = self.clusters or list_count(len(vectors), 1)
        global_dim = self.global_dim or _advised_dim(self.rows.shape[1])
        if clusters > len(vectors) or global_dim % 32 or global_dim > self.rows.shape[1]:
            raise Unsupported(
                f"LoRANN takes up to {len(vectors)} clusters here, "
                f"and a global_dim that is a multiple of 32, up to {self.rows.shape[1]}"
            )
        self.index = lorann.LorannIndex(
            self.rows, clusters, global_dim, rank=self.rank, train_size=self.train_size, distance=METRICS[metric]
        )
        self.index.build(n_threads=threads)
        self.built_clusters = self.index.n_clusters

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "index.lorann"))

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.index = lorann.LorannIndex.load(str(folder / "index.lorann"))
        self.built_clusters = self.index.n_clusters
        self.threads = threads

    def search(self, queries: Vectors, k: int, *, probes: Count = 16, candidates: Count = 200) -> Ids:
        # Asked for more clusters than it has, it repeats ids.
        probes = min(probes, self.built_clusters)
        threads = min(self.threads, len(queries))
        queries = widened(queries, LEAST_COLUMNS)
        return self.index.search(queries, k, probes, max(candidates, k), n_threads=threads)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        widest = max(dimensions, LEAST_COLUMNS) // 32 * 32
        half = widest // 64 * 32
        # Few clusters and dimensions suit data of a low rank, such as pixels. Embeddings need more of both.
        builds = (list_count(rows, 1), min(128, widest)), (list_count(rows, 4), min(256, max(half, 64)))
        # On embeddings, the small build reaches recall 0.99 only at the last depth.
        return [
            {"clusters": clusters, "global_dim": global_dim, "probes": probes, "candidates": k * depth}
            for clusters, global_dim in builds
            for probes, depth in [*probes_by_depth(clusters, (2, 4, 10, 100)), ([clusters], 1000)]
        ]


def _advised_dim(columns: int) -> int:
    """As its documentation advises."""
    if columns < 200:
        return columns // 32 * 32
    return 128 if columns <= 1000 else 256

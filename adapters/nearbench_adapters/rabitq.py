from pathlib import Path
from typing import Any, Literal

import rabitqlib

from nearbench import (
    Count,
    Ids,
    Settings,
    Unsupported,
    Vectors,
    effort_ladder,
    keywords,
    list_count,
    probe_ladder,
    widened,
)

METRICS: dict[str, Any] = {"euclidean": "l2", "cosine": "cosine", "inner_product": "ip"}
KINDS: dict[str, Any] = {"symphonyqg": rabitqlib.SymqgIndex, "ivf": rabitqlib.IvfIndex, "hnsw": rabitqlib.HnswIndex}
LEAST_COLUMNS = 64
SYMPHONY_DEGREE = 32


class Rabitq:
    """rabitqlib: the SymphonyQG graph, or RaBitQ codes in lists or an HNSW graph. 32 `bits` keeps the vectors."""

    metrics = tuple(METRICS)

    def __init__(
        self,
        method: Literal["symphonyqg", "ivf", "hnsw"] = "symphonyqg",
        bits: Count | None = None,
        lists: Count | None = None,
        m: Count | None = None,
        ef_construction: Count | None = None,
        seed: int = 0,
    ) -> None:
        self.method = method
        links = "max_degree" if method == "symphonyqg" else "M"
        given = {"nbits": bits, "num_clusters": lists, links: m, "ef_construction": ef_construction}
        self.options: dict[str, Any] = {name: value for name, value in given.items() if value} | {"seed": seed}

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.padding = max(0, LEAST_COLUMNS - vectors.shape[1])
        vectors = widened(vectors, LEAST_COLUMNS)
        kind = KINDS[self.method]
        defaults = {"num_clusters": list_count(len(vectors), 4)} if self.method == "ivf" else {}
        self.threads = threads
        self.arguments = {"metric": METRICS[metric]} | defaults | self.options
        try:
            self.index = kind(vectors.shape[1], **self.arguments)
            self.index.add(vectors, num_threads=threads)
        except (TypeError, ValueError) as error:
            reason = "it has no such setting" if isinstance(error, TypeError) else error
            raise Unsupported(f"rabitqlib's {self.method} with {self.options}: {reason}") from None

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        """The library numbers new rows as we do."""
        self._check_changeable()
        self.index.add(widened(vectors, LEAST_COLUMNS), num_threads=self.threads)

    def delete(self, ids: Ids) -> None:
        self._check_changeable()
        self.index.remove(ids)

    def _check_changeable(self) -> None:
        if self.method == "symphonyqg":
            raise Unsupported("a SymphonyQG graph cannot change")

    def recipe(self) -> str:
        rows = f"np.pad({{}}, ((0, 0), (0, {self.padding})))" if self.padding else "{}"
        knob = "nprobe" if self.method == "ivf" else "ef_search"
        return f"""
            import numpy as np
            import rabitqlib

            rows = {rows.format("vectors")}  # it needs at least {LEAST_COLUMNS} columns
            index = rabitqlib.{KINDS[self.method].__name__}(rows.shape[1], {keywords(self.arguments)})
            index.add(rows, num_threads={self.threads})

            def search(queries, k, {knob}=None):
                return index.search({rows.format("queries")}, k, {knob}, num_threads={self.threads})[0]
        """

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "index.rabitq"))

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.index = KINDS[self.method].load(str(folder / "index.rabitq"))
        self.threads = threads

    def search(self, queries: Vectors, k: int, *, ef_search: Count | None = None, nprobe: Count | None = None) -> Ids:
        misplaced = ef_search if self.method == "ivf" else nprobe
        if misplaced:
            raise Unsupported("rabitqlib's ivf takes nprobe, and its graphs take ef_search")
        threads = min(self.threads, len(queries))
        return self.index.search(widened(queries, LEAST_COLUMNS), k, nprobe or ef_search, num_threads=threads)[0]

    @staticmethod
    def propose_compact(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        lists = list_count(rows, 1)
        return [{"method": "ivf", "bits": [7, 4], "lists": lists, "nprobe": probe_ladder(lists)}]

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        if rows <= SYMPHONY_DEGREE:
            return []
        lists = list_count(rows, 1)
        return [
            {"method": "symphonyqg", "bits": 32, "ef_search": effort_ladder(rows, k)},
            {"method": "hnsw", "bits": 9, "ef_search": effort_ladder(rows, k)},
            {"method": "ivf", "bits": 32, "lists": lists, "nprobe": probe_ladder(lists)},
        ]

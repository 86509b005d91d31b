import math
from pathlib import Path
from typing import Any, Literal, NamedTuple

import deglib
import numpy as np
from deglib import FloatSpace, Metric, optimization

from nearbench import (
    Count,
    Ids,
    Settings,
    Unsupported,
    Vectors,
    Where,
    effort_ladder,
    padded,
    stow,
    unit_rows,
    unstow,
    widened,
)

METRICS = {"euclidean": "L2", "cosine": "InnerProduct", "inner_product": "InnerProduct"}
NO_ROW = np.iinfo(np.uint32).max
# It would take a batch of one column for a single query.
LEAST_COLUMNS = 2
# On 8-bit rows, this many times k are measured again.
REFINED = 1.5


class Notes(NamedTuple):
    has_changed: bool
    # Only for 8-bit rows:
    largest: float | None
    originals: Vectors | None


class KeptFilter(deglib.search.Filter):
    """The library's own is made again for every call."""

    def __init__(self, where: Where) -> None:
        super().__init__(where.ids.astype(np.int32), where.rows - 1)
        self.kept = super().create_filter_obj(where.rows)

    def create_filter_obj(self, graph_size: int) -> Any:
        return self.kept


def _signed(ids: Ids) -> Ids:
    return np.where(ids == NO_ROW, -1, ids.astype(np.int64))


class Deglib:
    """The Dynamic Exploration Graph. With `i8` it walks on 8-bit rows, and re-ranks the best on the originals."""

    metrics = tuple(METRICS)

    def __init__(self, dtype: Literal["f32", "i8"] = "f32", edges: Count = 32, seed: int = 0) -> None:
        self.dtype = dtype
        self.edges = edges
        self.seed = seed

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        if self.edges % 2 or len(vectors) <= self.edges:
            raise Unsupported(f"deglib needs an even number of edges, under the {len(vectors)} rows")
        self.normalises = metric == "cosine"
        self.threads = threads
        rows = self._prepared(vectors)
        columns = rows.shape[1]
        exact = Metric[f"FP32_{METRICS[metric]}"]
        # Like rows go side by side, as its authors advise.
        order = optimization.presort(rows, metric=exact, threads=threads)
        graph = deglib.build_from_data(
            rows[order], order, self.edges, metric=exact, seed=self.seed, thread_count=threads
        )
        if self.dtype == "i8":
            quantizer = optimization.make_scalar_quantizer_int8(rows)
            space = FloatSpace.create(columns, Metric[f"Int8_{METRICS[metric]}"])
            graph = graph.to_readonly(space, quantizer.quantize(rows, num_threads=threads))
            self.parts: tuple[Any, ...] = graph, quantizer, FloatSpace.create(columns, exact), rows
        else:
            self.parts = graph.to_readonly(), None, None, None
        self.builder: Any = None
        self._make_searcher()

    def _make_searcher(self) -> None:
        self.searcher = deglib.create_searcher(*self.parts)
        if not self.builder:  # the entry points that it chooses might be deleted
            self.searcher.optimize(min(256, self.parts[0].size() // 16), num_threads=self.threads)

    def _changeable(self) -> Any:
        if not self.builder:
            graph = self.parts[0].to_dynamic()
            self.parts = graph, *self.parts[1:]
            self.builder = deglib.GraphBuilder(graph, self.seed, deglib.builder.OptimizationTarget.StreamingData)
        return self.builder

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        builder = self._changeable()
        graph, quantizer, space, originals = self.parts
        rows = self._prepared(vectors)
        if quantizer:
            self.parts = graph, quantizer, space, np.concatenate([originals, rows])
        builder.add_entry(ids.astype(np.uint32), quantizer.quantize(rows) if quantizer else rows)
        builder.build()
        self._make_searcher()

    def delete(self, ids: Ids) -> None:
        if self.parts[0].size() - len(ids) <= self.edges:
            raise Unsupported(f"deglib needs more rows than its {self.edges} edges")
        builder = self._changeable()
        for number in ids.tolist():
            builder.remove_entry(number)
        builder.build()
        self._make_searcher()

    def save(self, folder: Path) -> None:
        graph, quantizer, _, originals = self.parts
        # A read-only graph cannot write itself.
        (graph if self.builder else graph.to_mutable()).save_graph(folder / "graph.deg")
        stow(Notes(bool(self.builder), quantizer.abs_max if quantizer else None, originals), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        has_changed, largest, originals = unstow(Notes, folder, "notes")
        self.normalises = metric == "cosine"
        self.threads = threads
        graph = deglib.load_readonly_graph(folder / "graph.deg")
        if originals is None:
            self.parts = graph, None, None, None
        else:
            space = FloatSpace.create(originals.shape[1], Metric[f"FP32_{METRICS[metric]}"])
            self.parts = graph, optimization.ScalarQuantizerInt8(largest), space, originals
        self.builder = None
        if has_changed:
            self._changeable()
        self._make_searcher()

    def _prepared(self, rows: Vectors) -> Vectors:
        return widened(unit_rows(rows) if self.normalises else rows, LEAST_COLUMNS)

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 64) -> Ids:
        refine = REFINED if self.dtype == "i8" else 1
        ids = self.searcher.search(self._prepared(queries), k, max(ef_search, k), refine, self.threads)
        return _signed(ids).reshape(len(queries), k)

    def prepare_filter(self, where: Where) -> KeptFilter:
        return KeptFilter(where)

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = 64) -> Ids:
        """Only the graph's own search takes a filter. With no margin, its effort is the rows that it is asked for."""
        graph, quantizer, space, originals = self.parts
        rows = self._prepared(queries)
        refined = math.ceil(REFINED * k) if quantizer else k
        walkers = quantizer.quantize(rows) if quantizer else rows
        kept = min(max(ef_search, refined), len(where.ids))
        ids = graph.search(walkers, 0, kept, where.form, threads=self.threads, return_distances=False)[:, :refined]
        if quantizer:
            ids = deglib.search.rerank(space, rows, np.ascontiguousarray(ids), originals, min(k, kept), self.threads)
        return padded(_signed(ids), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [
            {"dtype": "i8", "edges": edges, "ef_search": effort_ladder(rows, k)} for edges in (16, 32) if edges < rows
        ]

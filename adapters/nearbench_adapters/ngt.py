from typing import Literal

import ngtpy
import numpy as np
from threadpoolctl import ThreadpoolController

from nearbench import Count, Ids, ScratchFolder, Settings, Vectors, padded, unit_rows

METRICS = {"euclidean": "L2", "manhattan": "L1", "cosine": "L2", "inner_product": "Inner Product"}
POOLS = ThreadpoolController()


class Ngt:
    """NGT's graphs: `anng`, or `onng`, which is made from it with fewer and better edges."""

    metrics = tuple(METRICS)

    def __init__(self, graph: Literal["anng", "onng"] = "anng", edges: Count = 10) -> None:
        self.graph = graph
        self.edges = edges

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.normalises = metric == "cosine"
        self.threads = threads
        with ScratchFolder() as scratch, POOLS.limit(limits=threads):
            path = f"{scratch.path}/anng"
            ngtpy.create(path, vectors.shape[1], self.edges, distance_type=METRICS[metric])
            index = ngtpy.Index(path, log_disabled=True)
            index.batch_insert(self._prepared(vectors), num_threads=threads)
            index.save()
            index.close()
            if self.graph == "onng":
                optimizer = ngtpy.Optimizer(num_of_outgoings=10, num_of_incomings=self.edges, log_disabled=True)
                optimizer.set_processing_modes(True, False, False, False)
                optimizer.execute(path, f"{scratch.path}/onng")
            # Read-only, it keeps its edges in a form that is quicker to search.
            self.index = ngtpy.Index(f"{scratch.path}/{self.graph}", read_only=True, log_disabled=True)

    def _prepared(self, rows: Vectors) -> Vectors:
        return unit_rows(rows) if self.normalises else rows

    def search(self, queries: Vectors, k: int, *, epsilon: float = 0.1) -> Ids:
        queries = self._prepared(queries)
        if len(queries) == 1:
            return padded([self.index.search(queries[0], k, epsilon, with_distance=False)], k)
        results = ngtpy.BatchResults()
        self.index.set(epsilon=epsilon)
        with POOLS.limit(limits=self.threads):
            self.index.batch_search(queries, results, k, with_distance=False)
        ends = results.get_index()
        if ends[-1] == len(queries) * k:
            return results.get_ids()
        return padded(np.split(results.get_indexed_ids(), ends[1:-1]), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        epsilons = [-0.05, 0.0, 0.02, 0.04, 0.06, 0.1, 0.13, 0.2, 0.3]
        return [
            {"graph": "anng", "edges": 10, "epsilon": epsilons},
            {"graph": "onng", "edges": 40, "epsilon": epsilons},
        ]

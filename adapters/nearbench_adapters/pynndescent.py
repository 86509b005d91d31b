from threading import Lock
from typing import Literal

import numba
import pynndescent

from nearbench import Count, Ids, Settings, Unsupported, Vectors, check_expected, is_sparse, writable

# Its searches share their working memory.
ONE_AT_A_TIME = Lock()


class Pynndescent:
    """PyNNDescent: a neighbour graph, which it can search on 8-bit codes. It compiles at length on first use."""

    # With its other metrics, a search on several threads does not compile.
    metrics = ("euclidean", "cosine")
    sparse_metrics = ("cosine", "jaccard")

    def __init__(
        self, neighbors: Count = 30, quantization: Literal["none", "sq8", "sq4"] = "none", seed: int = 0
    ) -> None:
        self.neighbors = neighbors
        self.quantization = None if quantization == "none" else quantization
        self.seed = seed
        self.will_change = False

    def expect_updates(self, most_rows: int) -> None:
        self.will_change = True

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.is_sparse = is_sparse(vectors)
        if self.is_sparse and self.quantization:
            raise Unsupported("PyNNDescent cannot quantise sparse rows")
        if vectors.shape[0] <= self.neighbors:
            raise Unsupported(f"PyNNDescent needs more rows than its {self.neighbors} neighbors")
        self.threads = min(threads, numba.config.NUMBA_NUM_THREADS)
        self.index = pynndescent.NNDescent(
            writable(vectors),
            metric,
            n_neighbors=self.neighbors,
            quantization=self.quantization,
            random_state=self.seed,
            n_jobs=self.threads,
            compressed=not self.will_change,
            parallel_batch_queries=not self.is_sparse,  # its parallel search of sparse rows does not compile
        )
        self.index.prepare()

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        """It has no way to delete."""
        if self.is_sparse:
            raise Unsupported("PyNNDescent cannot insert sparse rows")
        check_expected(self.will_change, "PyNNDescent")
        self.index.update(writable(vectors))
        self.index.prepare()

    def search(self, queries: Vectors, k: int, *, epsilon: float = 0.1) -> Ids:
        before = numba.get_num_threads()
        numba.set_num_threads(min(self.threads, queries.shape[0]))
        try:
            with ONE_AT_A_TIME:
                return self.index.query(writable(queries), k, epsilon, return_distances=False)
        finally:
            numba.set_num_threads(before)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"quantization": "sq8"} | each for each in Pynndescent.propose_sparse(rows, dimensions, metric, k)]

    @staticmethod
    def propose_sparse(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        epsilons = [0.0, 0.02, 0.04, 0.08, 0.13, 0.2, 0.3]
        return [{"neighbors": count, "epsilon": epsilons} for count in (30, 50) if count < rows]

from typing import Literal

from sklearn.neighbors import NearestNeighbors
from threadpoolctl import ThreadpoolController

from nearbench import Count, Ids, Settings, SharedSetting, Unsupported, Vectors

POOLS = ThreadpoolController()


class Sklearn:
    """scikit-learn's exact NearestNeighbors."""

    metrics = ("euclidean", "manhattan", "chebyshev", "cosine")
    sparse_metrics = ("cosine",)

    def __init__(
        self, algorithm: Literal["auto", "brute", "kd_tree", "ball_tree"] = "brute", leaf_size: Count = 30
    ) -> None:
        self.algorithm = algorithm
        self.leaf_size = leaf_size

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        if metric == "cosine" and self.algorithm.endswith("tree"):
            raise Unsupported(f"scikit-learn's {self.algorithm} does not take cosine")
        self.model = NearestNeighbors(algorithm=self.algorithm, leaf_size=self.leaf_size, metric=metric)
        self.model.fit(vectors)
        self.threads = threads
        self.jobs = SharedSetting()

    def _set_jobs(self, jobs: int) -> None:
        self.model.n_jobs = jobs

    def search(self, queries: Vectors, k: int) -> Ids:
        # Its job pool takes 10 ms to start. Brute force ignores n_jobs and follows OpenMP instead.
        jobs = self.threads if queries.shape[0] >= 1000 and self.algorithm != "brute" else 1
        with self.jobs.at(jobs, self._set_jobs), POOLS.limit(limits=self.threads):
            return self.model.kneighbors(queries, k, return_distance=False)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"algorithm": "kd_tree" if dimensions <= 10 and metric != "cosine" else "brute"}]

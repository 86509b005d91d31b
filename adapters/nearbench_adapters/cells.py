from pathlib import Path

from nearbench import Count, Ids, Settings, Vectors, Where, kernels, padded


class Cells:
    """Clustered scan of 4-bit codes on the leading principal axes, with a shortlist measured on the full rows."""

    metrics = ("euclidean", "cosine", "inner_product")

    def __init__(self, dimensions: Count | None = None) -> None:
        self.dimensions = dimensions

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.scan = kernels.ChangingCells(vectors, metric, threads, self.dimensions)

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self.scan.insert(vectors)

    def delete(self, ids: Ids) -> None:
        self.scan.delete(ids)

    def save(self, folder: Path) -> None:
        self.scan.save(folder)

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.scan = kernels.ChangingCells.load(folder, metric, threads, self.dimensions)

    def search(self, queries: Vectors, k: int, *, probes: Count = 64) -> Ids:
        return self.scan.search(queries, k, probes)

    def prepare_filter(self, where: Where) -> object:
        return self.scan.among(where.ids)

    def search_where(self, queries: Vectors, k: int, where: Where, *, probes: Count = 64) -> Ids:
        return padded(where.form.search(queries, k, probes), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"probes": [2**power for power in range(12) if power < 2 or 32 * 2**power < rows]}]

from pathlib import Path
from typing import Any

from nearbench import Ids, Settings, Unsupported, Vectors, Where, is_sparse, kernels, padded, with_and_without_rerank


class Linear:
    """Exact scan of 8-bit codes, with the few doubtful rows measured in float64. Also of bits and sparse rows."""

    metrics = ("euclidean", "manhattan", "chebyshev", "cosine", "inner_product", "hamming")
    sparse_metrics = ("cosine", "inner_product", "jaccard")
    exact = True

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.is_dense = metric != "hamming" and not is_sparse(vectors)
        self.scan_bits = 32 if self.is_dense else int(metric == "hamming")
        kind = kernels.ChangingScan if self.is_dense else kernels.FixedScan
        self.scan: Any = kind(vectors, metric, threads)

    def _check_changeable(self) -> None:
        if not self.is_dense:
            raise Unsupported("a scan of bits or sparse rows cannot change")

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self._check_changeable()
        self.scan.insert(vectors)

    def delete(self, ids: Ids) -> None:
        self._check_changeable()
        self.scan.delete(ids)

    def save(self, folder: Path) -> None:
        self.scan.save(folder)

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.is_dense = not kernels.FixedScan.is_saved_in(folder)
        kind = kernels.ChangingScan if self.is_dense else kernels.FixedScan
        self.scan = kind.load(folder, metric, threads)

    def search(self, queries: Vectors, k: int) -> Ids:
        return self.scan.search(queries, k)

    def prepare_filter(self, where: Where) -> object:
        return self.scan.among(where.ids)

    def search_where(self, queries: Vectors, k: int, where: Where) -> Ids:
        return padded(where.form.search(queries, k), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        if dimensions < 48 or rows < 2000 or metric in ("manhattan", "chebyshev", "hamming"):
            return [{}]
        # Two builds, as every library gets at least.
        return [{}, {"pca": min(128, dimensions // 24 * 8), "rerank": [k, 2 * k, 4 * k, 10 * k, 25 * k]}]

    @staticmethod
    def propose_shrinking(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        forms: list[Settings] = [{"binary": True}]
        for kept in (dimensions // 2, dimensions // 4):
            forms.append({"truncate": kept})
            if kept <= rows:
                forms.append({"pca": kept})
        return with_and_without_rerank(forms, k)

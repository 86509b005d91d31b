from nearbench import Ids, Settings, Vectors, Where, kernels, padded


class Linear:
    """Exact scan of 8-bit codes, with the few doubtful rows measured in float64."""

    exact = True

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.scan = kernels.ChangingScan(vectors, metric, threads)

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self.scan.insert(vectors)

    def delete(self, ids: Ids) -> None:
        self.scan.delete(ids)

    def search(self, queries: Vectors, k: int) -> Ids:
        return self.scan.search(queries, k)

    def prepare_filter(self, where: Where) -> object:
        return self.scan.among(where.ids)

    def search_where(self, queries: Vectors, k: int, where: Where) -> Ids:
        return padded(where.form.search(queries, k), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        if dimensions < 48 or rows < 2000 or metric in ("manhattan", "chebyshev"):
            return [{}]
        # Two builds, as every library gets at least.
        return [{}, {"pca": min(128, dimensions // 24 * 8), "rerank": [k, 2 * k, 4 * k, 10 * k, 25 * k]}]

from nearbench import (
    Count,
    Ids,
    Settings,
    Unsupported,
    Vectors,
    Where,
    check_fits_half,
    effort_ladder,
    padded,
    pool_size,
    unit_rows,
)

METRICS = {"euclidean": "euclidean", "cosine": "dotproduct", "inner_product": "dotproduct"}


class Kannolo:
    """kANNolo's HNSW graph, on half-precision rows. The first build in a process fixes its number of threads."""

    metrics = tuple(METRICS)
    # It has no wheel for a later Python, and its source needs a nightly Rust.
    requires = ("kannolo==0.15.1", "python<3.14")

    def __init__(self, m: Count = 32, ef_construction: Count = 200) -> None:
        self.m = m
        self.ef_construction = ef_construction

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        import kannolo

        if len(vectors) < 2:
            raise Unsupported("kANNolo needs at least 2 rows")
        self.normalises = metric == "cosine"
        self.threads = threads
        rows = self._flat(vectors)
        check_fits_half(rows)
        with pool_size(threads, "RAYON_NUM_THREADS"):
            self.index = kannolo.DensePlainHNSW.build_from_array(
                rows, vectors.shape[1], self.m, self.ef_construction, METRICS[metric]
            )

    def _flat(self, rows: Vectors) -> Vectors:
        return (unit_rows(rows) if self.normalises else rows).ravel()

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        threads = min(self.threads, len(queries))
        ids = self.index.batch_search(self._flat(queries), k, max(ef_search, k), num_threads=threads)[1]
        return ids.reshape(len(queries), k)

    def prepare_filter(self, where: Where) -> object:
        return where.mask.tolist().__getitem__

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = 100) -> Ids:
        """By ACORN-1, which takes one query at a time."""
        rows = self._flat(queries).reshape(queries.shape)
        return padded((self.index.search_filtered(row, k, where.form, max(ef_search, k))[1] for row in rows), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"m": [8, 32], "ef_construction": 200, "ef_search": effort_ladder(rows, k)}]

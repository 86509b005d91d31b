from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearbench import (
    Array,
    Count,
    Ids,
    Settings,
    Unsupported,
    Vectors,
    Where,
    check_fits_half,
    effort_ladder,
    is_sparse,
    padded,
    pool_size,
    stow,
    unit_rows,
    unit_sparse_rows,
    unstow,
)

METRICS = {"euclidean": "euclidean", "cosine": "dotproduct", "inner_product": "dotproduct"}
MOST_SPARSE_COLUMNS = 2**16


class Notes(NamedTuple):
    is_sparse: bool


class Kannolo:
    """kANNolo's HNSW graph, on half-precision rows. The first build in a process fixes its number of threads."""

    metrics = tuple(METRICS)
    sparse_metrics = ("cosine", "inner_product")
    # It has no wheel for a later Python, and its source needs a nightly Rust.
    requires = ("kannolo==0.15.1", "scipy", "python<3.14")

    def __init__(self, m: Count = 32, ef_construction: Count = 200) -> None:
        self.m = m
        self.ef_construction = ef_construction

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        import kannolo

        if vectors.shape[0] < 2:
            raise Unsupported("kANNolo needs at least 2 rows")
        self.normalises = metric == "cosine"
        self.threads = threads
        self.is_sparse = is_sparse(vectors)
        if self.is_sparse:
            if vectors.shape[1] > MOST_SPARSE_COLUMNS:
                raise Unsupported(f"kANNolo takes sparse rows of up to {MOST_SPARSE_COLUMNS:,} columns")
            columns, values, starts = self._parts(vectors)
            check_fits_half(values)
            with pool_size(threads, "RAYON_NUM_THREADS"):
                self.index = kannolo.SparsePlainHNSW.build_from_arrays(
                    columns, values, starts, self.m, self.ef_construction
                )
            return
        rows = self._flat(vectors)
        check_fits_half(rows)
        with pool_size(threads, "RAYON_NUM_THREADS"):
            self.index = kannolo.DensePlainHNSW.build_from_array(
                rows, vectors.shape[1], self.m, self.ef_construction, METRICS[metric]
            )

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "index.kannolo"))
        stow(Notes(self.is_sparse), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        import kannolo

        self.normalises = metric == "cosine"
        self.threads = threads
        self.is_sparse = unstow(Notes, folder, "notes").is_sparse
        path = str(folder / "index.kannolo")
        if self.is_sparse:
            self.index = kannolo.SparsePlainHNSW.load(path)
        else:
            self.index = kannolo.DensePlainHNSW.load(path, METRICS[metric])

    def _flat(self, rows: Vectors) -> Vectors:
        return (unit_rows(rows) if self.normalises else rows).ravel()

    def _parts(self, rows: Any) -> tuple[Array, Array, Array]:
        values = (unit_sparse_rows(rows) if self.normalises else rows).data
        return rows.indices.astype(np.int32, copy=False), values, rows.indptr.astype(np.int64)

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        count = queries.shape[0]
        asked = self._parts(queries) if self.is_sparse else [self._flat(queries)]
        ids = self.index.batch_search(*asked, k, max(ef_search, k), num_threads=min(self.threads, count))[1]
        return ids.reshape(count, k)

    def prepare_filter(self, where: Where) -> object:
        if self.is_sparse:
            raise Unsupported("kANNolo filters only dense rows")
        return where.mask.tolist().__getitem__

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = 100) -> Ids:
        """By ACORN-1, which takes one query at a time."""
        rows = self._flat(queries).reshape(queries.shape)
        return padded((self.index.search_filtered(row, k, where.form, max(ef_search, k))[1] for row in rows), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"m": [8, 32], "ef_construction": 200, "ef_search": effort_ladder(rows, k)}]

    propose_sparse = propose

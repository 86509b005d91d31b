from pathlib import Path
from typing import NamedTuple

import nmslib

from nearbench import (
    Count,
    Ids,
    Settings,
    SharedSetting,
    Unsupported,
    Vectors,
    effort_ladder,
    is_sparse,
    padded,
    stow,
    unit_sparse_rows,
    unstow,
)

METRICS = {
    "euclidean": "l2",
    "manhattan": "l1",
    "chebyshev": "linf",
    "cosine": "cosinesimil",
    "inner_product": "negdotprod",
}


class Notes(NamedTuple):
    is_sparse: bool


def _as_it_takes(rows: Vectors, metric: str) -> object:
    if not is_sparse(rows):
        return rows
    from scipy.sparse import csr_matrix

    return csr_matrix(unit_sparse_rows(rows) if metric == "cosine" else rows)


class Nmslib:
    """NMSLIB's HNSW graph. Its wheel lacks AVX, so a build from source is faster."""

    metrics = tuple(METRICS)
    sparse_metrics = ("cosine", "inner_product")

    def __init__(self, m: Count = 16, ef_construction: Count = 200) -> None:
        self.options = {"M": m, "efConstruction": ef_construction}

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self._start(is_sparse(vectors), metric, threads)
        self.index.addDataPointBatch(_as_it_takes(vectors, metric))
        self.index.createIndex(self.options | {"indexThreadQty": threads})

    def _start(self, sparse: bool, metric: str, threads: int) -> None:
        if sparse:
            space = "negdotprod_sparse_fast"  # its sparse cosine puts an empty row nearest to all
            self.index = nmslib.init(method="hnsw", space=space, data_type=nmslib.DataType.SPARSE_VECTOR)
        else:
            self.index = nmslib.init(method="hnsw", space=METRICS[metric])
        self.is_sparse = sparse
        self.metric = metric
        self.threads = threads
        self.effort = SharedSetting()

    def save(self, folder: Path) -> None:
        if not len(self.index):
            raise Unsupported("NMSLIB would save none of the dense rows that it has loaded; copy their folder instead")
        # The graph's own file holds dense rows, but not sparse ones.
        self.index.saveIndex(str(folder / "index.bin"), save_data=self.is_sparse)
        stow(Notes(self.is_sparse), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self._start(unstow(Notes, folder, "notes").is_sparse, metric, threads)
        self.index.loadIndex(str(folder / "index.bin"), load_data=self.is_sparse)

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 64) -> Ids:
        # It would not raise its list of candidates to k by itself.
        with self.effort.at({"efSearch": max(ef_search, k)}, self.index.setQueryTimeParams):
            answers = self.index.knnQueryBatch(
                _as_it_takes(queries, self.metric), k, num_threads=min(self.threads, queries.shape[0])
            )
        return padded((ids for ids, _ in answers), k)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"m": [8, 16], "ef_construction": 200, "ef_search": effort_ladder(rows, k)}]

    propose_sparse = propose

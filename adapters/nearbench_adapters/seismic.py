from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearbench import (
    Array,
    Count,
    Ids,
    Settings,
    Unsupported,
    check_fits_half,
    padded,
    pool_size,
    stow,
    unit_sparse_rows,
    unstow,
)

WIDE_COLUMNS = 2**16


class Notes(NamedTuple):
    columns: Array


class Seismic:
    """Seismic: pruned lists of sparse rows, in blocks with summaries. It stores half precision, and no negatives."""

    metrics = ()
    sparse_metrics = ("cosine", "inner_product")
    # It has no wheel for a later Python, and its source needs a nightly Rust.
    requires = ("pyseismic-lsr==0.5.4", "scipy", "python==3.11")

    def __init__(self, postings: Count = 3500, summary_energy: float = 0.4) -> None:
        self.options = {"n_postings": postings, "summary_energy": summary_energy}

    def build(self, vectors: Any, metric: str, threads: int) -> None:
        import seismic

        if not vectors.nnz or vectors.data.min() < 0:
            raise Unsupported("Seismic needs values above 0")
        self.threads = threads
        self.text = seismic.get_seismic_string()
        rows = unit_sparse_rows(vectors) if metric == "cosine" else vectors
        check_fits_half(rows.data)
        # It keeps a list for every column up to the last, so the columns that are used get new numbers.
        self.columns, columns = np.unique(rows.indices, return_inverse=True)
        is_wide = len(self.columns) >= WIDE_COLUMNS
        dataset = seismic.SeismicDatasetLV() if is_wide else seismic.SeismicDataset()
        names = list(map(str, range(rows.shape[0])))
        dataset.add_documents_by_id(names, columns.astype(np.int64), rows.data.copy(), rows.indptr.astype(np.int64))
        kind = seismic.SeismicIndexLV if is_wide else seismic.SeismicIndex
        with pool_size(threads, "RAYON_NUM_THREADS"):
            self.index = kind.build_from_dataset(dataset, num_threads=threads, **self.options)

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "rows"))  # it adds .index.seismic
        stow(Notes(self.columns), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        import seismic
        from scipy.sparse import csr_array

        self.threads = threads
        self.text = seismic.get_seismic_string()
        self.columns = unstow(Notes, folder, "notes").columns
        kind = seismic.SeismicIndexLV if len(self.columns) >= WIDE_COLUMNS else seismic.SeismicIndex
        self.index = kind.load(str(folder / "rows.index.seismic"))
        with pool_size(threads, "RAYON_NUM_THREADS"):
            self.search(csr_array((1, 1), dtype=np.float32), 1)  # which starts its threads

    def search(self, queries: Any, k: int, *, query_cut: Count = 20, heap_factor: float = 0.8) -> Ids:
        count = queries.shape[0]
        places = np.searchsorted(self.columns[:-1], queries.indices)
        is_known = self.columns[places] == queries.indices
        edges = np.append(0, is_known.cumsum())[queries.indptr[1:-1]]
        columns = np.split(places[is_known].astype(self.text), edges)
        values = np.split(queries.data[is_known], edges)
        names = np.arange(count).astype(self.text)
        threads = min(self.threads, count)
        answers: list[list[int]] = [[] for _ in range(count)]
        for hits in self.index.batch_search(names, columns, values, k, query_cut, heap_factor, num_threads=threads):
            for query, _, row in hits:
                answers[int(query)].append(int(row))
        return padded(answers, k)

    @staticmethod
    def propose_sparse(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"summary_energy": [0.4, 0.6], "heap_factor": [0.9, 0.7], "query_cut": [3, 6, 12, 30]}]

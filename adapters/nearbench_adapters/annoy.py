from pathlib import Path

import annoy
import numpy as np

from nearbench import Count, Ids, Settings, Vectors, in_parallel, padded, split_evenly, stow, unstow

METRICS = {"euclidean": "euclidean", "manhattan": "manhattan", "cosine": "angular", "inner_product": "dot"}


def _check_compiled_well() -> None:
    """Annoy's own flags rule out infinity, which it needs. Newer clang then makes it crash, or find one neighbour."""
    rows = np.random.default_rng(0).random((200, 4)).tolist()
    for metric in METRICS.values():
        index = annoy.AnnoyIndex(4, metric)
        for number, row in enumerate(rows):
            index.add_item(number, row)
        index.build(2, n_jobs=1)
        if len(index.get_nns_by_vector(rows[0], len(rows), 10 * len(rows))) < len(rows):
            raise RuntimeError(
                "this Annoy was miscompiled, and loses neighbours. In nearbench's folder, run: "
                "ANNOY_COMPILER_ARGS=$(cat annoy.flags) pip install --force-reinstall --no-cache-dir annoy"
            )


_check_compiled_well()


class Annoy:
    """Annoy's forest of random hyperplane trees. `search_k` defaults to k times `trees`."""

    metrics = (*METRICS, "hamming")

    def __init__(self, trees: Count = 10, seed: Count = 1) -> None:
        self.trees = trees
        self.seed = seed

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.are_bits = metric == "hamming"
        self.metric = METRICS.get(metric, metric)
        self.index = annoy.AnnoyIndex(len(self._listed(vectors[0])), self.metric)
        self.threads = threads
        self.index.set_seed(self.seed)
        # Last row first, so that Annoy allocates once. It reads lists faster than arrays.
        for row in reversed(range(len(vectors))):
            self.index.add_item(row, self._listed(vectors[row]))
        self.index.build(self.trees, n_jobs=threads)

    def _listed(self, row: Vectors) -> list[float] | list[int]:
        """It takes bits one by one, and packs them itself."""
        return (np.unpackbits(row.view(np.uint8)) if self.are_bits else row).tolist()

    def recipe(self) -> str:
        return f"""
            import annoy

            index = annoy.AnnoyIndex(vectors.shape[1], {self.metric!r})
            index.set_seed({self.seed})
            for number, row in enumerate(vectors):
                index.add_item(number, row.tolist())
            index.build({self.trees}, n_jobs={self.threads})

            def search(queries, k, search_k=-1):
                return [index.get_nns_by_vector(query.tolist(), k, search_k) for query in queries]
        """

    def save(self, folder: Path) -> None:
        self.index.save(str(folder / "index.ann"))
        stow(self.index.f, folder, "columns")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.are_bits = metric == "hamming"
        self.index = annoy.AnnoyIndex(unstow(int, folder, "columns"), METRICS.get(metric, metric))
        self.index.load(str(folder / "index.ann"))
        self.threads = threads

    def search(self, queries: Vectors, k: int, *, search_k: Count | None = None) -> Ids:
        ids = np.empty((len(queries), k), np.int64)

        def search_chunk(chunk: slice) -> None:
            found = [self.index.get_nns_by_vector(self._listed(query), k, search_k or -1) for query in queries[chunk]]
            ids[chunk] = padded(found, k)

        # Annoy has no batch call, but it releases the GIL.
        in_parallel(search_chunk, split_evenly(len(queries), self.threads, 64, 8), self.threads)
        return ids

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        longer = [k * factor for factor in (100, 400, 1600, 6400, 12_800)]
        return [{"trees": [30, 100], "search_k": [30 * k, *(effort for effort in longer if effort < 4 * rows)]}]

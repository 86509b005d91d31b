"""Neighbours with their true distances, from any index."""

from nearbench.base.arrays import Array, check_k
from nearbench.index.facade import CheckedIndex
from nearbench.index.protocol import Settings
from nearbench.kernels.exact import ExactScan, Rescorer


class Neighbors:
    def __init__(self, vectors: Array, metric: str, threads: int, index: str | type, params: Settings) -> None:
        self._rows, self._index = len(vectors), None
        if index == "linear" and not params:
            # Its engine works on the values as given, and has the distances already.
            self._scan = ExactScan(vectors, metric, threads)
        else:
            self._index, self._rescorer = CheckedIndex(index, params), Rescorer(vectors, metric, threads)
            self._index.build(vectors, metric, threads)

    def of(self, queries: Array, k: int) -> tuple[Array, Array]:
        """(ids, distances), nearest first; -1 and infinity where an approximate index found too few."""
        if not self._index:
            return self._scan.search(queries, check_k(k, self._rows))
        ids = self._index.search(queries, k)
        return ids, self._rescorer.distances(queries, ids)

    def close(self) -> None:
        if self._index:
            self._index.close()

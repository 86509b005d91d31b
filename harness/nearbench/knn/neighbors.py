"""Neighbours with their true distances, from any index."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nearbench.base.arrays import Array, check_k
from nearbench.base.kinds import as_kind, kind_of
from nearbench.index.facade import CheckedIndex
from nearbench.index.protocol import Settings
from nearbench.index.registry import baseline_name
from nearbench.kernels.any_kind import distances_to, exact_scan
from nearbench.running.placing import create

if TYPE_CHECKING:
    from nearbench.running.hosted import HostedIndex


@dataclass(frozen=True)
class Searching:
    """How neighbours are to be found."""

    index: str | type
    params: Settings
    threads: int


class Neighbors:
    def __init__(self, vectors: Array, metric: str, searching: Searching) -> None:
        self._vectors = vectors = self._of_its_kind(vectors, metric, None)
        self._metric = metric
        self._index: CheckedIndex | HostedIndex | None = None
        if searching.index == baseline_name() and not searching.params:
            # Its engine works on the values as given, and has the distances already.
            self._scan = exact_scan(vectors, metric, searching.threads)
            return
        self._index = create(searching.index, **searching.params)
        try:
            self._index.build(vectors, metric, searching.threads)
        except BaseException:
            self.close()
            raise

    @staticmethod
    def _of_its_kind(rows: Array, metric: str, like: Array | None) -> Array:
        """Dense rows have been checked already."""
        return rows if kind_of(rows if like is None else like, metric) == "dense" else as_kind(rows, metric, "X", like)

    def of(self, queries: Array, k: int) -> tuple[Array, Array]:
        """(ids, distances), nearest first; -1 and infinity where an approximate index found too few."""
        queries = self._of_its_kind(queries, self._metric, self._vectors)
        if not self._index:
            return self._scan.search(queries, check_k(k, self._vectors.shape[0]))
        ids = self._index.search(queries, k)
        return ids, distances_to(self._vectors, queries, ids, self._metric)

    def close(self) -> None:
        if self._index:
            self._index.close()

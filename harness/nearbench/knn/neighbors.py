"""Neighbours with their true distances, from any index."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nearbench.base.arrays import Array, check_k
from nearbench.index.facade import CheckedIndex
from nearbench.index.protocol import Settings
from nearbench.index.registry import baseline_name
from nearbench.kernels.exact import ExactScan, Rescorer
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
        self._rows = len(vectors)
        self._index: CheckedIndex | HostedIndex | None = None
        if searching.index == baseline_name() and not searching.params:
            # Its engine works on the values as given, and has the distances already.
            self._scan = ExactScan(vectors, metric, searching.threads)
            return
        self._rescorer = Rescorer(vectors, metric, searching.threads)
        self._index = create(searching.index, **searching.params)
        try:
            self._index.build(vectors, metric, searching.threads)
        except BaseException:
            self.close()
            raise

    def of(self, queries: Array, k: int) -> tuple[Array, Array]:
        """(ids, distances), nearest first; -1 and infinity where an approximate index found too few."""
        if not self._index:
            return self._scan.search(queries, check_k(k, self._rows))
        ids = self._index.search(queries, k)
        return ids, self._rescorer.distances(queries, ids)

    def close(self) -> None:
        if self._index:
            self._index.close()

"""What an index must offer. An adapter needs no base class and no registration."""

from typing import Annotated, Any, Protocol, TypeAlias

from annotated_types import Ge

from nearbench.base.arrays import Ids, Vectors

Count: TypeAlias = Annotated[int, Ge(1)]
Settings: TypeAlias = dict[str, Any]


class Index(Protocol):
    """Constructor arguments are build parameters; keyword-only arguments of `search` are search
    parameters. Every one has a default, and no search parameter may stick between calls.

    Optional members:
        metrics: the metric names that it takes; all five if left out.
        exact: True if it always finds the true neighbours, so that its recall needs no interval.
        close(): release what the garbage collector cannot.
        memory_bytes(): the size of an index that lives in a server.
        propose(rows, dimensions, metric, k): a static method that returns a list of `Settings`,
            each like an `[[index]]` table, with search values in order of rising recall.
    """

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        """Timed. `vectors` is 2-D, finite, C-ordered and read-only."""

    def search(self, queries: Vectors, k: int) -> Ids:
        """Timed. Returns (queries, k) row numbers, nearest first, padded with -1."""

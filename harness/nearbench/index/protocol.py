"""What an index must offer. An adapter needs no base class and no registration."""

from typing import Annotated, Any, Literal, Protocol, TypeAlias, get_args

import numpy as np
from annotated_types import Ge
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Vectors: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.integer[Any]]
Count: TypeAlias = Annotated[int, Ge(1)]
Settings: TypeAlias = dict[str, Any]
Metric: TypeAlias = Literal["euclidean", "manhattan", "chebyshev", "cosine", "inner_product"]

METRICS: tuple[str, ...] = get_args(Metric)


class Unsupported(ValueError):
    """Raised by an adapter to decline a job. The message is the reason shown to the user."""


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

"""What an index must offer, and what it may. An adapter needs no base class and no registration."""

from pathlib import Path
from typing import Annotated, Any, Protocol, TypeAlias, runtime_checkable

from annotated_types import Ge

from nearbench.base.arrays import Ids, Vectors
from nearbench.index.columns import Column
from nearbench.index.where import Where

Count: TypeAlias = Annotated[int, Ge(1)]
Settings: TypeAlias = dict[str, Any]


class Index(Protocol):
    """Constructor arguments are build parameters; keyword-only arguments of `search` are search
    parameters. Every one has a default. Threads may call `search` at once, so it must change no shared state.

    Optional class attributes:
        metrics: the metric names that it takes; the five dense ones if left out.
        sparse_metrics: those that it takes on a SciPy CSR array.
        scan_bits: for a scan of every row, the bits that it keeps of each value. `build` may set it.
        exact: True if it always finds the true neighbours, so that its recall needs no interval.
        variables: the names of environment variables that change its results, such as a server's address.
        embedded: True for a database that has `memory_bytes`, but works in this process and not in a server.
        requires: packages for an environment of its own. Import them in `build`, not at the top of the file.
    """

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        """Timed. `vectors` is 2-D, finite, C-ordered and read-only."""

    def search(self, queries: Vectors, k: int) -> Ids:
        """Timed. Returns (queries, k) row numbers, nearest first, padded with -1."""


@runtime_checkable
class Filtering(Protocol):
    def search_where(self, queries: Vectors, k: int, where: Where) -> Ids:
        """Timed. `search`, with its parameters, among the rows that pass. There may be under k, but never none."""


@runtime_checkable
class PreparingFilters(Protocol):
    def prepare_filter(self, where: Where) -> Any:
        """Timed apart, once for each filter. `search_where` finds the result in `where.form`.

        Raise Unsupported to have this filter served by overfetching.
        """


@runtime_checkable
class TakingAttributes(Protocol):
    def set_attributes(self, columns: dict[str, Column]) -> None:
        """Timed with `build`, and called before it, if filters will test these columns."""


@runtime_checkable
class Inserting(Protocol):
    def insert(self, ids: Ids, vectors: Vectors) -> None:
        """Timed. The ids go on from the last that was used. Raise Unsupported to be built again instead."""


@runtime_checkable
class Deleting(Protocol):
    def delete(self, ids: Ids) -> None:
        """Timed. The ids are live and distinct. Raise Unsupported to be built again instead."""


@runtime_checkable
class ExpectingUpdates(Protocol):
    def expect_updates(self, most_rows: int) -> None:
        """Called before a `build` that inserts or deletes will follow, with the most rows that will be live."""


@runtime_checkable
class HavingClients(Protocol):
    def client(self) -> Any:
        """What one thread calls `search` on, such as its own connection. If that has a `close`, it is called."""


@runtime_checkable
class Saving(Protocol):
    def save(self, folder: Path) -> None:
        """Write the library's own files, with no pickle, into this empty folder. It is renamed afterwards."""

    def load(self, folder: Path, metric: str, threads: int) -> None:
        """In place of `build`, on a new instance with the same parameters."""


@runtime_checkable
class GivingRecipe(Protocol):
    def recipe(self) -> str:
        """After a `build` of dense rows: the same in the library's own calls.

        It is Python that builds from `vectors`, and defines `search(queries, k, ...)` with the search parameters.
        """


@runtime_checkable
class Closing(Protocol):
    def close(self) -> None:
        """Release what the garbage collector cannot. It is also called after a build that failed."""


@runtime_checkable
class Served(Protocol):
    def memory_bytes(self) -> int:
        """The size of an index that lives in a server. Such an index runs only when it is named."""


@runtime_checkable
class ProposingSparse(Protocol):
    @staticmethod
    def propose_sparse(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        """`propose`, for sparse rows."""


@runtime_checkable
class ProposingShrinking(Protocol):
    @staticmethod
    def propose_shrinking(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        """Scans of smaller vectors, which a default run on wide data adds to show what they lose."""


@runtime_checkable
class ProposingCompact(Protocol):
    @staticmethod
    def propose_compact(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        """Builds that take little memory, which `tune` adds where memory counts."""


@runtime_checkable
class Proposing(Protocol):
    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        """Settings, each like an `[[index]]` table, with search values in order of rising recall."""

"""The adapter under test, and its data."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, read_only
from nearbench.base.errors import Unsupported
from nearbench.base.metrics import DENSE_METRICS
from nearbench.index.columns import Column, Condition
from nearbench.index.facade import CheckedIndex, create
from nearbench.index.protocol import Settings
from nearbench.index.registry import find_signature
from nearbench.index.where import Where

K = 10


class Subject(ExitStack):
    """The adapter under test, its data, and the indexes to close afterwards."""

    def __init__(self, index: str | type, params: Settings) -> None:
        super().__init__()
        self._index = index
        self._params = params
        self.signature = find_signature(index)
        self.dense_metrics = [metric for metric in self.signature.traits.metrics if metric in DENSE_METRICS]
        # Uneven lengths and heavy tails, so that every metric has its own neighbours.
        random = np.random.default_rng(0)
        data = random.laplace(size=(1250, 16)) * random.uniform(0.5, 2, (1250, 1)) + 0.3
        self.vectors = read_only(data[:1200].astype(np.float32))
        self.queries = read_only(data[1200:].astype(np.float32))

        self._columns: dict[str, Column] = {}

    def filters(self) -> list[Where]:
        """Two halves of the rows, one row in 50, and three rows. Indexes that are built after this can test them."""
        rows = len(self.vectors)
        column = self._columns["rank"] = Column.of(np.random.default_rng(0).permutation(rows))
        limits = ("<", rows // 2), (">=", rows // 2), ("<", rows // 50), ("in", (5, 7, 900))
        tests = [column.resolve(Condition("rank", operator, value)) for operator, value in limits]
        return [Where(rows, read_only(column.rows_passing(test)), (test,)) for test in tests]

    def built(self, vectors: Array, metric: str, will_change: bool = False) -> CheckedIndex:
        index = self.enter_context(create(self._index, **self._params))
        index.set_attributes(self._columns)
        if will_change:
            index.expect_updates(len(self.vectors))
        index.build_prepared(vectors, metric, 1)
        return index

    def loaded(self, folder: Path) -> CheckedIndex:
        index = self.enter_context(create(self._index, **self._params))
        index.load(folder, 1)
        return index

    def by_metric(self, first_rows: int | None = None) -> Iterator[tuple[str, CheckedIndex]]:
        """Settings may rule out some of the metrics that the class declares, but not all.

        With `first_rows`, the index is built on those, and is told that its rows will change.
        """
        declined = []
        for metric in self.dense_metrics:
            try:
                yield metric, self.built(self.vectors[:first_rows], metric, will_change=bool(first_rows))
            except Unsupported as reason:
                declined.append(reason)
        if len(declined) == len(self.dense_metrics):
            raise declined[0]

    def any_built(self) -> tuple[str, CheckedIndex]:
        return next(self.by_metric())

    def unusual_params(self) -> Iterator[Settings]:
        """One search parameter at a time, with values of every kind. The adapter will refuse many."""
        for name, parameter in self.signature.search.items():
            literals = [value for value in getattr(parameter.annotation, "__args__", ()) if isinstance(value, str)]
            for value in (1, 500, 0.1, 0.9, True, False, *literals):
                yield {name: value}

    def answers(self) -> Iterator[tuple[Array, int, int]]:
        """(answer, queries, k) for a batch, for single queries, and for more neighbours than most indexes find."""
        search = self.any_built()[1].searcher()
        for count, k in ((50, K), (1, K), (1, 1), (7, 1), (3, len(self.vectors))):
            yield np.asarray(search(self.queries[:count], k)), count, k


def expect(holds: Any, expected: str, got: Any) -> None:
    if not holds:
        raise AssertionError(f"expected {expected}, but got {got}")

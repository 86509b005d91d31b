"""Filtered search: as plain search, but a batch is one call for each of its filters."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from time import perf_counter

import numpy as np

from nearbench.base.arrays import Array, read_only
from nearbench.index.columns import Condition, as_json_array
from nearbench.index.searchers import Searcher
from nearbench.index.settings import SearchSettings
from nearbench.index.where import Where
from nearbench.worker.drivers.search import time_queries
from nearbench.worker.job import QUERIES, Phase
from nearbench.worker.rig import Rig
from nearbench.worker.timing import Pace, Stopwatch

# The keys of a phase's own values, each with an entry for every filter of its batch.
PREPARING_S = "preparing_s"
IS_OVERFETCHED = "is_overfetched"
# A prepared filter may hold a copy of its rows' codes. Those that wait hold this many times the index's rows at most.
_KEPT_COPIES = 5
_LEAST_KEPT_ROWS = 200_000
# A mask takes as much memory as the codes of about one row in this many.
_MASK_ROWS = 256


@dataclass(frozen=True)
class FilterSet:
    """The distinct filters of a workload, and which of them each query has."""

    asked: Array  # the queries, by their place in the problem's order
    filter_of: Array  # for each of those
    starts: Array  # (filters + 1,): where each filter's rows begin in `ids`
    ids: Array
    test_starts: Array  # the same for `tests`
    tests: Array  # for each filter, the JSON of its join and its tests

    @classmethod
    def of(cls, asked: Array, filter_of: Array, filters: list[Where]) -> "FilterSet":
        texts = [as_json_array([where.join, [astuple(test) for test in where.tests]]) for where in filters]
        return cls(
            asked=asked,
            filter_of=filter_of,
            starts=np.cumsum([0, *(len(where.ids) for where in filters)]),
            ids=np.concatenate([where.ids for where in filters], dtype=np.min_scalar_type(-filters[0].rows)),
            test_starts=np.cumsum([0, *map(len, texts)]),
            tests=np.concatenate(texts),
        )

    @classmethod
    def among(cls, inputs: Mapping[str, Array], name: str) -> "FilterSet":
        return cls(*(inputs[f"{name} {field.name}"] for field in fields(cls)))

    def as_inputs(self, name: str) -> dict[str, Array]:
        return {f"{name} {part}": array for part, array in vars(self).items()}

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    def ids_of(self, number: int) -> Array:
        return read_only(self.ids[self.starts[number] : self.starts[number + 1]].astype(np.int64))

    def where(self, number: int, rows: int) -> Where:
        join, tests = json.loads(self.tests[self.test_starts[number] : self.test_starts[number + 1]].tobytes())
        conditions = [Condition(name, sign, value, tuple(map(tuple, spans))) for name, sign, value, spans in tests]
        return Where(rows, self.ids_of(number), tuple(conditions), join)


def by_filter(filter_of: Array) -> list[tuple[int, Array]]:
    """Each filter's number, with the places of its queries."""
    order = np.argsort(filter_of, kind="stable")
    numbers, firsts = np.unique(filter_of[order], return_index=True)
    return list(zip(numbers.tolist(), np.split(order, firsts[1:]), strict=True))


@dataclass(frozen=True)
class _Ready:
    where: Where
    search: Searcher


class _FilterStopwatch(Stopwatch):
    """Preparing a filter is timed apart, and only the first time."""

    def __init__(self, rig: Rig, step: "FilterStep") -> None:
        self._rig = rig
        self._params = step.settings.as_params()
        self._filters = FilterSet.among(rig.inputs, step.name)
        span = slice(step.pace.first_query, step.pace.last_query)
        self.filter_of = self._filters.filter_of[span]
        super().__init__(
            rig.index.searcher(self._params), rig.inputs[QUERIES][self._filters.asked[span]], step.k, rig.rows
        )
        self._ready: dict[int, _Ready] = {}
        self._kept_rows = 0
        self.preparing_s: dict[int, float] = {}
        self.is_overfetched: dict[int, bool] = {}

    def warm_up(self) -> None:
        """An index may have other code for narrow filters than for wide ones, which must not compile on the clock."""
        sizes = self._filters.sizes[self.filter_of]
        for query in {int(sizes.argmin()), int(sizes.argmax())}:
            self._call(query, query + 1)
        self._ready.clear()
        self._kept_rows = 0
        self.preparing_s.clear()

    def _weight(self, where: Where) -> int:
        return len(where.ids) + where.rows // _MASK_ROWS

    def _prepare(self, number: int) -> _Ready:
        index = self._rig.index
        where = self._filters.where(number, self._rows)
        self._kept_rows += self._weight(where)
        while self._kept_rows > max(_KEPT_COPIES * self._rows, _LEAST_KEPT_ROWS):
            self._kept_rows -= self._weight(self._ready.popitem()[1].where)
        began = perf_counter()
        prepared = index.prepare_filter(where, self._params)
        self.preparing_s.setdefault(number, perf_counter() - began)
        self.is_overfetched[number] = not prepared.is_native and len(where.ids) < where.rows
        self._ready[number] = _Ready(prepared.where, index.searcher(self._params, prepared))
        return self._ready[number]

    def _call_with(self, number: int, queries: Array) -> tuple[float, Array]:
        ready = self._ready.get(number) or self._prepare(number)
        seconds, ids = self._timed(ready.search, read_only(queries))
        ready.where.check(ids)
        return seconds, ids

    def _call(self, start: int, stop: int) -> tuple[float, Array]:
        groups = by_filter(self.filter_of[start:stop])
        if len(groups) == 1:
            return self._call_with(groups[0][0], self._queries[start:stop])
        total = 0.0
        ids = np.empty((stop - start, self._k), np.int64)
        for number, places in groups:
            seconds, ids[places] = self._call_with(number, self._queries[start + places])
            total += seconds
        return total, ids


@dataclass(frozen=True)
class FilterStep:
    k: int
    settings: SearchSettings
    pace: Pace
    name: str  # of its filters among the inputs
    changes_index = False

    def warm_up(self, rig: Rig) -> None:
        params = self.settings.as_params()
        for count in (1, 4):
            rig.index.search_where(rig.inputs[QUERIES][:count], min(self.k, rig.rows), range(0, rig.rows, 2), **params)

    def run(self, rig: Rig) -> list[Phase]:
        stopwatch = _FilterStopwatch(rig, self)
        stopwatch.warm_up()
        phase = time_queries(stopwatch, self.pace, rig)
        numbers = np.unique(stopwatch.filter_of[: len(phase.ids)]).tolist()
        phase.own[PREPARING_S] = np.array([stopwatch.preparing_s[number] for number in numbers])
        phase.own[IS_OVERFETCHED] = np.array([stopwatch.is_overfetched[number] for number in numbers])
        return [phase]

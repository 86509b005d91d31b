"""The columns that filters name. Their values are numbered in sorted order, so every test compares whole numbers."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearbench.base.arrays import Array

EMPTY = -1
_PREFIX = "column "


@dataclass(frozen=True)
class Condition:
    """One test of a filter. A list passes if any of its items does."""

    column: str
    operator: str  # ==, !=, <, <=, >, >=, in, or between
    value: Any  # for `in`, a sequence; for `between`, pairs of an operator and a value that must all hold
    spans: tuple[tuple[int, int], ...] = ()  # the column's codes that pass: from the first of a pair, short of the last

    @property
    def codes(self) -> list[int]:
        return [code for low, high in self.spans for code in range(low, high)]

    @property
    def is_listed(self) -> bool:
        """Whether it names its values, so that `codes` is short."""
        return self.operator in ("==", "in")


@dataclass(frozen=True, eq=False)
class Column:
    distinct: Array  # the values in rising order. A value's place here is its code.
    codes: Array  # int32, one for each row, or EMPTY. A column of lists has one for each item.
    starts: Array | None = None  # only in a column of lists: each row's first item, and then the end

    @classmethod
    def of(cls, values: Array) -> "Column":
        """From plain values with no gaps."""
        distinct, codes = np.unique(values, return_inverse=True)
        return cls(distinct, codes.astype(np.int32))

    @property
    def holds_lists(self) -> bool:
        return self.starts is not None

    def __len__(self) -> int:
        return len(self.codes) if self.starts is None else len(self.starts) - 1

    def cells(self, rows: slice = slice(None)) -> list[Any]:
        """For each row its code, or its list of codes, or None if it is empty."""
        if self.starts is None:
            return [None if code == EMPTY else code for code in self.codes[rows].tolist()]
        edges = zip(self.starts[:-1][rows].tolist(), self.starts[1:][rows].tolist(), strict=True)
        return [self.codes[start:stop].tolist() or None for start, stop in edges]

    def resolve(self, test: Condition) -> Condition:
        """The same test with its spans."""
        if test.operator == "in":
            return replace(test, spans=_filled(sorted(set(map(self._span_of, test.value)))))
        end = len(self.distinct)
        if test.operator == "between":
            bounds = [(0, end), *(self._spans(operator, value)[0] for operator, value in test.value)]
            return replace(test, spans=_filled([(max(low for low, _ in bounds), min(high for _, high in bounds))]))
        return replace(test, spans=_filled(self._spans(test.operator, test.value)))

    def _spans(self, operator: str, value: Any) -> list[tuple[int, int]]:
        first, after = self._span_of(value)
        end = len(self.distinct)
        spans = {
            "==": [(first, after)],
            "!=": [(0, first), (after, end)],
            "<": [(0, first)],
            "<=": [(0, after)],
            ">": [(after, end)],
            ">=": [(first, end)],
        }
        return spans[operator]

    def _span_of(self, value: Any) -> tuple[int, int]:
        distinct = self.distinct
        if distinct.dtype.kind == "f" and abs(value) <= float(np.finfo(distinct.dtype).max):
            value = distinct.dtype.type(value).item()  # so that 0.1 equals a float32 that was written as 0.1
        # As Python's values, long whole numbers and fractions compare exactly.
        places = range(len(distinct))
        return bisect_left(places, value, key=distinct.item), bisect_right(places, value, key=distinct.item)

    @cached_property
    def _by_code(self) -> tuple[Array, Array]:
        """The rows in order of their codes, and where each code's rows begin."""
        order = np.argsort(self.codes, kind="stable")
        edges = np.searchsorted(self.codes[order], np.arange(len(self.distinct) + 1))
        return order if self.starts is None else np.searchsorted(self.starts, order, "right") - 1, edges

    def count(self, test: Condition) -> int:
        """The rows, or the items, that pass."""
        edges = self._by_code[1]
        return sum(int(edges[high] - edges[low]) for low, high in test.spans)

    def rows_passing(self, test: Condition) -> Array:
        rows, edges = self._by_code
        return united([rows[edges[low] : edges[high]] for low, high in test.spans], len(self))

    def narrow(self, rows: Array, test: Condition) -> Array:
        """Those of the rising `rows` that pass."""
        if self.starts is None:
            return rows[_within(self.codes[rows], test)]
        part = self.take(rows)
        assert part.starts is not None
        passed_before = np.concatenate([[0], np.cumsum(_within(part.codes, test))])
        return rows[np.diff(passed_before[part.starts]) > 0]

    def take(self, rows: Array) -> "Column":
        if self.starts is None:
            return Column(self.distinct, self.codes[rows])
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        items = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return Column(self.distinct, self.codes[items], starts)


def _filled(spans: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    return tuple((low, high) for low, high in spans if low < high)


def _within(codes: Array, test: Condition) -> Array:
    """A code lies in a span if an odd number of their ends are at or under it."""
    return np.searchsorted(np.ravel(test.spans), codes, "right") % 2 == 1


def united(parts: list[Array], rows: int) -> Array:
    """The rising row numbers that are in any part."""
    found = np.concatenate([np.empty(0, np.int64), *parts])
    if 16 * len(found) < rows:
        return np.unique(found)
    mask = np.zeros(rows, bool)
    mask[found] = True
    return np.flatnonzero(mask)


def as_json_array(value: Any) -> Array:
    """Workers are given only arrays."""
    return np.frombuffer(json.dumps(value, default=str).encode(), np.uint8)


def columns_as_inputs(columns: Mapping[str, Column]) -> dict[str, Array]:
    inputs = {}
    for name, column in columns.items():
        inputs[f"{_PREFIX}codes {name}"] = column.codes
        if column.starts is not None:
            inputs[f"{_PREFIX}starts {name}"] = column.starts
        if column.distinct.dtype == object:
            inputs[f"{_PREFIX}texts {name}"] = as_json_array(column.distinct.tolist())
        elif column.distinct.dtype.kind == "M":
            inputs[f"{_PREFIX}times {name}"] = column.distinct.view(np.int64)
        else:
            inputs[f"{_PREFIX}numbers {name}"] = column.distinct
    return inputs


def is_column_input(name: str) -> bool:
    return name.startswith(_PREFIX)


def columns_among(inputs: Mapping[str, Array]) -> dict[str, Column]:
    columns = {}
    for key in filter(is_column_input, inputs):
        part, _, name = key.removeprefix(_PREFIX).partition(" ")
        distinct = inputs[key]
        if part == "texts":
            distinct = np.array(json.loads(distinct.tobytes()), object)
        elif part == "times":
            distinct = distinct.view("datetime64[us]")
        elif part != "numbers":
            continue
        columns[name] = Column(distinct, inputs[f"{_PREFIX}codes {name}"], inputs.get(f"{_PREFIX}starts {name}"))
    return columns

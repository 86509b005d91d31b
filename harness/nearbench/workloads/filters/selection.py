"""Finding the rows that pass, in a time that follows their number and not that of all the rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, read_only
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, QueryFilter
from nearbench.data.readers.filtered import WITHIN
from nearbench.index.columns import EMPTY, Column, Condition, united
from nearbench.index.where import Where
from nearbench.workloads.filters.attributes import Attribute, Attributes
from nearbench.workloads.filters.grammar import HOLDS, Clause, Name, parse

_EARTH_RADIUS_M = 6_371_008.8
_ORDERING = ("<", "<=", ">", ">=")


def rows_passing(tests: tuple[Condition, ...], join: Any, columns: dict[str, Column], rows: int) -> Where:
    """The tests have their spans."""
    if not tests:
        return Where(rows, read_only(np.arange(rows)))
    if join == "or":
        ids = united([columns[test.column].rows_passing(test) for test in tests], rows)
        return Where(rows, read_only(ids), tuple(test for test in tests if test.spans), join)
    narrowest, *others = sorted(tests, key=lambda test: columns[test.column].count(test))
    ids = columns[narrowest.column].rows_passing(narrowest)
    for test in others:
        ids = columns[test.column].narrow(ids, test)
    return Where(rows, read_only(ids), tests)


class Selector:
    """`columns` gathers those that its filters have tested."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._of_rows = Attributes(data, of_queries=False)
        self.columns: dict[str, Column] = {}

    def _resolved(self, attribute: Attribute, operator: str, value: Any) -> Condition:
        column = self.columns[attribute.key] = attribute.column
        if operator == "in":
            value = tuple(map(attribute.comparable, value))
        elif operator == "between":
            value = tuple((sign, attribute.comparable(bound)) for sign, bound in value)
        else:
            value = attribute.comparable(value)
        return column.resolve(Condition(attribute.key, operator, value))

    def tests_of(self, clauses: list[Clause], queries: int) -> list[tuple[Condition, ...] | None]:
        """For each query, or None where one of its own cells is empty."""
        by_clause = [self._tests_of_clause(clause, queries) for clause in clauses]
        return [None if None in parts else sum(parts, ()) for parts in zip(*by_clause, strict=True)]

    def _tests_of_clause(self, clause: Clause, queries: int) -> list[Any]:
        attribute = self._of_rows[clause.column]
        operator = "==" if clause.operator == HOLDS else clause.operator
        if clause.operator == HOLDS:
            attribute = _needing_lists(attribute)
        elif attribute.lengths is not None:
            raise InputError(f"the column \"{attribute.name}\" holds lists; test it as in 'value' in {attribute.name}")
        if not isinstance(clause.operand, Name):
            attribute = _read_for(attribute, clause.operand)
            attribute.check_dates(clause.operand, operator in _ORDERING)
            return [(self._resolved(attribute, operator, clause.operand),)] * queries
        own = Attributes(self._data, of_queries=True)[clause.operand.column]
        if clause.operator in (HOLDS, "in"):
            own = own.as_lists if clause.operator == HOLDS else _needing_lists(own)
        elif own.lengths is not None:
            raise InputError(f'the queries\' column "{own.name}" holds lists, which only `in` takes')
        if "numbers" in (attribute.kind, own.kind) or operator in _ORDERING:
            attribute = attribute.as_numbers
            own = own.as_numbers
        for side in (attribute, own):
            side.check_dates(None, operator in _ORDERING)
        values = own.values()
        tests: dict[Any, Any] = {None: None}
        for value in set(values) - {None}:
            # A row must hold every item of the query's list.
            items = value if clause.operator == HOLDS and isinstance(value, tuple) else [value]
            tests[value] = tuple(self._resolved(attribute, operator, item) for item in items)
        return [tests[value] for value in values]

    def select(self, tests: tuple[Condition, ...]) -> Where:
        return rows_passing(tests, "and", self.columns, self._data.vectors.shape[0])

    def select_own(self, own: QueryFilter) -> Where:
        """A filter from a benchmark's files, where any column may hold lists."""
        rows = self._data.vectors.shape[0]
        tests = []
        for test in own.tests:
            if test.operator != WITHIN:
                values = [bound for _, bound in test.value] if test.operator == "between" else test.value
                attribute = _read_for(self._of_rows[test.column].as_lists, values)
                tests.append(self._resolved(attribute, test.operator, test.value))
        where = rows_passing(tuple(tests), own.join, self.columns, rows)
        circles = [self._rows_within(test) for test in own.tests if test.operator == WITHIN]
        if not circles:
            return where
        parts = [where.ids, *circles] if tests else circles
        ids = (
            united(parts, rows)
            if own.join == "or"
            else np.flatnonzero(np.bincount(np.concatenate(parts)) == len(parts))
        )
        return replace(where, ids=read_only(ids), tests=())

    def _rows_within(self, test: Condition) -> Array:
        """By the haversine formula, among the rows of the circle's band of latitudes."""
        longitude, latitude, radius_m = test.value
        columns = [self._of_rows[f"{test.column}.{part}"].as_numbers for part in ("lon", "lat")]
        reach = np.degrees(radius_m / _EARTH_RADIUS_M) * (1 + 1e-9)
        band = Condition("", "between", ((">=", columns[1].comparable(latitude - reach)), ("<=", latitude + reach)))
        ids = columns[1].column.rows_passing(columns[1].column.resolve(band))
        ids = ids[columns[0].column.codes[ids] != EMPTY]
        east, north = (np.radians(each.column.distinct[each.column.codes[ids]].astype(float)) for each in columns)
        across = np.cos(north) * np.cos(np.radians(latitude)) * np.sin((east - np.radians(longitude)) / 2) ** 2
        haversine = np.sin((north - np.radians(latitude)) / 2) ** 2 + across
        return ids[2 * _EARTH_RADIUS_M * np.arcsin(np.sqrt(haversine.clip(0, 1))) < radius_m]


def _needing_lists(attribute: Attribute) -> Attribute:
    lists = attribute.as_lists
    if lists.lengths is None and lists.kind != "nothing":
        raise InputError(
            f'the column "{attribute.name}" holds {attribute.kind} and not lists, so it cannot stand after `in`. '
            "Compare it with ==, or save its cells as ['a', 'b']"
        )
    return lists


def _read_for(attribute: Attribute, operand: Any) -> Attribute:
    values: Iterable[Any] = operand if isinstance(operand, tuple | list) else [operand]
    return attribute.as_numbers if any(isinstance(value, int | float) for value in values) else attribute


def rows_where(data: Dataset, where: str) -> Array:
    """The rising numbers of the rows of a loaded dataset that pass a filter, for an index's `search_where`."""
    clauses = parse(where)
    if any(isinstance(clause.operand, Name) for clause in clauses):
        raise InputError(f'the filter "{where}" differs for each query; put the query\'s value in place of query.NAME')
    selector = Selector(data)
    (tests,) = selector.tests_of(clauses, 1)
    assert tests
    return selector.select(tests).ids

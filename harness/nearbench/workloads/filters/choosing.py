"""Each query's filter, for the three kinds of filter workload."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.problem import Problem
from nearbench.index.columns import Column, Condition
from nearbench.index.where import Where
from nearbench.worker.drivers.filter import FilterSet
from nearbench.workloads.filters.grammar import parse
from nearbench.workloads.filters.selection import Selector, rows_passing
from nearbench.workloads.filters.shares import Rankings

# The rows that pass, summed over a workload's distinct filters. Each takes four bytes, and a distance in the truth.
_MOST_PASSING = 1 << 27
_MOST_PASSING_PER_ROW = 8


@dataclass(frozen=True)
class Chosen:
    filters: FilterSet
    columns: dict[str, Column]  # those that the filters test
    without_rows: int  # queries that are left out, for no row passes their filter
    beyond_limit: int  # and for the limit above


def _gather(
    problem: Problem, wishes: Sequence[Hashable], select: Callable[[Any], Where], columns: dict[str, Column]
) -> Chosen | None:
    """`wishes` has one for each query, in the problem's order: what `select` takes, or None if no row can pass."""
    room = max(_MOST_PASSING, _MOST_PASSING_PER_ROW * problem.rows)
    numbers: dict[Hashable, int | None] = {None: None}
    filters: list[Where] = []
    filter_of = []
    for wish in wishes:
        if wish not in numbers:
            where = select(wish)
            room -= len(where.ids)
            if room < 0:
                break
            numbers[wish] = len(filters) if len(where.ids) else None
            if len(where.ids):
                filters.append(where)
        filter_of.append(numbers[wish])
    asked = [query for query, number in enumerate(filter_of) if number is not None]
    if not asked:
        return None
    found = FilterSet.of(np.array(asked), np.array([filter_of[query] for query in asked]), filters)
    return Chosen(found, columns, len(filter_of) - len(asked), len(wishes) - len(filter_of))


def by_text(problem: Problem, where: str) -> Chosen:
    data = problem.source.data
    selector = Selector(data)
    try:
        tests = selector.tests_of(parse(where), data.queries.shape[0])
    except InputError as error:
        raise InputError(f'in the filter "{where}", {error}') from None
    chosen = _gather(problem, [tests[query] for query in problem.source.order], selector.select, selector.columns)
    if not chosen:
        contents = "; ".join(f"{name} {_contents(column)}" for name, column in selector.columns.items())
        raise InputError(f'no row passes the filter "{where}"' + (f"; {contents}" if contents else ""))
    return chosen


def _contents(column: Column) -> str:
    distinct = column.distinct
    if not len(distinct):
        return "is empty"
    if distinct.dtype != object:
        return f"goes from {distinct[0]} to {distinct[-1]}"
    commonest = np.argsort(-np.bincount(column.codes[column.codes >= 0], minlength=len(distinct)), kind="stable")
    return f"holds {listed([repr(value[:40]) for value in distinct[commonest]], 8)}"


def by_dataset(problem: Problem) -> Chosen:
    data = problem.source.data
    if not data.query_filters:
        raise InputError("it brings no filters of its own; give the workload `where` or `keep`")
    selector = Selector(data)
    wishes = [data.query_filters[query] for query in problem.source.order]
    chosen = _gather(problem, wishes, selector.select_own, selector.columns)
    if not chosen:
        raise InputError("no row passes the filter of any of its queries")
    return chosen


def by_share(problem: Problem, keep: float, rankings: Rankings, keeps_last: bool) -> Chosen:
    rows = problem.rows
    kept = round(keep * rows)
    names = list(rankings.columns)

    def select(number: int) -> Where:
        name = names[number]
        test = Condition(name, ">=", rows - kept) if keeps_last else Condition(name, "<", kept)
        return rows_passing((rankings.columns[name].resolve(test),), "and", rankings.columns, rows)

    chosen = _gather(problem, rankings.of_query.tolist(), select, rankings.columns)
    if not chosen:
        raise InputError(f"no row passes keep = {keep:g}, for there are only {rows:,}; keep {1 / rows:.2g} or more")
    return chosen

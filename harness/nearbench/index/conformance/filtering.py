"""The promises of `search_where`."""

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.index.conformance.subject import K, Subject, expect
from nearbench.index.facade import CheckedIndex
from nearbench.index.where import Where


def _search_where(index: CheckedIndex, queries: Array, where: Where) -> Array:
    ids = np.array(index.searcher(None, index.prepare_filter(where))(queries, K))
    expect(ids.shape == (len(queries), K), f"ids of shape {(len(queries), K)} under a filter", ids.shape)
    return ids


def _no_forbidden_rows(subject: Subject) -> None:
    filters = subject.filters()
    for metric, index in subject.by_metric():
        for where in filters:
            for queries in (subject.queries, subject.queries[:1]):
                ids = _search_where(index, queries, where)
                forbidden = ids[(ids != -1) & ~np.isin(ids, where.ids)]
                expected = f"only the {len(where.ids)} rows that pass the filter, or -1, under {metric}"
                expect(not len(forbidden), expected, f"rows {forbidden[:3].tolist()}")


def _full_answers(subject: Subject) -> None:
    """An approximate index may come short under a narrow filter, and a graph's walk may meet a dead end under any."""
    is_exact = subject.signature.traits.exact
    filters = subject.filters()
    index = subject.any_built()[1]
    needed = len(subject.queries) if is_exact else len(subject.queries) * 4 // 5
    for where in filters if is_exact else filters[:2]:
        wanted = min(K, len(where.ids))
        full = int((counted(_search_where(index, subject.queries, where)).sum(axis=1) >= wanted).sum())
        expected = f"{wanted} rows in {needed} of {len(subject.queries)} answers when {len(where.ids)} pass the filter"
        expect(full >= needed, expected, f"{full} such answers")


def _filter_does_not_stick(subject: Subject) -> None:
    one_half, other_half, *_ = subject.filters()
    index = subject.any_built()[1]
    plain = index.search(subject.queries, K).copy()
    first = _search_where(index, subject.queries, one_half)
    changed = int((index.search(subject.queries, K) != plain).any(axis=1).sum())
    expect(not changed, "the plain answers again after a search with a filter", f"{changed} others")
    second = _search_where(index, subject.queries, other_half)
    expect(np.isin(second, other_half.ids).any(), "the rows of a second filter", "none of them")
    changed = int((_search_where(index, subject.queries, one_half) != first).any(axis=1).sum())
    expect(not changed, "a filter's answers again after a search with another", f"{changed} others")


PROMISES = (
    _no_forbidden_rows,
    _full_answers,
    _filter_does_not_stick,
)

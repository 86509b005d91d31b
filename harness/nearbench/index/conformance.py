"""The promises of the Index protocol, each checked on small seeded data. Built-in adapters get no excuses.

In your own tests:

    @pytest.mark.parametrize("promise", nearbench.CHECKS)
    def test_my_index(promise):
        nearbench.check(MyIndex, promise)
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nearbench.base.arrays import Array, counted, read_only
from nearbench.base.errors import InputError, Unsupported
from nearbench.base.metrics import METRICS, plain_distances
from nearbench.index.columns import Column, Condition
from nearbench.index.facade import CheckedIndex, create
from nearbench.index.protocol import Settings
from nearbench.index.registry import find_signature
from nearbench.index.signature import Traits
from nearbench.index.where import Where

_K = 10


class _Subject(ExitStack):
    """The adapter under test, its data, and the indexes to close afterwards."""

    def __init__(self, index: str | type, params: Settings) -> None:
        super().__init__()
        self._index = index
        self._params = params
        self.signature = find_signature(index)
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

    def built(self, vectors: Array, metric: str) -> CheckedIndex:
        index = self.enter_context(create(self._index, **self._params))
        index.set_attributes(self._columns)
        index.build_prepared(vectors, metric, 1)
        return index

    def by_metric(self) -> Iterator[tuple[str, CheckedIndex]]:
        """Settings may rule out some of the metrics that the class declares, but not all."""
        declined = []
        for metric in self.signature.traits.metrics:
            try:
                yield metric, self.built(self.vectors, metric)
            except Unsupported as reason:
                declined.append(reason)
        if len(declined) == len(self.signature.traits.metrics):
            raise declined[0]

    def any_built(self) -> tuple[str, CheckedIndex]:
        return next(self.by_metric())

    def answers(self) -> Iterator[tuple[Array, int, int]]:
        """(answer, queries, k) for a batch, for single queries, and for more neighbours than most indexes find."""
        search = self.any_built()[1].searcher()
        for count, k in ((50, _K), (1, _K), (1, 1), (7, 1), (3, len(self.vectors))):
            yield np.asarray(search(self.queries[:count], k)), count, k


def _expect(holds: Any, expected: str, got: Any) -> None:
    if not holds:
        raise AssertionError(f"expected {expected}, but got {got}")


def _shape(subject: _Subject) -> None:
    for ids, count, k in subject.answers():
        _expect(ids.shape == (count, k), f"ids of shape {(count, k)}", ids.shape)


def _integer_ids(subject: _Subject) -> None:
    for ids, _, _ in subject.answers():
        _expect(ids.dtype.kind in "iu", "ids of an integer type", ids.dtype)


def _id_range(subject: _Subject) -> None:
    last = len(subject.vectors) - 1
    for ids, _, _ in subject.answers():
        _expect(
            ids.min() >= -1 and ids.max() <= last,
            f"ids in the range -1 to {last}",
            f"{ids.min()} to {ids.max()}",
        )


def _nearest_first(subject: _Subject) -> None:
    for metric, index in subject.by_metric():
        ids = index.search(subject.queries, _K)
        every = plain_distances(subject.vectors, subject.queries, metric)
        distances = np.where(ids >= 0, np.take_along_axis(every, ids, axis=1), np.nan)
        # Storage in 8 or 16 bits may swap rows that are almost equally near.
        swapped = (np.diff(distances, axis=1) < -0.05 * every.std(axis=1, keepdims=True)).any(axis=1)
        _expect(not swapped.any(), f"rising {metric} distances", distances[swapped.argmax()].round(2).tolist())


def _no_repeats(subject: _Subject) -> None:
    for ids, _, k in subject.answers():
        repeats = ids[(ids >= 0) & ~counted(ids)]
        _expect(
            not len(repeats),
            f"each id at most once in an answer at k = {k}",
            f"repeats of {repeats[:3].tolist()}",
        )


def _padding(subject: _Subject) -> None:
    for ids, _, k in subject.answers():
        for row in ids:
            found = int((row != -1).sum())
            _expect(
                (row[found:] == -1).all(),
                f"-1 only after the last neighbour at k = {k}",
                f"-1 in place {np.argmax(row == -1)} of {found} found",
            )
            _expect(
                found < 2 or row[found - 1] != row[found - 2],
                "a short answer padded with -1",
                f"padding with {row[found - 1]}",
            )


def _metrics(subject: _Subject) -> None:
    ranks = {
        metric: plain_distances(subject.vectors, subject.queries, metric).argsort().argsort() for metric in METRICS
    }
    for metric, index in subject.by_metric():
        ids = index.search(subject.queries, _K)
        recalls = {
            name: ((np.take_along_axis(rank, ids, axis=1) < _K) & (ids >= 0)).mean() for name, rank in ranks.items()
        }
        best = max(recalls, key=lambda name: recalls[name])
        got = f"recall {recalls[metric]:.2f} by {metric}"
        if best != metric:
            got += f" and {recalls[best]:.2f} by {best}"
        _expect(recalls[metric] >= max(recalls[best] - 0.05, 0.04), f"neighbours by {metric}", got)


def _input_unchanged(subject: _Subject) -> None:
    for metric, _ in subject.by_metric():
        vectors = subject.vectors.copy()
        queries = subject.queries.copy()
        subject.built(vectors, metric).searcher()(queries, _K)
        for name, given, original in (
            ("vectors", vectors, subject.vectors),
            ("queries", queries, subject.queries),
        ):
            _expect(
                np.array_equal(given, original),
                f"the {name} as they were given",
                f"changed values under {metric}",
            )


def _read_only_input(subject: _Subject) -> None:
    file = subject.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    np.concatenate([subject.vectors, subject.queries]).tofile(file)
    mapped = np.asarray(np.memmap(file, np.float32, "r")).reshape(-1, subject.vectors.shape[1])
    for metric in subject.signature.traits.metrics:
        try:
            subject.built(mapped[: len(subject.vectors)], metric).searcher()(mapped[len(subject.vectors) :], _K)
        except Unsupported:
            continue
        except (ValueError, TypeError) as error:
            _expect(False, f"a read-only memory map to work under {metric}", f"{type(error).__name__}: {error}")


def _single_equals_batch(subject: _Subject) -> None:
    index = subject.any_built()[1]
    for query, together in zip(subject.queries, index.search(subject.queries, _K).copy(), strict=True):
        alone = index.search(query[None], _K)[0]
        _expect(np.array_equal(alone, together), f"{together.tolist()} as in the batch", f"{alone.tolist()} alone")


def _params_do_not_stick(subject: _Subject) -> None:
    index = subject.any_built()[1]
    usual = index.search(subject.queries, _K).copy()
    for name, parameter in subject.signature.search.items():
        literals = [value for value in getattr(parameter.annotation, "__args__", ()) if isinstance(value, str)]
        for value in (1, 500, 0.1, 0.9, True, False, *literals):
            with suppress(Exception):  # a value that this parameter does not take
                index.search(subject.queries, _K, **{name: value})
            changed = int((index.search(subject.queries, _K) != usual).any(axis=1).sum())
            _expect(
                not changed,
                f"the default answers again after a call with {name}={value}",
                f"{changed} others",
            )


def _threads(subject: _Subject) -> None:
    metric = subject.any_built()[0]
    vectors = read_only(np.random.default_rng(1).standard_normal((6000, 32), np.float32))
    # As in a run, BLAS and OpenMP are limited from outside. What the adapter starts is its own affair.
    with threadpool_limits(1):
        index = subject.built(vectors, metric)
        steps = {
            "build": lambda: subject.built(vectors, metric).close(),
            "search": lambda: index.search(vectors[:300], _K),
        }
        for name, step in steps.items():
            cpu = time.process_time()
            began = time.perf_counter()
            while time.perf_counter() < began + 0.25:
                step()
            cores = (time.process_time() - cpu) / (time.perf_counter() - began)
            _expect(cores < 1.25, f"one core in {name} with threads = 1", f"{cores:.1f} cores")


def _search_where(index: CheckedIndex, queries: Array, where: Where) -> Array:
    ids = np.array(index.searcher(None, index.prepare_filter(where))(queries, _K))
    _expect(ids.shape == (len(queries), _K), f"ids of shape {(len(queries), _K)} under a filter", ids.shape)
    return ids


def _no_forbidden_rows(subject: _Subject) -> None:
    filters = subject.filters()
    for metric, index in subject.by_metric():
        for where in filters:
            for queries in (subject.queries, subject.queries[:1]):
                ids = _search_where(index, queries, where)
                forbidden = ids[(ids != -1) & ~np.isin(ids, where.ids)]
                expected = f"only the {len(where.ids)} rows that pass the filter, or -1, under {metric}"
                _expect(not len(forbidden), expected, f"rows {forbidden[:3].tolist()}")


def _full_answers(subject: _Subject) -> None:
    """An approximate index may come short under a narrow filter, and a graph's walk may meet a dead end under any."""
    is_exact = subject.signature.traits.exact
    filters = subject.filters()
    index = subject.any_built()[1]
    needed = len(subject.queries) if is_exact else len(subject.queries) * 4 // 5
    for where in filters if is_exact else filters[:2]:
        wanted = min(_K, len(where.ids))
        full = int((counted(_search_where(index, subject.queries, where)).sum(axis=1) >= wanted).sum())
        expected = f"{wanted} rows in {needed} of {len(subject.queries)} answers when {len(where.ids)} pass the filter"
        _expect(full >= needed, expected, f"{full} such answers")


def _filter_does_not_stick(subject: _Subject) -> None:
    one_half, other_half, *_ = subject.filters()
    index = subject.any_built()[1]
    plain = index.search(subject.queries, _K).copy()
    first = _search_where(index, subject.queries, one_half)
    changed = int((index.search(subject.queries, _K) != plain).any(axis=1).sum())
    _expect(not changed, "the plain answers again after a search with a filter", f"{changed} others")
    second = _search_where(index, subject.queries, other_half)
    _expect(np.isin(second, other_half.ids).any(), "the rows of a second filter", "none of them")
    changed = int((_search_where(index, subject.queries, one_half) != first).any(axis=1).sum())
    _expect(not changed, "a filter's answers again after a search with another", f"{changed} others")


_FILTER_PROMISES = (_no_forbidden_rows, _full_answers, _filter_does_not_stick)
_PROMISES: dict[str, Callable[[_Subject], None]] = {
    promise.__name__[1:]: promise
    for promise in (
        _shape, _integer_ids, _id_range, _nearest_first, _no_repeats, _padding, _metrics, _input_unchanged,
        _read_only_input, _single_equals_batch, _params_do_not_stick, _threads, *_FILTER_PROMISES,
    )
}  # fmt: skip
CHECKS = tuple(_PROMISES)


def applies(promise: str, traits: Traits) -> bool:
    """An adapter makes no promise about a member that it lacks."""
    return traits.filters or _PROMISES[promise] not in _FILTER_PROMISES


def chosen_promises(promise: str | None) -> tuple[str, ...]:
    if promise is not None and promise not in _PROMISES:
        raise InputError(f"unknown check {promise!r}; choose from {', '.join(CHECKS)}")
    return (promise,) if promise else CHECKS


def check(index: str | type, promise: str | None = None, /, **params: Any) -> None:
    """`nearbench.check`, in this process."""
    for name in chosen_promises(promise):
        with _Subject(index, params) as subject:
            if not applies(name, subject.signature.traits):
                continue
            try:
                _PROMISES[name](subject)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None

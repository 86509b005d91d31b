"""`create`: the one wrapper that checks, converts, reduces and re-ranks for every adapter."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nearbench.base.arrays import (
    Array,
    Vectors,
    as_float32,
    as_matrix,
    check_answers_fit,
    check_ids,
    check_k,
    is_ready,
    read_only,
)
from nearbench.base.errors import InputError
from nearbench.base.metrics import check_metric
from nearbench.base.threads import thread_count
from nearbench.index.columns import Column
from nearbench.index.filtering import PreparedFilter, prepare
from nearbench.index.helpers import shift_for
from nearbench.index.pca import Projection
from nearbench.index.protocol import Settings
from nearbench.index.registry import find_signature
from nearbench.index.settings import OVERFETCH, RERANK, BuildSettings, IndexSettings, SearchSettings
from nearbench.index.signature import Signature
from nearbench.index.where import Where, as_where, search_and_discard

if TYPE_CHECKING:
    from nearbench.kernels.exact import Rescorer

Searcher = Callable[[Vectors, int], Any]


@dataclass(slots=True)
class _Call:
    """A checked k and search parameters. Checking them again would take longer than many searches."""

    params: Settings
    search: Searcher
    k: int
    among: PreparedFilter | None

    def is_repeated_by(self, k: Any, params: Settings) -> bool:
        """By identity, since 1, 1.0 and True are equal."""
        if type(k) is not int or k != self.k or len(params) != len(self.params):
            return False
        for name, value in params.items():  # noqa: SIM110 (a generator takes longer)
            if name not in self.params or self.params[name] is not value:
                return False
        return True


class CheckedIndex:
    """An adapter that takes any real 2-D array, with optional PCA before it and re-ranking after.

    The adapter is closed by `close`, at the end of a `with` block, or else when this object is collected.
    """

    def __init__(self, signature: Signature, settings: BuildSettings, defaults: SearchSettings | None = None) -> None:
        self.signature = signature
        self._settings = settings
        self._defaults = defaults or SearchSettings()
        self.adapter: Any = signature.adapter(**signature.check(settings.params))
        self._shape: tuple[int, ...] | None = None
        self._shift: Array | None = None
        self._project: Projection | None = None
        self._rescorer: Rescorer | None = None
        self._last_call: _Call | None = None
        self._closer: weakref.finalize | None = None
        self._promise_to_close()

    def _promise_to_close(self) -> None:
        if self.signature.traits.closes and not self._closer:
            self._closer = weakref.finalize(self, self.adapter.close)

    def set_attributes(self, columns: dict[str, Column]) -> None:
        """Before `build`, for an adapter that filters on columns of its own."""
        if self.signature.traits.takes_attributes and columns:
            self.adapter.set_attributes(columns)

    def build(self, vectors: Any, metric: str = "euclidean", threads: int | None = None) -> None:
        """Index `vectors`. A float32 array may be borrowed, so do not change it while the index lives."""
        check_metric(metric)
        threads = thread_count(threads)
        matrix = as_matrix(vectors, "vectors")
        shift = shift_for(matrix, metric)
        self.build_prepared(as_float32(matrix, shift, "vectors"), metric, threads, shift)

    def build_prepared(self, vectors: Vectors, metric: str, threads: int, shift: Array | None = None) -> None:
        """`build` without the checks: the part that the runner times."""
        settings = self._settings
        self.signature.traits.check_metric(self.signature.name, metric, settings)
        if self._shape is not None:
            self.close()
        self._promise_to_close()
        self._shift = shift
        if settings.keeps_originals:
            from nearbench.kernels.exact import Rescorer

            self._rescorer = Rescorer(vectors, metric, threads, shrink=True)
        reduced = vectors
        if settings.pca:
            self._project = Projection(vectors, settings.pca, metric, threads)
            reduced = self._project(vectors)
        self.adapter.build(reduced, settings.searched_metric(metric), threads)
        self._shape = vectors.shape
        self._build = object()

    def _built_shape(self) -> tuple[int, ...]:
        if self._shape is None:
            raise InputError("the index is not built; call build(vectors, metric, threads) first")
        return self._shape

    def prepare_filter(self, where: Any, params: Settings | None = None) -> PreparedFilter:
        """Turn a filter into this build's own form, so that many calls of `search_where` pay for that once."""
        rows = self._built_shape()[0]
        if isinstance(where, PreparedFilter):
            if where.build is not self._build:
                raise InputError("the filter was prepared for another index or build; prepare it again")
            return where
        may_be_native = not self._over_defaults(params).overfetch
        return prepare(self.adapter, self.signature.traits, as_where(where, rows), may_be_native, self._build)

    def search_where(self, queries: Any, k: int, where: Any, **params: Any) -> Array:
        """`search` among some rows: a boolean for each row, row numbers, or what `prepare_filter` made of either."""
        prepared = self.prepare_filter(where, params)
        ids = self._answer(queries, k, params, prepared)
        if prepared is not where:
            self._last_call = None  # it would keep the filter's memory
        if prepared.is_native:
            prepared.where.check(ids)
        return ids

    def search(self, queries: Any, k: int = 10, **params: Any) -> Array:
        """(queries, k) int64 row numbers, nearest first, padded with -1. `params` are search parameters."""
        return self._answer(queries, k, params, None)

    def _answer(self, queries: Any, k: int, params: Settings, among: PreparedFilter | None) -> Array:
        rows, columns = self._shape or self._built_shape()
        last = self._last_call
        if last is None or last.among is not among or not last.is_repeated_by(k, params):
            last = self._last_call = _Call(params, self.searcher(params, among), check_k(k, rows), among)
        if self._shift is None and is_ready(queries, columns):
            prepared = read_only(queries)
        else:
            prepared = as_float32(as_matrix(queries, "queries", columns), self._shift, "queries")
        count = len(prepared)
        if not count:
            return np.empty((0, last.k), np.int64)
        if count > 1:
            check_answers_fit(count, last.k)
        return check_ids(last.search(prepared, last.k), count, last.k, rows)

    def _over_defaults(self, params: Settings | None) -> SearchSettings:
        if not params:
            return self._defaults
        names = [*self.signature.search, OVERFETCH]
        if self._settings.keeps_originals:
            names.append(RERANK)
        merged = self._defaults.as_params() | self.signature.check(params, names)
        return IndexSettings.split(merged, self.signature.search).search

    def searcher(self, params: Settings | None = None, among: PreparedFilter | None = None) -> Searcher:
        """`search` or `search_where` without the checks of its arrays: the part that the runner times."""
        settings = self._over_defaults(params)
        search: Searcher = partial(self.adapter.search, **settings.params)
        if among and not len(among.where.ids):
            return _find_nothing
        if among and among.is_native and not settings.overfetch:
            search = partial(_search_among, partial(self.adapter.search_where, **settings.params), among.where)
        elif among:
            search = partial(search_and_discard, search, among.where, settings.overfetch)
        if self._project:
            search = partial(_search_reduced, search, self._project)
        if settings.rerank and self._rescorer and self._shape:
            search = partial(_search_and_rerank, search, self._rescorer, settings.rerank, self._shape[0])
        return search

    def close(self) -> None:
        self._shape = None
        self._last_call = None
        closer = self._closer
        self._closer = None
        if closer:
            closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _find_nothing(queries: Vectors, k: int) -> Array:
    return np.full((len(queries), k), -1)


def _search_among(search_where: Callable[[Vectors, int, Where], Any], where: Where, queries: Vectors, k: int) -> Any:
    return search_where(queries, k, where)


def _search_reduced(search: Searcher, project: Projection, queries: Vectors, k: int) -> Any:
    return search(project(queries), k)


def _search_and_rerank(
    search: Searcher, rescorer: "Rescorer", rerank: int, rows: int, queries: Vectors, k: int
) -> Array:
    wanted = min(max(rerank, k), rows)
    candidates = check_ids(search(queries, wanted), len(queries), wanted, rows)
    return rescorer.nearest(queries, candidates, k)


def create(index: str | type, /, **params: Any) -> CheckedIndex:
    """`nearbench.create`, in this process and with its packages."""
    signature = find_signature(index)
    settings = IndexSettings.split(signature.check(params), signature.search)
    return CheckedIndex(signature, settings.build, settings.search)

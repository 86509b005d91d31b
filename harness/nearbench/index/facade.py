"""`create`: the one wrapper that checks, converts, reduces and re-ranks for every adapter."""

import copy
import os
import weakref
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nearbench.base.arrays import (
    Array,
    Vectors,
    check_answers_fit,
    check_count,
    check_ids,
    check_k,
)
from nearbench.base.errors import InputError, Unsupported
from nearbench.base.metrics import check_metric
from nearbench.base.secrets import hide_params
from nearbench.base.stowing import stow, unstow
from nearbench.base.threads import thread_count
from nearbench.index.changes import LiveIds
from nearbench.index.columns import Column
from nearbench.index.filtering import PreparedFilter, prepare
from nearbench.index.folder import ADAPTERS_PART, WRAPPERS_PART, SavedIndex, writing
from nearbench.index.intake import Intake
from nearbench.index.protocol import Settings
from nearbench.index.reducing import Reducer
from nearbench.index.registry import find_signature, loadable_name
from nearbench.index.searchers import (
    Searcher,
    find_nothing,
    search_among,
    search_and_rerank,
    search_live,
    search_reduced,
)
from nearbench.index.settings import OVERFETCH, RERANK, BuildSettings, IndexSettings, SearchSettings
from nearbench.index.signature import Signature
from nearbench.index.where import as_where, search_and_discard

if TYPE_CHECKING:
    from nearbench.kernels.changing import ChangingRescorer


@dataclass(slots=True)
class _Call:
    """A checked k and search parameters. Checking them again would take longer than many searches."""

    params: Settings
    search: Searcher
    k: int
    among: PreparedFilter | None
    state: object  # of the index's ids

    def is_repeated_by(self, k: Any, params: Settings) -> bool:
        """By identity, since 1, 1.0 and True are equal."""
        if type(k) is not int or k != self.k or len(params) != len(self.params):
            return False
        for name, value in params.items():  # noqa: SIM110 (a generator takes longer)
            if name not in self.params or self.params[name] is not value:
                return False
        return True


class Fitted(NamedTuple):
    """What a saved index keeps beside the adapter's files."""

    intake: Intake
    reducer: Reducer | None
    is_live: Array | None
    issued: int

    @classmethod
    def saved_in(cls, folder: Path) -> "Fitted":
        return unstow(cls, folder / WRAPPERS_PART, "fitted")


class CheckedIndex:
    """An adapter that takes any real 2-D array, with optional reductions before it and re-ranking after.

    The adapter is closed by `close`, at the end of a `with` block, or else when this object is collected.
    """

    def __init__(self, signature: Signature, settings: BuildSettings, defaults: SearchSettings | None = None) -> None:
        self.signature = signature
        self._settings = settings
        self._defaults = defaults or SearchSettings()
        self.adapter: Any = signature.adapter(**signature.check(settings.params))
        self._live: LiveIds | None = None  # until it is built
        self._reduce: Reducer | None = None
        self._rescorer: ChangingRescorer | None = None
        self._last_call: _Call | None = None
        self._closer: weakref.finalize | None = None
        self._index: CheckedIndex | None = None  # of a client
        self._promise_to_close()

    def _promise_to_close(self) -> None:
        if self.signature.traits.closes and not self._closer:
            self._closer = weakref.finalize(self, self.adapter.close)

    def set_attributes(self, columns: dict[str, Column]) -> None:
        """Before `build`, for an adapter that filters on columns of its own."""
        if self.signature.traits.takes_attributes and columns:
            self.adapter.set_attributes(columns)

    def expect_updates(self, most_rows: int) -> None:
        """Before `build`: rows will come and go, with at most this many live. Some libraries need to know."""
        check_count(most_rows, "most_rows")
        if self.signature.traits.expects_updates:
            self.adapter.expect_updates(most_rows)

    def build(
        self, vectors: Any, metric: str = "euclidean", threads: int | None = None, *, scaling: str = "none"
    ) -> None:
        """Index `vectors`. A float32 array may be borrowed, so do not change it while the index lives.

        `scaling` is fitted on them, and then applies to every query and new row.
        """
        check_metric(metric)
        threads = thread_count(threads)
        intake, prepared = Intake.fitted(vectors, metric, scaling)
        self.build_prepared(prepared, metric, threads)
        self._intake = intake

    def build_prepared(self, vectors: Vectors, metric: str, threads: int) -> None:
        """`build` without the checks: the part that the runner times."""
        settings = self._settings
        intake = Intake(vectors, metric)
        self.signature.traits.check_metric(self.signature.name, metric, intake.kind, settings)
        if self._live:
            self.close()
        self._promise_to_close()
        self._intake = intake
        if settings.keeps_originals:
            from nearbench.kernels.changing import ChangingRescorer

            self._rescorer = ChangingRescorer.of(vectors, metric, threads, settings.originals_on_disk)
        reduced = vectors
        if settings.reductions:
            self._reduce = Reducer(vectors, settings.reductions, metric, threads)
            reduced = self._reduce(vectors)
        self.adapter.build(reduced, settings.searched_metric(metric), threads)
        self._live = LiveIds(vectors.shape[0])

    def check_can_save(self) -> None:
        self.signature.traits.check_saves(self.signature.name)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """For `nearbench.load_index`. The folder is written whole or not at all, and may replace a saved index."""
        from nearbench import __version__

        live = self._built()
        self.check_can_save()
        params = hide_params(IndexSettings(self._settings, self._defaults).as_params())
        intake = self._intake
        saved = SavedIndex(
            loadable_name(self.signature), params, intake.metric, live.count, intake.columns, __version__
        )
        with writing(Path(folder).expanduser(), saved) as new:
            self.adapter.save(new / ADAPTERS_PART)
            stow(Fitted(intake, self._reduce, live.if_any_is_gone(), live.issued), new / WRAPPERS_PART, "fitted")
            if self._rescorer:
                self._rescorer.save(new / WRAPPERS_PART)

    def load(self, folder: Path, threads: int) -> None:
        """In place of `build`, from a folder that has been checked and was saved with these settings."""
        self.check_can_save()
        fitted = Fitted.saved_in(folder)
        self._intake = fitted.intake
        self._reduce = fitted.reducer
        if self._reduce:
            self._reduce.use_threads(threads)
        if self._settings.keeps_originals:
            from nearbench.kernels.changing import ChangingRescorer

            self._rescorer = ChangingRescorer.load(folder / WRAPPERS_PART, fitted.intake.metric, threads)
        self.adapter.load(folder / ADAPTERS_PART, self._settings.searched_metric(fitted.intake.metric), threads)
        self._live = LiveIds(fitted.issued, fitted.is_live)

    @property
    def disk_bytes(self) -> int:
        """Of originals that are kept in a mapped file."""
        return self._rescorer.nbytes if self._rescorer and self._settings.originals_on_disk else 0

    def _check_can(self, verb: str, has_member: bool) -> None:
        if not has_member:
            raise Unsupported(f"{self.signature.name} cannot {verb} rows; build it again")
        if self.disk_bytes:
            raise Unsupported("originals on the disk cannot change; build the index again")

    def _built(self) -> LiveIds:
        if not self._live:
            raise InputError("the index is not built; call build(vectors, metric, threads) first")
        return self._live

    def insert(self, ids: Any, vectors: Any) -> None:
        """Add rows. Their `ids` go on from the last that was used: those of `build` are 0 to rows - 1."""
        live = self._built()
        prepared = self._intake(vectors, "the new rows", "they")
        self.insert_prepared(live.checked_new(ids, prepared.shape[0]), prepared)

    def insert_prepared(self, ids: Array, vectors: Vectors) -> None:
        """`insert` without the checks: the part that the runner times."""
        self._check_can("insert", self.signature.traits.inserts)
        if len(ids):
            self.adapter.insert(ids, self._reduce(vectors) if self._reduce else vectors)
            if self._rescorer:
                self._rescorer.insert(vectors)
            self._built().add(len(ids))

    def delete(self, ids: Any) -> None:
        """Remove rows. The others keep their ids."""
        self.delete_prepared(self._built().checked_live(ids))

    def delete_prepared(self, ids: Array) -> None:
        """`delete` without the checks: the part that the runner times."""
        self._check_can("delete", self.signature.traits.deletes)
        if len(ids):
            self.adapter.delete(ids)
            if self._rescorer:
                self._rescorer.delete(ids)
            self._built().remove(ids)

    def client(self) -> Self:
        """What one thread searches through, such as its own connection. Closing it leaves the index open."""
        self._built()
        client = copy.copy(self)
        client._last_call = None
        client._closer = None
        if self.signature.traits.has_clients:
            client.adapter = self.adapter.client()
            if client.adapter is not self.adapter and hasattr(client.adapter, "close"):
                client._closer = weakref.finalize(client, client.adapter.close)
        client._index = self  # which would close if it were collected
        return client

    def prepare_filter(self, where: Any, params: Settings | None = None) -> PreparedFilter:
        """Turn a filter into this build's own form, so that many calls of `search_where` pay for that once."""
        live = self._built()
        if isinstance(where, PreparedFilter):
            if where.build is not live.state:
                raise InputError(
                    "the filter was prepared for another index or build, or before a change; prepare it again"
                )
            return where
        where = as_where(where, live.issued)
        if live.has_gaps:
            where = replace(where, ids=live.among(where.ids))
        may_be_native = not self._over_defaults(params).overfetch
        return prepare(self.adapter, self.signature.traits, where, may_be_native, live.state)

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
        live = self._live or self._built()
        last = self._last_call
        if not last or last.among is not among or last.state is not live.state or not last.is_repeated_by(k, params):
            last = _Call(params, self.searcher(params, among), check_k(k, live.issued), among, live.state)
            self._last_call = last
        prepared = self._intake(queries)
        count = prepared.shape[0]
        if not count:
            return np.empty((0, last.k), np.int64)
        if count > 1:
            check_answers_fit(count, last.k)
        ids = check_ids(last.search(prepared, last.k), count, last.k, live.issued)
        if live.has_gaps:
            live.check_answer(ids)
        return ids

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
        live = self._built()
        if not live.count or (among and not len(among.where.ids)):
            return find_nothing
        is_native = among and among.is_native and not settings.overfetch
        search: Searcher = partial(self.adapter.search_where if is_native else self.adapter.search, **settings.params)
        if among and is_native:
            search = partial(search_among, search, among.where)  # type: ignore[arg-type]
        if live.has_gaps:
            search = partial(search_live, search, live)
        if among and not is_native:
            search = partial(search_and_discard, search, among.where, settings.overfetch)
        if self._reduce:
            search = partial(search_reduced, search, self._reduce)
        if settings.rerank and self._rescorer:
            search = partial(search_and_rerank, search, self._rescorer, settings.rerank, live)
        return search

    def close(self) -> None:
        self._live = None
        self._last_call = None
        closer = self._closer
        self._closer = None
        if closer:
            closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def create(index: str | type, /, **params: Any) -> CheckedIndex:
    """`nearbench.create`, in this process and with its packages."""
    signature = find_signature(index)
    settings = IndexSettings.split(signature.check(params), signature.search)
    return CheckedIndex(signature, settings.build, settings.search)

"""An index that lives in a worker, for a caller whose own Python lacks the packages that it requires."""

import copy
import math
import os
import threading
import weakref
from pathlib import Path
from types import NoneType
from typing import Any, Self

from nearbench.base.arrays import Array, check_count
from nearbench.base.errors import Failure, InputError, Unsupported
from nearbench.base.kinds import as_arrays, as_kind, single_bits
from nearbench.base.metrics import check_metric
from nearbench.base.record import pack_arrays
from nearbench.base.secrets import secrets_in
from nearbench.base.threads import thread_count
from nearbench.index.changes import as_ids
from nearbench.index.facade import Fitted
from nearbench.index.intake import Intake
from nearbench.index.protocol import Settings
from nearbench.index.where import as_where
from nearbench.running.catalog import Edition, describe_one
from nearbench.running.process import Patience, Worker, WorkerError
from nearbench.worker.job import IDS, PASSING, QUERIES, VECTORS, Searched, Trouble

_ENDLESS = Patience(math.inf, "")
_MISTAKE = f"{InputError.__name__}: "


def _as_error(trouble: Trouble) -> Exception:
    if trouble.status == "unsupported":
        return Unsupported(trouble.error)
    if trouble.error.startswith(_MISTAKE):
        return InputError(trouble.error.removeprefix(_MISTAKE))
    return Failure(trouble.error)


class HostedIndex:
    """It has the methods of any other index from `create`. Each call crosses to the worker and back."""

    def __init__(self, edition: Edition, params: Settings) -> None:
        description = describe_one(edition, [params])
        if description.mistake:
            raise InputError(description.mistake.message)
        if description.trouble:
            raise _as_error(description.trouble)
        self._name = edition.name
        self._traits = description.traits
        self._params = params
        self._environment = edition.environment(description, params)
        self._worker: Worker | None = None
        self.search_s = math.nan  # the latest search, without the trip
        self._most_rows = 0
        self._channel = threading.Lock()
        self._index: HostedIndex | None = None  # of a client

    def expect_updates(self, most_rows: int) -> None:
        self._most_rows = check_count(most_rows, "most_rows")

    def build(
        self, vectors: Any, metric: str = "euclidean", threads: int | None = None, *, scaling: str = "none"
    ) -> None:
        threads = thread_count(threads)
        check_metric(metric)
        matrix = as_kind(vectors, metric, "vectors")
        self._rows = matrix.shape[0]
        self._intake = Intake(matrix, metric, single_bits(vectors, metric))
        packed = pack_arrays(as_arrays(matrix, VECTORS))
        self._start(threads, "host", (packed, metric, threads, scaling, self._most_rows))

    def load(self, folder: Path, threads: int) -> None:
        """In place of `build`, from a folder that has been checked and was saved with these settings."""
        fitted = Fitted.saved_in(folder)
        self._rows = fitted.issued
        self._intake = fitted.intake
        self._start(threads, "load_hosted", (str(folder.resolve()), threads))

    def _start(self, threads: int, request: str, arguments: tuple[Any, ...]) -> None:
        """A new worker, which gets its index by that request."""
        self.close()
        try:
            self._worker = Worker(threads, secrets=secrets_in(self._params), environment=self._environment)
        except WorkerError as error:
            raise _as_error(error.trouble) from None
        weakref.finalize(self, self._worker.stop)
        try:
            self._call(request, (self._name, self._params, *arguments), NoneType)
        except BaseException:
            self.close()
            raise

    def insert(self, ids: Any, vectors: Any) -> None:
        self._check_built()
        matrix = self._intake.checked(vectors, "the new rows")
        self._call("change_hosted", (pack_arrays({IDS: as_ids(ids)} | as_arrays(matrix, VECTORS)),), NoneType)
        self._rows += matrix.shape[0]

    def delete(self, ids: Any) -> None:
        self._check_built()
        self._call("change_hosted", (pack_arrays({IDS: as_ids(ids)}),), NoneType)

    def check_can_save(self) -> None:
        self._traits.check_saves(self._name)

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._check_built()
        self._call("save_hosted", (str(Path(folder).expanduser().absolute()),), NoneType)

    def client(self) -> Self:
        """Clients take turns, for the worker answers one call at a time."""
        self._check_built()
        client = copy.copy(self)
        client._index = self
        return client

    def _check_built(self) -> None:
        if not self._worker or not self._worker.alive:
            raise InputError("the index is not built; call build(vectors, metric, threads) first")

    def search(self, queries: Any, k: int = 10, **params: Any) -> Array:
        return self._search(queries, k, params, None)

    def prepare_filter(self, where: Any) -> Any:
        """Nothing is kept in the worker, so every call turns the filter into the library's form."""
        return where

    def search_where(self, queries: Any, k: int, where: Any, **params: Any) -> Array:
        return self._search(queries, k, params, where)

    def _search(self, queries: Any, k: int, params: Settings, where: Any) -> Array:
        self._check_built()
        arrays = as_arrays(self._intake.checked(queries, "queries"), QUERIES)
        if where is not None:
            arrays[PASSING] = as_where(where, self._rows).ids
        searched = self._call("search_hosted", (pack_arrays(arrays), k, params), Searched)
        self.search_s = searched.seconds
        return searched.ids

    def _call[Reply](self, request: str, arguments: tuple[Any, ...], reply: type[Reply]) -> Reply:
        assert self._worker
        try:
            with self._channel:
                return self._worker.call(request, arguments, reply, _ENDLESS)
        except WorkerError as error:
            if not self._worker.alive:
                self.close()
            raise _as_error(error.trouble) from None
        except KeyboardInterrupt:
            (self._index or self).close()  # or the next call would get the reply to this one
            raise

    def close(self) -> None:
        if self._worker and not self._index:
            self._worker.stop()
        self._worker = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""What a step has to work with: the job's inputs, and one index at a time."""

import mmap
import weakref
from dataclasses import replace
from textwrap import dedent
from time import perf_counter
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, is_sparse, read_only
from nearbench.base.kinds import rows_among
from nearbench.base.secrets import hide_params
from nearbench.index.columns import Column, columns_among
from nearbench.index.facade import CheckedIndex
from nearbench.index.signature import Signature
from nearbench.worker.job import QUERIES, VECTORS, Build, Job, Recipe
from nearbench.worker.memory import start_meter


def _arrays_in(rows: Any) -> list[Array]:
    return [rows.data, rows.indices, rows.indptr] if is_sparse(rows) else [rows]


def _owner(array: Array) -> Array:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


class Rig:
    index: CheckedIndex
    rows: int  # that it was built on
    costs: Build

    def __init__(self, job: Job, signature: Signature, mapping: mmap.mmap, cores: list[int] | None) -> None:
        self.job = job
        self.cores = cores  # those that the worker is pinned to
        self._signature = signature
        self._mapping = mapping
        self.inputs = self._arrays()
        self.inputs |= {name: rows_among(self.inputs, name) for name in (VECTORS, QUERIES)}

    def _arrays(self) -> dict[str, Array]:
        """New views, which nothing else holds."""
        places = self.job.inputs.items()
        return {name: np.ndarray(place.shape, place.dtype, self._mapping, place.offset) for name, place in places}

    def _columns(self, chosen: Array | None) -> dict[str, Column]:
        if not self._signature.traits.takes_attributes or self.job.changes:
            return {}
        columns = columns_among(self.inputs)
        return columns if chosen is None else {name: column.take(chosen) for name, column in columns.items()}

    def build(self, chosen: Array | None = None) -> None:
        """Replace the index with a new one of the `chosen` rows, or of all."""
        self.close()
        job = self.job
        vectors = rows_among(self._arrays(), VECTORS) if chosen is None else read_only(self.inputs[VECTORS][chosen])
        self.rows, self._width = vectors.shape
        self._lent_bytes = sum(array.nbytes for array in _arrays_in(vectors))
        # Every view of the rows keeps this alive, so it shows any index that still reads them.
        self._lent = weakref.ref(_owner(_arrays_in(vectors)[0]))
        self._is_copy = chosen is not None
        columns = self._columns(chosen)
        self._meter = start_meter()
        self.index = CheckedIndex(self._signature, job.settings)
        began = perf_counter()
        self.index.set_attributes(columns)
        if job.changes:
            self.index.expect_updates(max(job.changes.most_rows, self.rows))
        self.index.build_prepared(vectors, job.metric, job.threads)
        build_s = perf_counter() - began
        del vectors
        self.costs = replace(self.memory(), build_s=build_s, recipe=self._recipe())

    def _recipe(self) -> Recipe | None:
        """Only where the library does all of the work. It is stored and shown, so it must not hold a secret."""
        job = self.job
        has_secret = hide_params(job.settings.params) != job.settings.params
        if not self._signature.traits.gives_recipe or not job.is_as_given or job.settings.is_wrapped or has_secret:
            return None
        return Recipe(dedent(self.index.adapter.recipe()), list(self._signature.search))

    def memory(self, not_its_own: int = 0) -> Build:
        """What the index holds now, and the most since its build began. The step has taken `not_its_own` bytes."""
        traits = self._signature.traits
        memory = self._meter.read()
        borrowed = self._lent_bytes if self._lent() is not None else 0
        # A copy was there before the meter started, so the meter has counted its release against the index.
        given = self._lent_bytes if self._is_copy else borrowed
        kept = max(memory.kept_bytes + given - not_its_own - self.index.disk_bytes, borrowed, mmap.PAGESIZE)
        if traits.served:
            kept = int(self.index.adapter.memory_bytes()) + (kept if self.job.settings.is_wrapped else 0)
        reductions = self.job.settings.reductions
        return Build(
            build_s=0,
            index_bytes=kept,
            peak_bytes=max(memory.peak_bytes + borrowed, kept),
            memory_method="server" if traits.served else self._meter.method,
            exact=traits.exact and not reductions,
            disk_bytes=self.index.disk_bytes,
            scan_bits=int(getattr(self.index.adapter, "scan_bits", 0)),
            scan_columns=reductions.pca or reductions.truncate or self._width,
            resident_bytes=memory.resident_bytes,
            borrowed_bytes=min(borrowed, kept),
        )

    def close(self) -> None:
        if hasattr(self, "index"):
            index = self.index
            del self.index
            index.close()

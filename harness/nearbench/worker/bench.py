"""The requests that a worker answers, on the one adapter that it imports."""

import mmap
import traceback
import weakref
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, read_only, spaced_rows
from nearbench.base.errors import Unsupported
from nearbench.base.record import encode, unpack_arrays
from nearbench.index.columns import Column, columns_among
from nearbench.index.facade import CheckedIndex, create
from nearbench.index.protocol import Settings
from nearbench.index.registry import find_signature
from nearbench.index.signature import Traits
from nearbench.worker.describe import Description, Shape, describe_adapter
from nearbench.worker.inventory import Inventory, take_inventory
from nearbench.worker.job import PASSING, QUERIES, VECTORS, Build, Job, Phase, Rig, Searched, Step, Trouble
from nearbench.worker.memory import start_meter

_WARM_UP_ROWS = 300


class Bench:
    def __init__(self, cores: list[int] | None) -> None:
        self._cores = cores
        self._open = ExitStack()  # every index that must be closed
        self._throwaway: Rig | None = None

    def answer(self, request: str, arguments: tuple[Any, ...]) -> bytes:
        """Call the method named `request`. The reply is a pair: the trouble if any, and the result."""
        try:
            return encode((None, getattr(self, request)(*arguments)))
        except Unsupported as error:
            return encode((Trouble("unsupported", str(error)), None))
        except Exception as error:
            traceback.print_exc()
            message = f"{type(error).__name__}: {error}"
            return encode((Trouble("out_of_memory" if isinstance(error, MemoryError) else "failed", message), None))

    def describe(self, name: str, values: list[Settings], shapes: list[Shape]) -> Description:
        return describe_adapter(name, values, shapes)

    def check(self, name: str, promise: str, params: Settings) -> None:
        from nearbench.index.conformance import check

        check(name, promise, **params)

    def host(self, name: str, params: Settings, packed: bytes, metric: str, threads: int) -> None:
        """Build an index for the parent's own use. Its arrays come packed, for NumPy's pickles differ by version."""
        self._hosted = self._open.enter_context(create(name, **params))
        self._hosted.build(unpack_arrays(packed)[VECTORS], metric, threads)

    def search_hosted(self, packed: bytes, k: int, params: Settings) -> Searched:
        arrays = unpack_arrays(packed)
        began = perf_counter()
        if PASSING in arrays:
            ids = self._hosted.search_where(arrays[QUERIES], k, arrays[PASSING], **params)
        else:
            ids = self._hosted.search(arrays[QUERIES], k, **params)
        return Searched(ids, perf_counter() - began)

    def load(self, job: Job, descriptor: int) -> Traits:
        self._job = job
        self._mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        np.frombuffer(self._mapping, np.uint8)[:: mmap.PAGESIZE].max()  # page faults are not the index's
        self._signature = find_signature(job.index)
        return self._signature.traits

    def _input(self, name: str) -> Array:
        place = self._job.inputs[name]
        return np.ndarray(place.shape, place.dtype, self._mapping, place.offset)

    def _new_index(self) -> CheckedIndex:
        return self._open.enter_context(CheckedIndex(self._signature, self._job.settings))

    def _inputs(self) -> dict[str, Array]:
        return {name: self._input(name) for name in self._job.inputs}

    def _columns(self) -> dict[str, Column]:
        return columns_among(self._inputs()) if self._signature.traits.takes_attributes else {}

    def _rig(self, index: CheckedIndex, rows: int) -> Rig:
        return Rig(index, rows, self._inputs(), self._cores)

    def warm_up_build(self) -> None:
        """A throwaway build on a sample, so that imports and compilation stay out of the figures."""
        job = self._job
        vectors = self._input(VECTORS)
        rows = spaced_rows(len(vectors), max(_WARM_UP_ROWS, job.settings.pca))
        sample = read_only(vectors[rows])
        # An index may well refuse so few rows. If it is broken, the real build will show that.
        with suppress(Exception):
            index = self._new_index()
            index.set_attributes({name: column.take(rows) for name, column in self._columns().items()})
            index.build_prepared(sample, job.metric, job.threads)
            self._throwaway = self._rig(index, len(sample))

    def warm_up_step(self, step: Step) -> None:
        with suppress(Exception):
            if self._throwaway:
                step.warm_up(self._throwaway)
        self._throwaway = None
        with suppress(Exception):
            self.close()

    def build(self) -> Build:
        job = self._job
        traits = self._signature.traits
        vectors = self._input(VECTORS)
        rows = len(vectors)
        input_bytes = vectors.nbytes
        lent = weakref.ref(vectors)
        columns = self._columns()
        meter = start_meter()
        index = self._new_index()
        began = perf_counter()
        index.set_attributes(columns)
        index.build_prepared(vectors, job.metric, job.threads)
        build_s = perf_counter() - began
        del vectors
        memory = meter.stop()
        # Every view of the input keeps it alive, so this sees any index that still reads it.
        borrowed = input_bytes if lent() is not None else 0
        kept = max(memory.kept_bytes + borrowed, borrowed, mmap.PAGESIZE)
        if traits.served:
            kept = int(index.adapter.memory_bytes()) + (kept if job.settings.is_wrapped else 0)
        self._built = self._rig(index, rows)
        return Build(
            build_s=build_s,
            index_bytes=kept,
            peak_bytes=max(memory.peak_bytes + borrowed, kept),
            memory_method="server" if traits.served else meter.method,
            exact=traits.exact and not job.settings.pca,
            resident_bytes=memory.resident_bytes,
            borrowed_bytes=min(borrowed, kept),
        )

    def measure(self, step: Step) -> list[Phase]:
        return step.run(self._built)

    def inventory(self) -> Inventory:
        return take_inventory("", self._signature.traits.variables)

    def close(self) -> None:
        self._open.close()

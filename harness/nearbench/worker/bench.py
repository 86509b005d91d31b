"""The requests that a worker answers, on the one adapter that it imports.

A worker starts for every build, so whatever only some requests need is imported by those.
"""

import mmap
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from nearbench.base.arrays import spaced_rows
from nearbench.base.errors import Unsupported
from nearbench.base.kinds import rows_among
from nearbench.base.record import encode, unpack_arrays
from nearbench.index.facade import create
from nearbench.index.protocol import Settings
from nearbench.index.registry import find_signature
from nearbench.index.signature import Traits
from nearbench.worker.drivers.search import glance
from nearbench.worker.inventory import Inventory, take_inventory
from nearbench.worker.job import IDS, PASSING, QUERIES, VECTORS, Build, Job, Phase, Searched, Trouble
from nearbench.worker.rig import Rig
from nearbench.worker.step import Step

if TYPE_CHECKING:
    from nearbench.worker.describe import Description, Shape

_WARM_UP_ROWS = 300


class Bench:
    def __init__(self, cores: list[int] | None, inputs: int | None) -> None:
        self._cores = cores
        self._inputs = inputs  # the descriptor of a job's input file
        self._open = ExitStack()  # every index that must be closed
        self._has_throwaway = False

    def answer(self, request: str, arguments: tuple[Any, ...]) -> bytes:
        """Call the method named `request`. The reply is a pair: the trouble if any, and the result."""
        try:
            return encode((None, getattr(self, request)(*arguments)))
        except Unsupported as error:
            return encode((Trouble("unsupported", str(error)), None))
        except Exception as error:
            import traceback

            traceback.print_exc()
            message = f"{type(error).__name__}: {error}"
            return encode((Trouble("out_of_memory" if isinstance(error, MemoryError) else "failed", message), None))

    def describe(self, name: str, values: list[Settings], shapes: list["Shape"]) -> "Description":
        from nearbench.worker.describe import describe_adapter

        return describe_adapter(name, values, shapes)

    def check(self, name: str, promise: str, params: Settings) -> None:
        from nearbench.index.conformance import check

        check(name, promise, **params)

    def host(
        self, name: str, params: Settings, packed: bytes, metric: str, threads: int, scaling: str, most_rows: int
    ) -> None:
        """Build an index for the parent's own use. Its arrays come packed, for NumPy's pickles differ by version."""
        self._hosted = self._open.enter_context(create(name, **params))
        if most_rows:
            self._hosted.expect_updates(most_rows)
        self._hosted.build(rows_among(unpack_arrays(packed), VECTORS), metric, threads, scaling=scaling)

    def load_hosted(self, name: str, params: Settings, folder: str, threads: int) -> None:
        self._hosted = self._open.enter_context(create(name, **params))
        self._hosted.load(Path(folder), threads)

    def save_hosted(self, folder: str) -> None:
        self._hosted.save(folder)

    def change_hosted(self, packed: bytes) -> None:
        """An insert if there are vectors, or else a delete."""
        arrays = unpack_arrays(packed)
        if len(arrays) > 1:
            self._hosted.insert(arrays[IDS], rows_among(arrays, VECTORS))
        else:
            self._hosted.delete(arrays[IDS])

    def search_hosted(self, packed: bytes, k: int, params: Settings) -> Searched:
        arrays = unpack_arrays(packed)
        queries = rows_among(arrays, QUERIES)
        began = perf_counter()
        if PASSING in arrays:
            ids = self._hosted.search_where(queries, k, arrays[PASSING], **params)
        else:
            ids = self._hosted.search(queries, k, **params)
        return Searched(ids, perf_counter() - began)

    def load(self, job: Job) -> Traits:
        assert self._inputs is not None
        mapping = mmap.mmap(self._inputs, 0, access=mmap.ACCESS_READ)
        np.frombuffer(mapping, np.uint8)[:: mmap.PAGESIZE].max()  # page faults are not the index's
        signature = find_signature(job.index)
        self._traits = signature.traits
        self._rig = Rig(job, signature, mapping, self._cores)
        self._open.callback(self._rig.close)
        return self._traits

    def warm_up_build(self) -> None:
        """A throwaway build on a sample, so that imports and compilation stay out of the figures."""
        rig = self._rig
        # An index may well refuse so few rows. If it is broken, the real build will show that.
        with suppress(Exception):
            rig.build(spaced_rows(rig.inputs[VECTORS].shape[0], max(_WARM_UP_ROWS, rig.job.settings.reductions.pca)))
            self._has_throwaway = True

    def warm_up_step(self, step: Step) -> None:
        with suppress(Exception):
            if self._has_throwaway:
                step.warm_up(self._rig)
        with suppress(Exception):
            self._rig.close()

    def build(self) -> Build:
        rig = self._rig
        changes = rig.job.changes
        rig.build(rig.inputs[changes.rows][: changes.first_rows] if changes else None)
        return rig.costs

    def measure(self, steps: list[Step]) -> list[list[Phase]]:
        if self._rig.job.changes:
            from nearbench.worker.drivers.updates import run_runbook

            return run_runbook(self._rig, steps)  # type: ignore[arg-type]
        if steps[0].pace.is_glance:
            return glance(self._rig, steps)
        return [step.run(self._rig) for step in steps]

    def inventory(self) -> Inventory:
        return take_inventory("", self._traits.variables)

    def close(self) -> None:
        self._open.close()

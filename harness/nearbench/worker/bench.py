"""The fresh process that imports one adapter, and answers its parent's requests one at a time."""

import faulthandler
import inspect
import mmap
import os
import sys
import traceback
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any

import numpy as np

from nearbench.base.arrays import Vectors, read_only, spaced_sample
from nearbench.base.errors import Unsupported
from nearbench.base.record import Record
from nearbench.index.facade import CheckedIndex
from nearbench.index.protocol import Settings
from nearbench.index.registry import UnknownIndex, load_adapter, signature_of
from nearbench.running.machine import CpuMeter, loaded_code
from nearbench.worker.memory import start_meter
from nearbench.worker.timing import Stopwatch

_WARM_UP_ROWS = 300


class Bench:
    """Each public method is a request."""

    index: CheckedIndex | None = None

    def describe(self, name: str, values: list[Settings], shapes: list[list[Any]]) -> Record:
        """Signatures and proposals, and the first mistake among the parameter `values`."""
        try:
            adapter = load_adapter(name)
        except UnknownIndex as error:
            return Record({"unknown": str(error)})
        signature, mistakes = signature_of(adapter, name), {}
        for position, params in enumerate(values):
            try:
                signature.check(params)
            except ValueError as error:
                mistakes[position] = str(error)
        propose: Any = getattr(adapter, "propose", lambda *_: [{}])
        return Record(
            {
                "summary": (inspect.getdoc(adapter) or "").partition("\n")[0],
                "build": {name: repr(parameter.default) for name, parameter in signature.build.items()},
                "search": {name: repr(parameter.default) for name, parameter in signature.search.items()},
                "metrics": signature.metrics,
                "exact": getattr(adapter, "exact", False) is True,
                "server": hasattr(adapter, "memory_bytes"),
                "code": loaded_code(adapter.__module__),
                "mistakes": list(mistakes.items()),
                "proposals": [propose(*shape) if shape[2] in signature.metrics else [] for shape in shapes],
            }
        )

    def check(self, name: str, promise: str, params: Settings) -> Record:
        from nearbench.index.conformance import check

        check(name, promise, **params)
        return Record({})

    def load(self, job: dict[str, Any], descriptor: int) -> Record:
        self.job, self.cores = job, None
        if hasattr(os, "sched_setaffinity"):
            # Binds even a library that ignores every request for fewer threads.
            self.cores = sorted(os.sched_getaffinity(0))
            for thread in map(int, os.listdir("/proc/self/task")):  # noqa: PTH208
                os.sched_setaffinity(thread, self.cores[-job["threads"] :])
        self.mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        self.queries = self._matrix(job["query_count"], offset=4 * job["rows"] * job["columns"])
        np.frombuffer(self.mapping, np.uint8)[:: mmap.PAGESIZE].max()  # page faults are not the index's
        load_adapter(job["index"])
        return Record({})

    def _matrix(self, rows: int, offset: int = 0) -> Vectors:
        return np.ndarray((rows, self.job["columns"]), np.float32, self.mapping, offset)

    def warm_up(self, k: int, params: Settings) -> Record:
        """A throwaway build and search on a sample, so that imports and compilation stay out of the figures."""
        job = self.job
        rows = max(_WARM_UP_ROWS, job["params"].get("pca") or 0)
        sample = read_only(spaced_sample(self._matrix(job["rows"]), rows))
        # An index may well refuse so few rows. If it is broken, the real build will show that.
        with suppress(Exception), CheckedIndex(job["index"], job["params"]) as throwaway:
            throwaway.build_prepared(sample, job["metric"], job["threads"])
            for count in (1, 4):
                throwaway.searcher(**params)(self.queries[:count], min(k, len(sample)))
        return Record({})

    def build(self) -> Record:
        job = self.job
        vectors = self._matrix(job["rows"])
        lent, input_bytes = weakref.ref(vectors), vectors.nbytes
        meter = start_meter()
        self.index = index = CheckedIndex(job["index"], job["params"])
        began = perf_counter()
        index.build_prepared(vectors, job["metric"], job["threads"])
        build_s = perf_counter() - began
        del vectors
        kept, peak, resident = meter.stop()
        # Every view of the input keeps it alive, so this sees any index that still reads it.
        borrowed = input_bytes if lent() is not None else 0
        kept, method = max(kept + borrowed, borrowed, mmap.PAGESIZE), meter.method
        if hasattr(index.adapter, "memory_bytes"):
            wrapped = job["params"].get("pca") or job["params"].get("rerank")
            kept, method = int(index.adapter.memory_bytes()) + (kept if wrapped else 0), "server"
        return Record(
            {
                "build_s": build_s,
                "index_bytes": kept,
                "peak_bytes": max(peak + borrowed, kept),
                "memory_method": method,
                "resident_bytes": resident,
                "exact": getattr(index.adapter, "exact", False) is True and not job["params"].get("pca"),
            }
        )

    def search(self, k: int, params: Settings, span: list[int] | None, quick: bool) -> Record:
        """Time one point on the queries in `span`. A quick look sends one batch and repeats nothing."""
        assert self.index
        job, repeat_time = self.job, 0 if quick else self.job["repeat_time"]
        queries = self.queries[span[0] : span[1]] if span else self.queries
        stopwatch, cpu = (
            Stopwatch(self.index.searcher(**params), queries, k, job["rows"]),
            CpuMeter(self.cores),
        )
        single_s, single_ids = stopwatch.singles(repeat_time, job["search_time"])
        first_s, ids = stopwatch.largest_batch(float(single_s.mean()), job["search_time"])
        batch_s, probe_s = (
            (np.array([first_s]), np.empty(0)) if quick else stopwatch.repeats(len(ids), first_s, repeat_time)
        )
        # A server's work is the index's own, though another process does it.
        busy = cpu.others_were_busy() and not hasattr(self.index.adapter, "memory_bytes")
        narrow = np.int32 if job["rows"] < 2**31 else np.int64
        return Record(
            {"cpu_per_wall": stopwatch.cpu_s / stopwatch.wall_s, "busy": busy},
            {
                "ids": ids.astype(narrow),
                "single_ids": single_ids.astype(narrow),
                "batch_s": batch_s,
                "probe_s": probe_s,
                "single_s": single_s,
            },
        )

    def inventory(self) -> Record:
        from threadpoolctl import threadpool_info

        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        blas = {f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip() for pool in pools}
        return Record({"blas": "; ".join(sorted(blas)), "code": loaded_code()})

    def close(self) -> Record:
        if self.index:
            self.index.close()
        return Record({})


def _failure(error: Exception) -> Record:
    if isinstance(error, Unsupported):
        return Record({"status": "unsupported", "error": str(error)})
    traceback.print_exc()
    status = "out_of_memory" if isinstance(error, MemoryError) else "failed"
    return Record({"status": status, "error": f"{type(error).__name__}: {error}"})


def main() -> None:
    faulthandler.enable()
    bench, parent = Bench(), Connection(int(sys.argv[1]))
    os.set_inheritable(parent.fileno(), False)
    with suppress(EOFError):
        while True:
            request = Record.from_bytes(parent.recv_bytes()).facts
            try:
                reply = getattr(bench, request.pop("method"))(**request).to_bytes()
            except Exception as error:
                reply = _failure(error).to_bytes()
            parent.send_bytes(reply)


if __name__ == "__main__":
    main()

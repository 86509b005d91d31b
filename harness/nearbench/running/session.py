"""A job is plain data, and `run_job` runs it: for the local loop, the tuner and Dask alike."""

import math
import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from typing import IO, Any

from nearbench.base.record import Record
from nearbench.index.protocol import Settings
from nearbench.running.machine import fingerprint, machine_lock, this_machine
from nearbench.running.process import Worker, WorkerError

_START_UP_S = 60


@dataclass(frozen=True)
class Job:
    """One build. Its data file holds the rows and then the queries, as raw float32."""

    index: str
    params: Settings
    metric: str
    threads: int
    rows: int
    columns: int
    query_count: int
    timeout: float
    max_memory: int | None
    search_time: float
    repeat_time: float


@dataclass(frozen=True)
class Search:
    k: int
    params: Settings
    span: tuple[int, int] | None = None
    quick: bool = False


class _Session:
    """One worker and its one build."""

    def __init__(self, job: Job, worker: Worker, descriptor: int, deadline: float) -> None:
        self.job, self.worker, self._descriptor, self._deadline = job, worker, descriptor, deadline
        self.built: dict[str, Any] | None = None
        self._left, self._code = job.timeout, dict[str, list[str]](packages=[], files=[])
        self._software: dict[str, Any] = {"software": fingerprint(self._code)}

    def _timed(self, method: str, **arguments: Any) -> Record:
        began = time.monotonic()
        late = f"the timeout of {self.job.timeout:g} s ran out during the {method.replace('_', '-')}"
        try:
            return self.worker.call(method, min(self._left, self._deadline - began), late, **arguments)
        finally:
            self._left -= time.monotonic() - began

    def build(self, first: Search) -> None:
        late = f"importing the index took over {_START_UP_S} s"
        seconds = min(_START_UP_S, self._deadline - time.monotonic())
        self.worker.call("load", seconds, late, job=asdict(self.job), descriptor=self._descriptor)
        self.software()  # now, in case the build kills the worker
        self._timed("warm_up", k=first.k, params=first.params)
        self._left = self.job.timeout
        built = self._timed("build").facts
        self.worker.check_memory(built.pop("resident_bytes"))
        self.built = built

    def search(self, search: Search) -> Record:
        outcome = self._timed("search", **asdict(search))
        return Record({"status": "ok"} | (self.built or {}) | outcome.facts, outcome.arrays)

    def software(self) -> dict[str, Any]:
        with suppress(WorkerError):
            if self.worker.alive:
                inventory = self.worker.call("inventory", 10, "").facts
                if inventory["code"] != self._code:
                    self._code = inventory["code"]
                    self._software = {"software": fingerprint(self._code), "blas": inventory["blas"]}
        return self._software


def run_job(
    job: Job, searches: Iterable[Search], data: IO[bytes], deadline: float = math.inf
) -> Generator[Record, None, None]:
    """Yield an outcome for each search, from one build in a fresh process.

    The worker idles while the caller deals with an outcome, and `searches` is read lazily, so the
    caller can choose the next search from the last. If a search kills the worker, the rest get a
    new one. If the build fails, they all share its fate. At `deadline`, on the monotonic clock, even
    a worker that is still starting times out.
    """
    context = {"machine": this_machine(), "limits": [job.timeout, job.max_memory]}
    with machine_lock(), ExitStack() as workers:
        session: _Session | None = None
        outcome = Record({})
        for search in searches:
            if session and not session.built:
                yield outcome
                continue
            try:
                if not session or not session.worker.alive:
                    worker = workers.enter_context(Worker(job.threads, job.max_memory, (data.fileno(),)))
                    session = _Session(job, worker, data.fileno(), deadline)
                    session.build(search)
                outcome = session.search(search)
            except WorkerError as error:
                outcome = Record({"status": error.status, "error": str(error)})
            assert session
            outcome.facts |= context | session.software() | {"log": session.worker.log}
            yield outcome
        if session and session.worker.alive:
            with suppress(WorkerError):
                session.worker.call("close", 10, "")

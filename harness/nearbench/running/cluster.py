"""Running jobs on an existing Dask cluster, one at a time on each machine, with no shared disk."""

import os
import time
from collections import Counter, deque
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nearbench import __version__
from nearbench.base.cache import cache_folder
from nearbench.base.errors import InputError
from nearbench.base.progress import Task, progress
from nearbench.base.record import Record, digest
from nearbench.index.registry import adapter_file
from nearbench.running.executor import step_name
from nearbench.running.machine import still_current, this_machine
from nearbench.running.plan import Point
from nearbench.running.session import Job, Search, run_job

_CONNECT_S = 5
_WAIT_FOR_WORKERS_S = 600
_MOST_LOSSES = 3


# These four run on a Dask worker.
def _shipped(name: str) -> Path:
    return cache_folder(f"cluster/{this_machine()['id']}") / name


def _write_piece(name: str, offset: int, piece: bytes | None) -> None:
    """The file gets its name only after the last piece, which is None."""
    partial = _shipped(f"{name}.partial")
    if piece is None:
        partial.replace(_shipped(name))
        return
    partial.touch()
    with partial.open("r+b") as file:
        file.seek(offset)
        file.write(piece)


def _has(name: str, remove: bool = False) -> bool:
    found = _shipped(name).exists()
    if remove:
        _shipped(name).unlink(missing_ok=True)
    return found


def _run(job: Job, searches: list[Search], data: str, adapter: str | None) -> list[bytes]:
    if adapter:
        job = replace(job, index=f"{_shipped(adapter)}:{job.index.rpartition(':')[2]}")
    with _shipped(data).open("rb") as file:
        return [outcome.to_bytes() for outcome in run_job(job, searches, file)]


class ClusterExecutor:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise InputError("--scheduler needs Dask; run: pip install distributed") from None
        try:
            self._client = Client(address, timeout=_CONNECT_S, set_as_default=False, name=f"nearbench-{os.getpid()}")
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._address, self._surveyed = address, dict[str, dict[str, Any]]()
        try:
            self._workers()
        except BaseException:
            self.close()
            raise

    def _on(self, worker: str, function: Any, *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[worker])[worker]

    def _workers(self) -> dict[str, dict[str, Any]]:
        """The machine of each live worker. Waits while there is none."""

        # Nested, so that it travels as code: the worker may have another nearbench, or none.
        def their_version() -> Any:
            import importlib.util

            return importlib.util.find_spec("nearbench") and importlib.import_module("nearbench").__version__

        began, told = time.monotonic(), False
        while time.monotonic() < began + _WAIT_FOR_WORKERS_S:
            if self._client.status != "running":
                raise ConnectionError(f"lost the Dask scheduler at {self._address}")
            live = self._client.nthreads()
            for worker in live.keys() - self._surveyed.keys():
                with suppress(OSError, KeyError):  # it left while we asked
                    if (theirs := self._on(worker, their_version)) != __version__:
                        has = f"nearbench version {theirs}" if theirs else "no nearbench"
                        raise InputError(
                            f"the Dask worker {worker} has {has}, and this is version "
                            f"{__version__}; install the same on both"
                        )
                    self._surveyed[worker] = self._on(worker, this_machine)
            if workers := {worker: self._surveyed[worker] for worker in live if worker in self._surveyed}:
                return workers
            if not told:
                progress.say(f"the scheduler has no workers; waiting up to {_WAIT_FOR_WORKERS_S // 60} minutes for one")
            told = True
            time.sleep(0.2)
        raise ConnectionError(f"no worker joined the Dask scheduler at {self._address}")

    def _one_each(self) -> dict[str, str]:
        return {machine["id"]: worker for worker, machine in self._workers().items()}

    def machines(self) -> list[str]:
        return list(self._one_each())

    def still_current(self, machine: str, fingerprints: list[dict[str, Any]]) -> list[bool]:
        return self._on(self._one_each()[machine], still_current, fingerprints)

    def _ship(self, worker: str, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        if self._on(worker, _has, name):
            return
        offset = 0
        for piece in map(bytes, pieces):
            self._on(worker, _write_piece, name, offset, piece)
            offset += len(piece)
        self._on(worker, _write_piece, name, offset, None)

    def _submit(self, worker: str, points: list[Point]) -> Any:
        problem, job, adapter = points[0].problem, points[0].job, None
        self._ship(worker, problem.key, problem.float32_pieces())
        if file := adapter_file(job.index):
            adapter = f"adapter_{digest(file.read_bytes())}.py"
            self._ship(worker, adapter, [file.read_bytes()])
        searches = [point.search for point in points]
        return self._client.submit(_run, job, searches, problem.key, adapter, workers=[worker], pure=False)

    def execute(self, builds: list[list[Point]], task: Task) -> Generator[tuple[Point, Record], None, None]:
        waiting, losses = deque(builds), Counter[Point]()
        running: dict[str, tuple[str, list[Point], Any]] = {}
        while waiting or running:
            for machine, worker in self._one_each().items():
                if waiting and machine not in running:
                    points = waiting.popleft()
                    task.begin(f"{step_name(points)} on {machine}")
                    running[machine] = worker, points, None
                    with suppress(OSError, KeyError):
                        running[machine] = worker, points, self._submit(worker, points)
            time.sleep(0.1)
            live = self._client.nthreads()
            for machine, (worker, points, future) in list(running.items()):
                if future and worker in live and not future.done():
                    continue
                del running[machine]
                try:
                    if not future or not future.done():
                        raise ConnectionError(f"lost the Dask worker {worker}")
                    outcomes = [Record.from_bytes(outcome) for outcome in future.result(timeout=60)]
                except Exception as error:  # the cluster's trouble: the job itself reports its own
                    losses[points[0]] += 1
                    if losses[points[0]] < _MOST_LOSSES:
                        progress.say(f"{error}; its job will run again")
                        waiting.appendleft(points)
                        continue
                    facts = {"status": "failed", "error": f"{type(error).__name__}: {error}", "log": ""}
                    outcomes = [Record(facts | {"machine": self._surveyed[worker]})] * len(points)
                finally:
                    if future:
                        future.cancel()
                yield from zip(points, outcomes, strict=True)
        self._client.run(_has, builds[0][0].problem.key, True, on_error="ignore")

    def close(self) -> None:
        self._client.close()

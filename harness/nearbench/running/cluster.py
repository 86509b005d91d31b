"""Running jobs on an existing Dask cluster, one at a time on each machine, with no shared disk."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nearbench import __version__
from nearbench.base.errors import InputError
from nearbench.base.hashing import digest
from nearbench.base.progress import Task, progress
from nearbench.base.record import decode
from nearbench.index.registry import adapter_file
from nearbench.results.outcome import Machine, Outcome, Software
from nearbench.running import remote
from nearbench.running.executor import Receiver, build_name
from nearbench.running.machine import becomes_quiet, host_name, this_machine
from nearbench.running.plan import Point
from nearbench.running.software import still_current

_CONNECT_S = 5
_WAIT_FOR_WORKERS_S = 600
_MOST_LOSSES = 3
# What Dask raises when a worker leaves in the middle of a call.
_WORKER_LEFT = (OSError, KeyError)


@dataclass(frozen=True)
class _Submitted:
    worker: str
    points: list[Point]
    future: Any  # None if the worker left before it had the job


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
        self._address = address
        self._surveyed: dict[str, Machine] = {}
        self._hosts: dict[str, str] = {}
        self._shipped: set[str] = set()
        try:
            self._workers()
        except BaseException:
            self.close()
            raise

    def _on(self, worker: str, function: Any, *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[worker])[worker]

    def _survey(self, worker: str) -> None:
        # Nested, so that it travels as code: the worker may have another nearbench, or none.
        def their_version() -> Any:
            import importlib.util

            return importlib.util.find_spec("nearbench") and importlib.import_module("nearbench").__version__

        theirs = self._on(worker, their_version)
        if theirs != __version__:
            has = f"nearbench version {theirs}" if theirs else "no nearbench"
            raise InputError(
                f"the Dask worker {worker} has {has}, and this is version {__version__}; install the same on both"
            )
        self._hosts[worker] = self._on(worker, host_name)
        self._surveyed[worker] = self._on(worker, this_machine)

    def _workers(self) -> dict[str, str]:
        """One live worker for each host. Waits while there is none."""
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_S
        has_told = False
        while time.monotonic() < deadline:
            if self._client.status != "running":
                raise ConnectionError(f"lost the Dask scheduler at {self._address}")
            live = self._client.nthreads()
            for worker in live.keys() - self._surveyed.keys():
                with suppress(*_WORKER_LEFT):
                    self._survey(worker)
            if workers := {self._hosts[worker]: worker for worker in live if worker in self._surveyed}:
                return workers
            if not has_told:
                progress.say(f"the scheduler has no workers; waiting up to {_WAIT_FOR_WORKERS_S // 60} minutes for one")
                has_told = True
            time.sleep(0.2)
        raise ConnectionError(f"no worker joined the Dask scheduler at {self._address}")

    def machines(self) -> list[str]:
        return list(dict.fromkeys(self._surveyed[worker].id for worker in self._workers().values()))

    def _workers_of(self, machine: str | None) -> dict[str, str]:
        """Containers on like hardware are one machine with several hosts. None is any machine."""
        workers = self._workers()
        return {host: worker for host, worker in workers.items() if machine in (None, self._surveyed[worker].id)}

    def still_current(self, machine: str, fingerprints: list[Software]) -> list[bool]:
        for worker in self._workers_of(machine).values():
            return self._on(worker, still_current, fingerprints)
        return [False for _ in fingerprints]

    def becomes_quiet(self, machine: str) -> bool:
        with suppress(*_WORKER_LEFT):
            return any(self._on(worker, becomes_quiet) for worker in self._workers_of(machine).values())
        return False

    def _ship(self, worker: str, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        self._shipped.add(name)
        if self._on(worker, remote.has_file, name):
            return
        offset = 0
        for piece in map(bytes, pieces):
            self._on(worker, remote.write_piece, name, offset, piece)
            offset += len(piece)
        self._on(worker, remote.finish_file, name)

    def _ship_adapter(self, worker: str, point: Point) -> str | None:
        file = adapter_file(point.job.index)
        if not file:
            return None
        name = f"adapter_{digest(file.read_bytes())}.py"
        self._ship(worker, name, [file.read_bytes()])
        self._shipped.remove(name)  # it stays, for the stored points that name it are checked against it
        return name

    def _submit(self, worker: str, points: list[Point]) -> _Submitted:
        first = points[0]
        steps = [point.step for point in points]
        try:
            self._ship(worker, first.inputs.key, first.inputs.pieces())
            arguments = first.job, steps, first.inputs.key, self._ship_adapter(worker, first)
            future = self._client.submit(remote.run_job, *arguments, workers=[worker], pure=False)
        except _WORKER_LEFT:
            future = None
        return _Submitted(worker, points, future)

    def _has_ended(self, job: _Submitted) -> bool:
        return not job.future or job.future.done() or job.worker not in self._client.nthreads()

    def _collect(self, job: _Submitted) -> list[Outcome]:
        if not job.future or not job.future.done():
            raise ConnectionError(f"lost the Dask worker {job.worker}")
        return [decode(Outcome, content) for content in job.future.result(timeout=60)]

    def execute(
        self,
        builds: list[list[Point]],
        task: Task | None,
        receive: Receiver,
        wanted_again: Callable[[], set[str]],
        machine: str | None = None,
    ) -> None:
        """No build outlives its job here. If `machine` leaves the cluster, its builds are left undone."""
        waiting = deque(builds)
        losses: Counter[str] = Counter()
        running: dict[str, _Submitted] = {}
        while waiting or running:
            workers = self._workers_of(machine)
            if not workers:
                waiting.clear()
            for host, worker in workers.items():
                if waiting and host not in running:
                    points = waiting.popleft()
                    if task:
                        task.begin(f"{build_name(points[0])} on {self._surveyed[worker].id}")
                    running[host] = self._submit(worker, points)
            time.sleep(0.1)
            for host in [host for host, job in running.items() if self._has_ended(job)]:
                job = running.pop(host)
                try:
                    outcomes = self._collect(job)
                except Exception as error:  # the cluster's trouble: the job itself reports its own
                    losses[job.points[0].build_key] += 1
                    if losses[job.points[0].build_key] < _MOST_LOSSES:
                        progress.say(f"{error}; its job will run again")
                        waiting.appendleft(job.points)
                        continue
                    lost = Outcome("failed", f"{type(error).__name__}: {error}", self._surveyed[job.worker])
                    outcomes = [lost for _ in job.points]
                finally:
                    if job.future:
                        job.future.cancel()
                for point, outcome in zip(job.points, outcomes, strict=True):
                    receive(point, outcome)

    def finish_problem(self) -> None:
        if self._shipped:
            self._client.run(remote.remove_files, list(self._shipped), on_error="ignore")
            self._shipped.clear()

    def close(self) -> None:
        """Jobs that still run are cancelled when their client goes."""
        try:
            with suppress(OSError):
                if self._client.status == "running":
                    self.finish_problem()
        finally:
            self._client.close()

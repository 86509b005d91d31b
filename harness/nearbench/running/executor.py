"""Where jobs run: this machine, unless a Dask scheduler is named."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import batched
from typing import IO, Protocol

from nearbench.base.limits import available_cores, memory_limit
from nearbench.base.progress import Task
from nearbench.index.settings import only_requirements, point_name
from nearbench.results.outcome import Outcome, Software
from nearbench.running.inputs import Inputs
from nearbench.running.machine import becomes_quiet, this_machine
from nearbench.running.plan import Point
from nearbench.running.session import Session
from nearbench.running.software import still_current
from nearbench.worker.step import Step

Receiver = Callable[[Point, Outcome], None]
# A build that takes longer than this is not made again for each round, if its worker can wait.
_AFFORDABLE_BUILD_S = 1.0
# The share of the memory that waiting workers may hold.
_SHARE_FOR_WAITING = 0.25
# Workers that are started together: enough to keep the cores busy, if each may take this much before its build.
_MOST_STARTING = 16
_STARTED_WORKER_BYTES = 300_000_000


class Executor(Protocol):
    def machines(self) -> list[str]: ...

    def still_current(self, machine: str, fingerprints: list[Software]) -> list[bool]: ...

    def becomes_quiet(self, machine: str) -> bool: ...

    def execute(
        self,
        builds: list[list[Point]],
        task: Task | None,
        receive: Receiver,
        wanted_again: Callable[[], set[str]],
        machine: str | None = None,
    ) -> None:
        """Pass on each outcome as it arrives. All points are of one problem, and those of a list share a job.

        `wanted_again` gives the keys of the builds that a later call may ask for.
        """

    def finish_problem(self) -> None:
        """Let go of the data and the builds."""

    def close(self) -> None: ...


def group_builds(points: Iterable[Point]) -> list[list[Point]]:
    builds: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        builds.setdefault((point.id.dataset, point.build_key), []).append(point)
    return list(builds.values())


def build_name(point: Point) -> str:
    settings = point.job.settings
    params = settings.params | settings.reductions.as_params() | only_requirements(point.params)
    return f"{point.id.dataset}: {point_name(point.id.index, params)}"


def _get_ready(sessions: list[Session], first_steps: list[Step], pool: ThreadPoolExecutor) -> None:
    new = {session: step for session, step in zip(sessions, first_steps, strict=True) if not session.build}
    if len(new) > 1:
        list(pool.map(Session.get_ready, new.keys(), new.values()))  # an error here cancels those not yet begun
        becomes_quiet()  # their libraries' threads spin on for a while


class LocalExecutor:
    def __init__(self) -> None:
        self.deadline = math.inf
        self._files: dict[Inputs, IO[bytes]] = {}
        self._open_files = ExitStack()
        self._waiting: dict[str, Session] = {}

    def machines(self) -> list[str]:
        return [this_machine().id]

    def still_current(self, machine: str, fingerprints: list[Software]) -> list[bool]:
        return still_current(fingerprints)

    def becomes_quiet(self, machine: str) -> bool:
        return becomes_quiet()

    def file_of(self, inputs: Inputs) -> IO[bytes]:
        if inputs not in self._files:
            self._files[inputs] = self._open_files.enter_context(inputs.file())
        return self._files[inputs]

    def execute(
        self,
        builds: list[list[Point]],
        task: Task | None,
        receive: Receiver,
        wanted_again: Callable[[], set[str]],
        machine: str | None = None,
    ) -> None:
        still_to_come = {points[0].build_key for points in builds}

        def wanted() -> set[str]:
            return still_to_come | wanted_again()

        # On small data, starting workers is most of a proposed matrix's time.
        are_glances = all(points[0].step.pace.is_glance for points in builds)
        affordable = max(1, int(_SHARE_FOR_WAITING * memory_limit() / _STARTED_WORKER_BYTES))
        at_once = min(_MOST_STARTING, affordable) if are_glances else 1
        for batch in batched(builds, at_once, strict=False):
            # The pool closes last: closing a session is what ends its thread after Ctrl-C.
            with ThreadPoolExecutor(available_cores()) as pool, ExitStack() as stack:
                sessions = [stack.enter_context(self._session_for(points[0])) for points in batch]
                _get_ready(sessions, [points[0].step for points in batch], pool)
                for session, points in zip(sessions, batch, strict=True):
                    first = points[0]
                    if task:
                        task.begin(build_name(first))
                    for point, outcome in zip(points, session.measure([point.step for point in points]), strict=True):
                        receive(point, outcome)
                    still_to_come.discard(first.build_key)
                    self.let_wait(first.build_key, session, wanted, always=first.is_proposed)
                    session.close()

    def _session_for(self, point: Point) -> Session:
        session = self._waiting.pop(point.build_key, None) or Session(point.job, self.file_of(point.inputs))
        session.deadline = self.deadline
        return session

    def let_wait(
        self, build_key: str, session: Session, wanted_again: Callable[[], set[str]], always: bool = False
    ) -> None:
        """Take over the session if its build is costly and is wanted again, and close those no longer wanted."""
        build = session.build
        if build and (always or build.build_s > _AFFORDABLE_BUILD_S) and not session.job.changes:
            held = sum(other.build.resident_bytes for other in self._waiting.values() if other.build)
            if held + build.resident_bytes < _SHARE_FOR_WAITING * memory_limit() and build_key not in self._waiting:
                self._waiting[build_key] = session.handed_over()
        if self._waiting:
            for key in self._waiting.keys() - wanted_again():
                self._waiting.pop(key).close()

    def finish_problem(self) -> None:
        with self._open_files, ExitStack() as sessions:
            self._files.clear()
            while self._waiting:
                sessions.callback(self._waiting.popitem()[1].close)

    def close(self) -> None:
        self.finish_problem()

"""Where jobs run: this machine, unless a Dask scheduler is named."""

from collections.abc import Callable
from typing import Protocol

from nearbench.base.progress import Task
from nearbench.index.settings import Wrappers, point_name
from nearbench.results.outcome import Outcome, Software
from nearbench.running.machine import this_machine
from nearbench.running.plan import Point
from nearbench.running.session import Session
from nearbench.running.software import still_current

Receiver = Callable[[Point, Outcome], None]


class Executor(Protocol):
    def machines(self) -> list[str]: ...

    def still_current(self, machine: str, fingerprints: list[Software]) -> list[bool]: ...

    def execute(self, builds: list[list[Point]], task: Task, receive: Receiver) -> None:
        """Pass on each outcome as it arrives. All points are of one problem, and those of a list share a job."""

    def close(self) -> None: ...


def build_name(point: Point) -> str:
    settings = point.job.settings
    return f"{point.id.dataset}: {point_name(point.id.index, settings.params | Wrappers(settings.pca).as_params())}"


class LocalExecutor:
    def machines(self) -> list[str]:
        return [this_machine().id]

    def still_current(self, machine: str, fingerprints: list[Software]) -> list[bool]:
        return still_current(fingerprints)

    def execute(self, builds: list[list[Point]], task: Task, receive: Receiver) -> None:
        with builds[0][0].inputs.file() as inputs:
            for points in builds:
                task.begin(build_name(points[0]))
                with Session(points[0].job, inputs) as session:
                    for point in points:
                        receive(point, session.measure(point.step))

    def close(self) -> None:
        pass

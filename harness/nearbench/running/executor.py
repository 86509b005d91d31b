"""Where jobs run: this machine, unless a Dask scheduler is named."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, Protocol

from nearbench.base.progress import Task
from nearbench.base.record import Record
from nearbench.results.ranking import point_name
from nearbench.running.machine import still_current, this_machine
from nearbench.running.plan import Point
from nearbench.running.session import run_job


class Executor(Protocol):
    def machines(self) -> list[str]: ...

    def still_current(self, machine: str, fingerprints: list[dict[str, Any]]) -> list[bool]: ...

    def execute(self, builds: list[list[Point]], task: Task) -> Generator[tuple[Point, Record], None, None]:
        """Outcomes as they arrive. All points are of one problem, and those of a list share a job."""

    def close(self) -> None: ...


def step_name(points: list[Point]) -> str:
    first = points[0]
    built = {name: value for name, value in first.job.params.items() if name != "rerank"}
    return f"{first.problem.source.data.name}: {point_name(first.index, built)}"


class LocalExecutor:
    def machines(self) -> list[str]:
        return [this_machine()["id"]]

    def still_current(self, machine: str, fingerprints: list[dict[str, Any]]) -> list[bool]:
        return still_current(fingerprints)

    def execute(self, builds: list[list[Point]], task: Task) -> Generator[tuple[Point, Record], None, None]:
        with builds[0][0].problem.data_file() as data:
            for points in builds:
                task.begin(step_name(points))
                with closing(run_job(points[0].job, [point.search for point in points], data)) as outcomes:
                    yield from zip(points, outcomes, strict=True)

    def close(self) -> None:
        pass

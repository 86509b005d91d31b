"""The record of one command: what it planned, and how far it came."""

from dataclasses import dataclass, field
from typing import Literal

from nearbench.results.goal import Goal, Limit
from nearbench.results.outcome import Outcome
from nearbench.results.point import PointId
from nearbench.worker.job import Status


@dataclass
class Entry:
    """One planned point. Its status is None until it has finished."""

    point: PointId
    data: str  # a hash of the rows and queries
    build: str  # the same for points that share a build
    truth: str  # the name of a stored file
    status: Status | None = None
    file: str | None = None  # the name of its stored outcome
    refusal: Outcome | None = None  # in place of a file, where nothing had to run
    workload_data: str = ""  # a hash of the workload's own arrays, such as the rows that pass its filters


@dataclass
class Tuning:
    headline: str
    code: str
    fates: list[tuple[str, str]]  # each build, and what became of it
    goal: Goal | None = None  # format 1 did not keep it
    library_code: str = ""
    budget_s: float = 0
    untried: int = 0  # builds

    @property
    def limits(self) -> list[Limit]:
        budget = [Limit("budget", f"{self.budget_s:g}s", f"found within {self.budget_s:g} s")] if self.budget_s else []
        if not self.goal:
            return budget
        return [Limit("objective", self.goal.objective, f"the best {self.goal.objective}"), *self.goal.limits, *budget]


@dataclass
class Manifest:
    number: int
    command: Literal["run", "tune", "knn"]
    title: str
    started: str
    experiment: str  # as TOML, with paths that start at the output folder
    baseline: str  # the index that is the exact scan
    finished: bool = False
    shown: bool = True  # False where it was not to replace the folder's earlier results
    notes: list[str] = field(default_factory=list)
    points: list[Entry] = field(default_factory=list)
    tuning: Tuning | None = None
    study: str | None = None  # the name of a stored file
    in_house: list[str] = field(default_factory=list)  # nearbench's own indexes
    missing: dict[str, list[str]] = field(default_factory=dict)  # strong libraries not installed, and their packages
    names: dict[str, str] = field(default_factory=dict)  # by truth, the stored file of the source's own ids

    @property
    def name(self) -> str:
        return f"{self.number}-{self.command}"

    def is_scan(self, point: PointId) -> bool:
        return point.index == self.baseline and not point.wrappers.reductions

    @property
    def measurements(self) -> set[str]:
        """The stored files behind its figures."""
        files = {entry.file for entry in self.points if entry.file and entry.status == "ok"}
        return files | {self.study} if self.study else files

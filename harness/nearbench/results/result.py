"""One row of results.csv, as a typed record."""

from dataclasses import dataclass, field

from nearbench.base.intervals import Estimate
from nearbench.index.settings import OVERFETCH
from nearbench.results.outcome import Machine, Software, Turn
from nearbench.results.point import PointId
from nearbench.worker.drivers.saving import SavingCosts
from nearbench.worker.job import Build, Status
from nearbench.workloads.filter import FILTER_METHOD
from nearbench.workloads.workload import Answers, Workload

LATENCY_QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Speed:
    qps: Estimate
    rate: Estimate  # what its workload is judged by: `qps`, unless it has a rate of its own
    latency_p50_ms: Estimate
    latency_p95_ms: Estimate
    latency_p99_ms: Estimate
    n_latency_queries: int
    n_repeats: int
    cpu_per_wall: float
    busy: bool
    n_rounds: int = 0  # on a quiet machine
    # These are no columns.
    latency_curve_ms: list[float] = field(default_factory=list)  # at LATENCY_QUANTILES
    rounds_s: float = 0  # what its rounds have cost
    is_one_glance: bool = False  # it was never timed in full, or again
    covers_reruns: bool = False  # its intervals take in what differs between processes


@dataclass(frozen=True)
class Timing:
    """The figures of one round, or of the first timing."""

    turn: Turn
    qps: float
    rate: float
    p50_ms: float
    p95_ms: float
    p99_ms: float


@dataclass(frozen=True)
class BuildCosts:
    """With their intervals."""

    build_s: Estimate
    index_bytes: Estimate
    peak_bytes: Estimate

    @classmethod
    def of(cls, build: Build) -> BuildCosts:
        return cls(*map(Estimate.certain, (build.build_s, build.index_bytes, build.peak_bytes)))


@dataclass(frozen=True, eq=False)
class Result:
    point: PointId
    data: str  # a hash of the rows and queries
    workload_data: str  # a hash of the workload's own arrays, if it has any
    build_key: str  # the same for points that share a build
    status: Status
    error: str | None
    log: str | None
    machine: Machine
    software: Software


@dataclass(frozen=True, eq=False)
class Measured(Result):
    """A result whose status is `ok`."""

    workload: Workload
    build: Build
    answers: Answers
    speed: Speed
    costs: BuildCosts
    timings: list[Timing]  # those on a quiet machine, or else the first
    builds: list[Build]  # the first, and each that a round made
    saving: SavingCosts | None = None
    saving_error: str | None = None

    @property
    def is_filtered(self) -> bool:
        return FILTER_METHOD in self.answers.own

    @property
    def is_overfetched(self) -> bool:
        return self.answers.own.get(FILTER_METHOD) == OVERFETCH

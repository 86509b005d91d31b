"""One row of results.csv, as a typed record."""

from dataclasses import dataclass

from nearbench.base.intervals import Estimate
from nearbench.results.outcome import Machine, Software
from nearbench.results.point import PointId
from nearbench.worker.job import Build, Status
from nearbench.workloads.workload import Answers

LATENCY_QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Speed:
    qps: Estimate
    latency_p50_ms: Estimate
    latency_p95_ms: Estimate
    latency_p99_ms: Estimate
    n_latency_queries: int
    n_repeats: int
    cpu_per_wall: float
    busy: bool
    latency_curve_ms: list[float]  # at LATENCY_QUANTILES; not a column


@dataclass(frozen=True, eq=False)
class Result:
    point: PointId
    data: str  # a hash of the rows and queries
    build_key: str  # the same for points that share a build
    status: Status
    error: str | None
    log: str | None
    machine: Machine
    software: Software


@dataclass(frozen=True, eq=False)
class Measured(Result):
    """A result whose status is `ok`."""

    build: Build
    answers: Answers
    speed: Speed

"""Load: the highest rate of arrivals at which the p99 latency stays within a limit."""

from dataclasses import dataclass, replace
from typing import Any

from nearbench.base.errors import InputError
from nearbench.base.intervals import Estimate
from nearbench.base.text import figure, parse_latency, parsed
from nearbench.data.problem import Problem
from nearbench.index.settings import SearchSettings
from nearbench.worker.drivers.load import AtRate, Limits, LoadStep
from nearbench.worker.job import Phase
from nearbench.worker.timing import Pace
from nearbench.workloads.search import score_phase
from nearbench.workloads.truth import Truth, compute_truth
from nearbench.workloads.workload import NAN, Answers, Calls, PhaseFigures, Workload

MOST_CLIENTS = 1024
# Its columns of results.csv.
LOAD_QPS = "load_qps"
CAPACITY_QPS = "capacity_qps"
CEILING_QPS = "ceiling_qps"
N_LOAD_QUERIES = "n_load_queries"
LOAD_ERRORS = "n_load_errors"
WORST_MS = "latency_worst_ms"
# All the proposed points together take about this long, and each at least as long as a bisection needs.
_PROPOSALS_S = 120
_LEAST_SEARCH_TIME = 2.0
# From this share of the ceiling, the harness takes a good part of each query's time.
_NEAR_CEILING = 1 / 3


@dataclass(frozen=True)
class Load(Workload):
    clients: Any = 1
    p99: Any = None
    kind = "load"
    columns = (CAPACITY_QPS, CEILING_QPS, N_LOAD_QUERIES, LOAD_ERRORS, WORST_MS)
    rate_column = LOAD_QPS
    objectives = ("throughput",)
    allows_glances = False
    aim = "the highest rate"
    subject = "concurrent clients"
    has_rounds = False  # its trials are spread over seconds already

    def __post_init__(self) -> None:
        if type(self.clients) is not int or not 1 <= self.clients <= MOST_CLIENTS:
            raise InputError(f"clients should be a whole number from 1 to {MOST_CLIENTS}, not {self.clients!r}")
        if self.p99 is None:
            raise InputError('load needs a limit on latency; give p99, such as "5ms"')
        # The same limit must have the same parameters, however it was written.
        limit_s = parsed("p99", parse_latency, self.p99)
        object.__setattr__(self, "p99", f"{1000 * limit_s:.10g}ms")

    @property
    def limit_s(self) -> float:
        return parse_latency(self.p99)

    @property
    def circumstance(self) -> str:
        return "from one client" if self.clients == 1 else f"from {self.clients} clients"

    def calls(self, k: int, answers: Answers) -> Calls:
        return Calls(f"client.search(queries, {k})", after_build=("client = index.client()  # one for each thread",))

    def search_time_of_proposals(self, points: int) -> float:
        return max(_LEAST_SEARCH_TIME, _PROPOSALS_S / points)

    def step(self, k: int, settings: SearchSettings, pace: Pace) -> LoadStep:
        return LoadStep(k, settings, pace, self.clients, self.limit_s)

    def rate_text(self, rate: float) -> str:
        return f"{figure(rate)} queries/s with p99 within {self.p99}"

    def cautions(self, answers: Answers, rate: Estimate) -> list[str]:
        cautions = []
        if is_near_ceiling(answers, rate):
            cautions.append(f"near the harness's own ceiling of {figure(answers.own[CEILING_QPS])} queries/s")
        if errors := answers.own[LOAD_ERRORS]:
            cautions.append(f"{errors:,.0f} searches raised an error under load, and count as late")
        if rate.value and not rate.low:
            cautions.append("no rate is sure, for lower ones were often late too or had few queries; raise search_time")
        return cautions

    def truth(self, problem: Problem, k: int) -> Truth:
        return compute_truth(problem, k)

    def score(self, phases: list[Phase], truth: Truth, exact: bool) -> Answers:
        """A quick look has only the phase of plain search."""
        *loaded, plain = phases
        limits = Limits.of(plain)
        scores = [score_phase(phase, truth, exact) for phase in phases]
        rates = list(map(AtRate.of, loaded))
        own = {
            CAPACITY_QPS: limits.capacity,
            CEILING_QPS: limits.ceiling,
            N_LOAD_QUERIES: sum(rate.queries for rate in rates),
            LOAD_ERRORS: sum(rate.errors for rate in rates),
            WORST_MS: 1000 * max((rate.worst_s for rate in rates), default=NAN),
        }
        figures = [_figures(phase, answers) for phase, answers in zip(loaded, scores[:-1], strict=True)]
        return replace(scores[int(limits.reported)], recall_single=scores[-1].recall_single, own=own, phases=figures)


def is_near_ceiling(answers: Answers, rate: Estimate) -> bool:
    return rate.value > _NEAR_CEILING * answers.own[CEILING_QPS] > 0


def _figures(phase: Phase, answers: Answers) -> PhaseFigures:
    at_rate = AtRate.of(phase)
    return PhaseFigures(
        phase="rate",
        recall=answers.recall,
        n_queries=int(at_rate.queries),
        rate=at_rate.rate,
        latency_p50_ms=1000 * at_rate.p50_s,
        latency_p95_ms=1000 * at_rate.p95_s,
        latency_p99_ms=1000 * at_rate.p99_s,
        latency_worst_ms=1000 * at_rate.worst_s,
        service_p50_ms=1000 * at_rate.service_p50_s,
        share_late=at_rate.share_late,
        n_errors=at_rate.errors,
        cpu_per_wall=phase.clocks.cpu_per_wall,
    )

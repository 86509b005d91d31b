"""What a workload must offer. docs/architecture.md says how to add one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.intervals import Estimate
from nearbench.base.text import figure
from nearbench.data.dataset import Dataset
from nearbench.data.naming import Names
from nearbench.data.problem import Problem
from nearbench.index.settings import SearchSettings
from nearbench.worker.job import Build, Changes, Phase
from nearbench.worker.step import Step
from nearbench.worker.timing import Pace
from nearbench.workloads.relevance import Relevance
from nearbench.workloads.truth import Truth, true_distances
from nearbench.workloads.worst import BadQuery

NAN = float("nan")
_known: WeakKeyDictionary[Problem, dict[Any, Any]] = WeakKeyDictionary()


def once[Value](problem: Problem, key: Any, work: Callable[[Problem], Value]) -> Value:
    known = _known.setdefault(problem, {})
    if key not in known:
        known[key] = work(problem)
    return known[key]


@dataclass(frozen=True)
class PhaseFigures:
    """A row of phases.csv: a checkpoint of a runbook, or a rate of arrivals."""

    phase: str
    recall: Estimate
    n_queries: int
    step: float = NAN
    rate: float = NAN
    n_live: float = NAN
    qps: float = NAN
    latency_p50_ms: float = NAN
    latency_p95_ms: float = NAN
    latency_p99_ms: float = NAN
    latency_worst_ms: float = NAN
    service_p50_ms: float = NAN
    share_late: float = NAN
    n_errors: float = NAN
    cpu_per_wall: float = NAN
    index_bytes: float = NAN
    insert_per_s: float = NAN
    delete_per_s: float = NAN
    changing_s: float = NAN
    share_unfindable: float = NAN


@dataclass(frozen=True)
class Answers:
    """How good a point's answers are. Fields are columns of results.csv, which docs/method.md defines."""

    recall: Estimate
    n_queries: int
    n_queries_total: int
    recall_single: float
    recall_p05: float
    share_recall_under_half: float
    distance_ratio: float
    # These two are no columns: the recall of each query, from this one on in the problem's order.
    first_query: int
    recalls: Array
    accuracy: Estimate = Estimate(NAN, NAN, NAN)
    label_agreement: float = NAN
    rmse: float = NAN
    mae: float = NAN
    r2: float = NAN
    relevance: Relevance | None = None
    own: dict[str, Any] = field(default_factory=dict)  # the workload's own `columns`
    phases: list[PhaseFigures] = field(default_factory=list)
    last_checkpoint: Answers | None = None  # of a runbook
    worst: list[BadQuery] = field(default_factory=list)

    @property
    def is_partial(self) -> bool:
        return self.n_queries < self.n_queries_total


@dataclass(frozen=True)
class Calls:
    """Python, on the names `index`, `vectors` and `queries`."""

    search: str
    before_build: tuple[str, ...] = ()
    after_build: tuple[str, ...] = ()


class Workload(ABC):
    """A subclass is a frozen dataclass, whose fields are the keys of its `[[workload]]` table."""

    kind: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ()  # what it adds to results.csv
    text_columns: ClassVar[tuple[str, ...]] = ()  # those of them that hold no numbers
    rate_column: ClassVar[str] = ""  # the name of its own rate, if it is judged by one and not by `qps`
    objectives: ClassVar[tuple[str, ...]] = ("throughput", "latency")  # the speeds by which a report ranks it
    has_rounds: ClassVar[bool] = True
    allows_glances: ClassVar[bool] = True  # a few queries give a fair idea of it
    aim: ClassVar[str] = "the fastest batches"  # its throughput, in the words of a verdict
    subject: ClassVar[str] = ""  # its name where a verdict says that it was not measured

    @property
    def circumstance(self) -> str:
        """Follows `aim`, as in "under the filter ..."."""
        return ""

    def calls(self, k: int, answers: Answers) -> Calls:
        """How a program uses an index in this way."""
        return Calls(f"index.search(queries, {k})")

    @property
    def tested_columns(self) -> tuple[str, ...]:
        """The columns of a source that it reads, and that are therefore no coordinates."""
        return ()

    def on(self, datasets: list[Dataset]) -> list[Workload]:
        """The workloads that it stands for, once the data is known."""
        return [self]

    def inputs(self, problem: Problem) -> dict[str, Array]:
        """Arrays that its step needs beside the rows and queries. A name must mean one array in every workload."""
        return {}

    def changes(self, problem: Problem) -> Changes | None:
        """None if the index is built on every row."""
        return None

    def search_time_of_proposals(self, points: int) -> float:
        """The most for each point of a proposed matrix, unless the experiment says otherwise."""
        return math.inf

    @abstractmethod
    def step(self, k: int, settings: SearchSettings, pace: Pace) -> Step: ...

    def round_step(self, k: int, settings: SearchSettings, pace: Pace) -> Step:
        """For timing a point again."""
        return self.step(k, settings, pace)

    def shown_rate(self, rate: Estimate) -> Estimate:
        """The figure of `rate_column`."""
        return rate

    def rate_text(self, rate: float) -> str:
        return f"{figure(rate)} queries/s"

    def cautions(self, answers: Answers, rate: Estimate) -> list[str]:
        """What to say beside one point's figures."""
        return []

    def costs(self, build: Build, phases: list[Phase]) -> Build:
        return build

    @abstractmethod
    def truth(self, problem: Problem, k: int) -> Truth: ...

    def add_distances(self, problem: Problem, phase: Phase) -> None:
        asked = self.asked(problem)[phase.first_query :]
        phase.distances = true_distances(problem, phase.ids, asked)
        phase.single_distances = true_distances(problem, phase.single_ids, asked)

    def asked(self, problem: Problem) -> Array:
        """The problem's queries that it asks. Its truth, its phases and a `Pace` count only these."""
        return np.arange(problem.query_count)

    def names(self, problem: Problem) -> Names:
        names = problem.source.names
        return Names(names.rows, names.queries.take(self.asked(problem)))

    def remarks(self, problem: Problem, truth: Truth) -> list[str]:
        """What the user should know of the truth."""
        return []

    @abstractmethod
    def score(self, phases: list[Phase], truth: Truth, exact: bool) -> Answers:
        """From stored values alone. `exact` is the index's claim that it always finds the true neighbours."""

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

"""What a workload must offer. docs/architecture.md says how to add one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.intervals import Estimate
from nearbench.data.dataset import Dataset
from nearbench.data.problem import Problem
from nearbench.index.settings import SearchSettings
from nearbench.worker.job import Phase, Step
from nearbench.worker.timing import Pace
from nearbench.workloads.truth import Truth, true_distances

NAN = float("nan")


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
    own: dict[str, Any] = field(default_factory=dict)  # the workload's own `columns`


class Workload(ABC):
    """A subclass is a frozen dataclass, whose fields are the keys of its `[[workload]]` table."""

    kind: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ()  # what it adds to results.csv
    text_columns: ClassVar[tuple[str, ...]] = ()  # those of them that hold no numbers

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

    @abstractmethod
    def step(self, k: int, settings: SearchSettings, pace: Pace) -> Step: ...

    @abstractmethod
    def truth(self, problem: Problem, k: int) -> Truth: ...

    def add_distances(self, problem: Problem, phase: Phase) -> None:
        asked = self.asked(problem)[phase.first_query :]
        phase.distances = true_distances(problem, phase.ids, asked)
        phase.single_distances = true_distances(problem, phase.single_ids, asked)

    def asked(self, problem: Problem) -> Array:
        """The problem's queries that it asks. Its truth, its phases and a `Pace` count only these."""
        return np.arange(problem.query_count)

    def remarks(self, problem: Problem, truth: Truth) -> list[str]:
        """What the user should know of the truth."""
        return []

    @abstractmethod
    def score(self, phases: list[Phase], truth: Truth, exact: bool) -> Answers:
        """From stored values alone. `exact` is the index's claim that it always finds the true neighbours."""

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

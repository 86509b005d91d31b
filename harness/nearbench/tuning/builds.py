"""One build in a fresh process, kept alive while the tuner measures search settings on it."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from nearbench.base.record import Record
from nearbench.data.dataset import Dataset
from nearbench.data.problem import Problem, Source
from nearbench.index.protocol import Settings
from nearbench.results.ranking import Row, point_name
from nearbench.results.scores import score
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan, Point, make_point
from nearbench.running.session import Search, run_job
from nearbench.tuning.candidates import Candidate, description_of
from nearbench.tuning.trial import Abandoned, Declined
from nearbench.workloads.truth import add_distances

Span = tuple[int, int]


@dataclass
class Ground:
    """What builds are made on: all the rows, or a sample of them."""

    problem: Problem
    truth: Record
    data: IO[bytes]


def sample_of(problem: Problem, k: int, queries: int) -> Problem:
    """A tenth of the rows, within limits, and the first `queries`."""
    vectors, asked = problem.arrays
    size = max(k, min(max(problem.rows // 10, 5000), 20_000))
    rows = np.sort(np.random.default_rng(0).choice(len(vectors), size, replace=False))
    return Problem(Source(Dataset(vectors[rows], asked[:queries]), None, 0), "none", problem.metric)


class Build:
    """The first measurement makes the build. It and all that follow share `seconds`, and end by `deadline`."""

    def __init__(self, plan: Plan, candidate: Candidate, ground: Ground, seconds: float, deadline: float) -> None:
        self._candidate, self._ground, self._description = candidate, ground, description_of(plan, candidate.index)
        self._experiment = experiment = plan.experiment.model_copy()
        self._hurried, self._deadline = seconds < experiment.timeout, deadline
        experiment.timeout = min(experiment.timeout, seconds)
        experiment.search_time = min(experiment.search_time, max(0.2, seconds / 12), 2)
        self._asked: list[Search] = []
        self._outcomes: Generator[Record, None, None] | None = None

    def look(self, params: Settings, span: Span) -> Row:
        """A quick measurement, which is not stored."""
        point, outcome = self._measure(params, span, quick=True)
        add_distances(point.problem, outcome, span[0])
        outcome.facts["first_query"] = span[0]
        return self._row(point, outcome)

    def record(self, params: Settings, span: Span, journal: Journal) -> Row:
        point, outcome = self._measure(params, span, quick=False)
        return self._row(point, journal.add(point, outcome))

    def close(self) -> None:
        if self._outcomes:
            self._outcomes.close()

    def _measure(self, params: Settings, span: Span, quick: bool) -> tuple[Point, Record]:
        experiment, candidate, ground = self._experiment, self._candidate, self._ground
        k, threads = (experiment.k or [])[0], (experiment.threads or [])[0]
        settings = candidate.built | params
        point = make_point(experiment, ground.problem, candidate.index, self._description, settings, k, threads, span)
        if point.refusal:
            raise Abandoned(point.refusal[1])
        self._asked.append(replace(point.search, quick=quick))
        self._outcomes = self._outcomes or run_job(point.job, iter(self._asked.pop, None), ground.data, self._deadline)
        outcome = next(self._outcomes)
        if (status := outcome.facts["status"]) != "ok":
            if status != "timeout":
                raise Declined(outcome.facts["error"])
            raise Abandoned("too slow for the budget" if self._hurried else outcome.facts["error"])
        return point, outcome

    def _row(self, point: Point, outcome: Record) -> Row:
        names = {"index": point.index, "params": point.params, "name": point_name(point.index, point.params)}
        return score(outcome, self._ground.truth) | names

"""One build, kept alive while the tuner measures search settings on it."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Self

import numpy as np

from nearbench.data.problem import Problem
from nearbench.index.protocol import Settings
from nearbench.results.outcome import Outcome
from nearbench.results.result import Measured
from nearbench.results.scores import score
from nearbench.running.executor import LocalExecutor
from nearbench.running.inputs import Inputs
from nearbench.running.journal import Journal, add_distances, entry_for
from nearbench.running.plan import Plan, Point
from nearbench.running.rounds import Contest
from nearbench.running.session import Session
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.trial import Abandoned, Declined
from nearbench.worker.timing import Pace
from nearbench.workloads.truth import Truth

TOO_SLOW = "too slow for the budget"


@dataclass
class Ground:
    """What builds are made on: all the rows, or a sample of them."""

    inputs: Inputs
    truth: Truth
    file: IO[bytes]


def sample_of(problem: Problem, k: int, queries: int) -> Problem:
    """A tenth of the rows, within limits, and the first `queries`."""
    size = max(k, min(max(problem.rows // 10, 5000), 20_000))
    rows = np.sort(np.random.default_rng(0).choice(problem.rows, size, replace=False))
    return problem.sample(rows, queries)


class KeptBuild:
    """The first measurement makes the build. It and all that follow share `seconds`, and end by `deadline`."""

    def __init__(self, plan: Plan, candidate: Candidate, ground: Ground, seconds: float, deadline: float) -> None:
        self._plan = plan
        self._candidate = candidate
        self._ground = ground
        self._seconds = seconds
        self._deadline = deadline
        self._search_time = min(plan.experiment.search_time, max(0.2, seconds / 12), 2)
        self._open = ExitStack()
        self._session: Session | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def look(self, params: Settings, queries: range) -> Measured:
        """A quick measurement, which is not stored."""
        point, outcome = self._measure(params, Pace(self._search_time, 0, queries.start, queries.stop))
        add_distances(point, outcome)
        return score(entry_for(point), outcome, self._ground.truth)

    def record(self, params: Settings, queries: range, journal: Journal, contest: Contest) -> Measured:
        """A full measurement, which is stored and may be timed again."""
        pace = Pace(self._search_time, self._plan.experiment.repeat_time, queries.start, queries.stop)
        point, outcome = self._measure(params, pace)
        journal.add(point, outcome)
        contest.enter(point, outcome, self._ground.truth)
        return contest.results()[point]

    def let_wait(self, result: Measured, executor: LocalExecutor, contest: Contest) -> None:
        """For the rounds, if this build is costly and `result` is a contender."""
        assert self._session
        executor.let_wait(result.build_key, self._session, contest.contending_builds)

    def _measure(self, params: Settings, pace: Pace) -> tuple[Point, Outcome]:
        plan = self._plan
        candidate = self._candidate
        settings = candidate.build_params | params
        inputs = self._ground.inputs
        point = plan.point(inputs, plan.workloads[0], candidate.index, settings, plan.ks[0], plan.threads[0], pace)
        if point.refusal:
            raise Abandoned(point.refusal.error)
        if not self._session:
            self._session = self._open.enter_context(
                Session(point.job, self._ground.file, self._deadline, self._seconds)
            )
        outcome = self._session.measure_quietly(point.step) if pace.repeat_time else self._session.measure(point.step)
        if outcome.status == "timeout":
            raise Abandoned(TOO_SLOW if self._seconds < plan.experiment.timeout else outcome.error)
        if outcome.status != "ok":
            raise Declined(outcome.error)
        return point, outcome

"""One build, kept alive while the tuner measures search settings on it."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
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
from nearbench.running.plan import GLANCE_REPEAT_S, Plan, Point
from nearbench.running.rounds import Contest
from nearbench.running.session import Session
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.reasons import TOO_SLOW
from nearbench.tuning.trial import Abandoned, Declined
from nearbench.worker.timing import Pace
from nearbench.workloads.truth import Truth
from nearbench.workloads.voting import neighbor_weights, predict

_RUNGS = 16


@dataclass
class Ground:
    """What builds are made on: all the rows, or a sample of them."""

    inputs: Inputs
    truth: Truth
    file: IO[bytes]

    @cached_property
    def exact_accuracy(self) -> float:
        """At the last checkpoint, if there are several."""
        targets = self.truth.targets
        assert targets
        ids = self.truth.ids.reshape(-1, *self.truth.ids.shape[-2:])[-1]
        predicted = predict(ids, neighbor_weights(ids), targets.of_rows, [ids.shape[1]])[0]
        return float((predicted == targets.of_queries).mean())


def sample_of(problem: Problem, size: int, queries: int) -> Problem:
    """That many rows, and the first `queries`."""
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
        self._foreseen: dict[str, Outcome] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def look(self, params: Settings, queries: range) -> Measured:
        """A quick measurement, which is not stored."""
        repeat_time = GLANCE_REPEAT_S if self._plan.workloads[0].allows_glances else 0
        pace = Pace(self._search_time, repeat_time, queries.start, queries.stop)
        point = self._point(params, pace)
        if point.job.changes and point.key not in self._foreseen:
            self._foresee(params, pace)
        outcome = self._checked(self._foreseen.get(point.key) or self._measure([point])[0])
        add_distances(point, outcome)
        return score(entry_for(point), outcome, self._ground.truth)

    def _foresee(self, params: Settings, pace: Pace) -> None:
        """One pass through a runbook costs far more than its searches, so it takes in the rungs near these too."""
        candidate = self._candidate
        rungs: list[Settings] = [{}]
        if candidate.knob:
            ladder = candidate.ladder()
            rung = candidate.rung(params.get(candidate.knob))
            rungs += [{candidate.knob: value} for value in ladder[max(0, rung - _RUNGS) : rung + _RUNGS]]
        points = list({point.key: point for point in (self._point(params | rung, pace) for rung in rungs)}.values())
        self._foreseen |= zip([point.key for point in points], self._measure(points), strict=True)

    def record(self, params: Settings, queries: range, journal: Journal, contest: Contest) -> Measured:
        """A full measurement, which is stored and may be timed again."""
        # With twice a look's time, it reaches every query that the look did, even if the machine has slowed.
        pace = Pace(2 * self._search_time, self._plan.experiment.repeat_time, queries.start, queries.stop)
        point = self._point(params, pace)
        outcome = self._checked(self._measure([point], quietly=True)[0])
        journal.add(point, outcome)
        contest.enter(point, outcome, self._ground.truth)
        return contest.results()[point]

    def let_wait(self, result: Measured, executor: LocalExecutor, contest: Contest) -> None:
        """For the rounds, if this build is costly and `result` is a contender."""
        assert self._session
        executor.let_wait(result.build_key, self._session, contest.contending_builds)

    def _point(self, params: Settings, pace: Pace) -> Point:
        plan = self._plan
        candidate = self._candidate
        settings = candidate.build_params | params
        inputs = self._ground.inputs
        point = plan.point(inputs, plan.workloads[0], candidate.index, settings, plan.ks[0], plan.threads[0], pace)
        if point.refusal:
            raise Abandoned(point.refusal.error)
        return point

    def _measure(self, points: list[Point], quietly: bool = False) -> list[Outcome]:
        if not self._session:
            self._session = self._open.enter_context(
                Session(points[0].job, self._ground.file, self._deadline, self._seconds)
            )
        steps = [point.step for point in points]
        return list(self._session.measure(steps, quietly))

    def _checked(self, outcome: Outcome) -> Outcome:
        if outcome.status == "timeout":
            raise Abandoned(TOO_SLOW if self._seconds < self._plan.experiment.timeout else outcome.error)
        if outcome.status != "ok":
            raise Declined(outcome.error)
        return outcome

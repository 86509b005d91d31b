"""Timing the contenders again, in turns, so that their intervals show what differs between processes."""

import math
import time
from collections import Counter
from dataclasses import replace
from itertools import count
from uuid import uuid4

from nearbench.base.progress import Task, progress
from nearbench.index.protocol import Settings
from nearbench.results.goal import Goal
from nearbench.results.outcome import Outcome, Round, Turn
from nearbench.results.point import PointId
from nearbench.results.ranking import comparable, ranked, ratio, ties_with
from nearbench.results.result import Measured
from nearbench.results.scores import retimed, score
from nearbench.results.spread import with_spread
from nearbench.running.executor import Executor, group_builds
from nearbench.running.journal import Journal, entry_for
from nearbench.running.plan import Point
from nearbench.workloads.truth import Truth

FEWEST_ROUNDS = 3
# One timing can be off by a fifth either way, so a point this much slower than the leader may yet win.
_WITHIN_REACH = 1.5
# A tie is worth more rounds while it could hide a difference of more than this ratio.
_CLOSE_ENOUGH = 1.2
# A short `search_time` is there to cut slow points short, and must not leave the quick ones without their rounds.
_LEAST_ALLOWED_S = 5


class Contest:
    """The measured points of one problem, and which of them need another round to settle the `goals`."""

    def __init__(self, journal: Journal, goals: list[Goal], most_rounds: int, most_s: float) -> None:
        self._journal = journal
        self._goals = goals
        self._most_rounds = most_rounds
        self._most_s = max(most_s, _LEAST_ALLOWED_S)  # for the rounds of any one point
        self._scored: dict[Point, Measured] = {}
        self._settled: set[Point] = set()  # those that get no more rounds, whatever the others show
        self._attempts: Counter[Point] = Counter()

    def enter(self, point: Point, outcome: Outcome, truth: Truth, is_reused: bool = False) -> None:
        if outcome.status == "ok":
            self._scored[point] = score(entry_for(point), outcome, truth)
            if is_reused and self._scored[point].speed.n_rounds >= FEWEST_ROUNDS:
                self._settled.add(point)

    def results(self) -> dict[Point, Measured]:
        return dict(zip(self._scored, with_spread(list(self._scored.values())), strict=True))

    def params_of(self, point_id: PointId) -> Settings:
        """With any secrets."""
        return next(point.params for point in self._scored if point.id == point_id)

    def contenders(self) -> list[Point]:
        """The points that need another round."""
        results = self.results()
        wanted = {result for result in results.values() if result.speed.busy and result.workload.has_rounds}
        for group in comparable(results.values()):
            workload = group[0].workload
            if not workload.has_rounds:
                continue
            goals = [goal for goal in self._goals if goal.objective in workload.objectives] or self._goals
            if not any(goal.allows(result) for goal in goals for result in group):
                # The verdict then names the fastest at any recall, or the most accurate.
                goals = [Goal(goal.objective) for goal in goals]
                wanted.update(_unsettled([max(group, key=lambda result: result.answers.recall.value)], Goal()))
            for goal in goals:
                wanted.update(_unsettled(ranked(group, goal), goal))
        return [point for point, result in results.items() if result in wanted and self._can_afford(point, result)]

    def contending_builds(self) -> set[str]:
        return {point.build_key for point in self.contenders()}

    def _can_afford(self, point: Point, result: Measured) -> bool:
        rounds = max(self._attempts[point], result.speed.n_rounds)
        return point not in self._settled and rounds < self._most_rounds and result.speed.rounds_s < self._most_s

    def hold_rounds(self, executor: Executor, task: Task, deadline: float = math.inf) -> None:
        """A round is begun only if one as long as the last would end by `deadline`."""
        occasion = uuid4().hex[:8]
        last_s = 0.0
        for number in count(1):
            began = time.monotonic()
            by_machine: dict[str, list[Point]] = {}
            for point in self.contenders():
                by_machine.setdefault(self._scored[point].machine.id, []).append(point)
            if not by_machine or began + last_s > deadline:
                return
            task.begin(f"timing {sum(map(len, by_machine.values()))} contenders again, round {number}")
            for machine, points in by_machine.items():
                if not executor.becomes_quiet(machine):
                    self._settled.update(points)
                    continue
                # Every other round runs backwards, so that a drift in the machine's speed favours no point.
                self._round(executor, machine, points[::-1] if number % 2 else points, Turn(occasion, number))
            last_s = time.monotonic() - began

    def _round(self, executor: Executor, machine: str, points: list[Point], turn: Turn) -> None:
        originals = {replace(point, step=point.round_step): point for point in points}

        def receive(brief: Point, outcome: Outcome) -> None:
            point = originals[brief]
            self._attempts[point] += 1
            if outcome.status != "ok":
                if outcome.status != "timeout":
                    progress.say(f"{point.id.name} could not be timed again: {outcome.error}")
                self._settled.add(point)
                return
            phase = outcome.phases[-1]
            is_rebuilt = outcome.build not in self._scored[point].builds
            timed = Round.of(phase, outcome.build if is_rebuilt else None, turn)
            self._scored[point] = retimed(self._scored[point], self._journal.add_round(point, machine, timed))

        executor.execute(group_builds(originals), None, receive, self.contending_builds, machine)


def _unsettled(order: list[Measured], goal: Goal) -> list[Measured]:
    """Of points in order of cost, those whose place at the top is still in doubt."""
    if not order:
        return []
    leader = order[0]
    reach = _WITHIN_REACH * goal.cost(leader).value
    in_reach = [result for result in order if goal.cost(result).value <= reach]
    unsettled = [result for result in in_reach if result.speed.n_rounds < FEWEST_ROUNDS]
    for rival in ties_with(leader, in_reach, goal):
        if goal.is_speed and ratio(goal.cost(leader), goal.cost(rival)).high > _CLOSE_ENOUGH:
            unsettled += [leader, rival]
    return unsettled

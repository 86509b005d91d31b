"""Timing the contenders again, in turns, so that their intervals show what differs between processes.

Their builds are also saved and loaded, once each.
"""

import math
import time
from collections import Counter
from dataclasses import replace
from itertools import count
from uuid import uuid4

from nearbench.base.progress import Task, progress
from nearbench.base.text import share
from nearbench.index.protocol import Settings
from nearbench.results.goal import Goal
from nearbench.results.outcome import Outcome, Round, Turn
from nearbench.results.point import PointId
from nearbench.results.ranking import USUAL_GOAL, comparable, ranked
from nearbench.results.result import Measured
from nearbench.results.scores import retimed, score
from nearbench.results.spread import with_spread
from nearbench.running.contenders import FEWEST_ROUNDS, leaders, needing_a_round, needing_every_query
from nearbench.running.executor import Executor, group_builds
from nearbench.running.journal import Journal, entry_for
from nearbench.running.plan import Point
from nearbench.worker.drivers.saving import SavingCosts
from nearbench.worker.step import Step
from nearbench.workloads.truth import Truth

# A short `search_time` is there to cut slow points short, and must not leave the quick ones without their rounds.
_LEAST_ALLOWED_S = 5
# A default run is for a quick answer, so a tie that outlasts this many rounds, or seconds of a point, is left a tie.
_MOST_PROPOSED_ROUNDS = 5
_MOST_PROPOSED_S = 1


class Contest:
    """The measured points of one problem, and which of them need another round to settle the `goals`."""

    def __init__(self, journal: Journal, goals: list[Goal], most_rounds: int, most_s: float) -> None:
        self._journal = journal
        self._goals = goals
        self._most_rounds = most_rounds
        self._most_s = max(most_s, _LEAST_ALLOWED_S)  # for the rounds of any one point
        self._scored: dict[Point, Measured] = {}
        # `results` is asked for far more often than the scores change.
        self._spread: dict[Point, Measured] = {}
        self._spread_from: list[Measured] = []
        self._truths: dict[Point, Truth] = {}
        self._settled: set[Point] = set()  # those that get no more rounds, whatever the others show
        self._attempts: Counter[Point] = Counter()
        self._saved_builds: set[str] = set()  # or tried
        self._partial: set[Point] = set()  # their glance did not reach every query
        self._announced: set[Measured] = set()
        self._deadline = math.inf  # what it cuts short is no fault of an index

    def enter(self, point: Point, outcome: Outcome, truth: Truth, is_reused: bool = False) -> None:
        if outcome.status == "ok":
            self._scored[point] = score(entry_for(point), outcome, truth)
            if is_reused and self._scored[point].speed.n_rounds >= FEWEST_ROUNDS:
                self._settled.add(point)
            if outcome.is_glance and self._scored[point].answers.is_partial:
                self._partial.add(point)
            self._truths[point] = truth
            if outcome.saving:
                self._saved_builds.add(point.build_key)

    def results(self) -> dict[Point, Measured]:
        scored = list(self._scored.values())
        if scored != self._spread_from:
            self._spread_from = scored
            self._spread = dict(zip(self._scored, with_spread(scored), strict=True))
        return self._spread

    def announce_leaders(self) -> None:
        """For each question, whenever the answer so far has changed."""
        for group in comparable(self._scored.values()):
            for leader in ranked(group, USUAL_GOAL)[:1]:
                if leader not in self._announced:
                    self._announced.add(leader)
                    workload = leader.workload
                    aim = f"{workload.aim} {workload.circumstance}".strip()
                    figures = (
                        f"recall {share(leader.answers.recall.value)}, {workload.rate_text(leader.speed.rate.value)}"
                    )
                    progress.say(f"best so far for {aim}: {leader.point.name} ({figures})")

    def params_of(self, point_id: PointId) -> Settings:
        """With any secrets."""
        return next(point.params for point in self._scored if point.id == point_id)

    def contenders(self) -> list[Point]:
        """The points that need another round."""
        results = self.results()
        proposed = {result for point, result in results.items() if point.is_proposed}
        wanted = set()
        for group in comparable(results.values()):
            wanted.update(needing_a_round(group, self._goals, proposed))
        return [point for point, result in results.items() if result in wanted and self._can_afford(point, result)]

    def _to_complete(self, only_next: bool = False) -> list[Point]:
        if not self._partial:
            return []
        results = self.results()
        partial = {results[point] for point in self._partial}
        wanted = set()
        for group in comparable(results.values()):
            wanted.update(needing_every_query(group, self._goals, partial, self._journal.manifest, only_next))
        return [point for point in results if results[point] in wanted]

    def _complete(self, executor: Executor, task: Task) -> None:
        """A point may fall short on all the queries, which brings others into the contest."""

        def receive(variant: Point, outcome: Outcome) -> None:
            point = originals[variant]
            self._partial.remove(point)
            replaced = self._scored.pop(point)
            if replaced.saving or replaced.saving_error:
                self._saved_builds.discard(point.build_key)
            self._journal.add(point, outcome)
            self.enter(point, outcome, self._truths[point])

        while by_machine := self._by_machine(self._to_complete(only_next=True)):
            task.begin(f"measuring {sum(map(len, by_machine.values()))} contenders in full")
            for machine, points in by_machine.items():
                originals = {replace(point, step=point.full_step): point for point in points}
                executor.execute(group_builds(originals), None, receive, self.contending_builds, machine)
                self._partial.difference_update(points)  # a machine that has left a cluster measures none

    def _unsaved(self, points: list[Point]) -> list[Point]:
        """One point for each of their builds that is still to be saved."""
        builds = {point.build_key: point for point in points if point.saving_step}
        return [point for key, point in builds.items() if key not in self._saved_builds]

    def _unsaved_winners(self) -> list[Point]:
        results = self.results()
        winners = {winner for group in comparable(results.values()) for winner in leaders(group, self._goals)}
        return self._unsaved([point for point, result in results.items() if result in winners])

    def contending_builds(self) -> set[str]:
        return {point.build_key for point in (*self.contenders(), *self._to_complete(), *self._unsaved_winners())}

    def _by_machine(self, points: list[Point]) -> dict[str, list[Point]]:
        by_machine: dict[str, list[Point]] = {}
        for point in points:
            by_machine.setdefault(self._scored[point].machine.id, []).append(point)
        return by_machine

    def _can_afford(self, point: Point, result: Measured) -> bool:
        rounds = max(self._attempts[point], result.speed.n_rounds)
        is_open = point not in self._settled and (point not in self._partial or result.speed.busy)
        if point.is_proposed and (rounds >= _MOST_PROPOSED_ROUNDS or result.speed.rounds_s >= _MOST_PROPOSED_S):
            return False
        return is_open and rounds < self._most_rounds and result.speed.rounds_s < self._most_s

    def hold_rounds(self, executor: Executor, task: Task, deadline: float = math.inf) -> None:
        """A round is begun only if one as long as the last would end by `deadline`."""
        self._deadline = deadline
        occasion = uuid4().hex[:8]
        last_s = 0.0
        for number in count(1):
            self._complete(executor, task)
            began = time.monotonic()
            by_machine = self._by_machine(self.contenders())
            if not by_machine or began + last_s > deadline:
                break
            task.begin(f"timing {sum(map(len, by_machine.values()))} contenders again, round {number}")
            for machine, points in by_machine.items():
                if not executor.becomes_quiet(machine):
                    self._settled.update(points)
                    continue
                # Every other round runs backwards, so that a drift in the machine's speed favours no point.
                in_order = points[::-1] if number % 2 else points
                self._round(executor, machine, in_order, self._unsaved(points), Turn(occasion, number))
            last_s = time.monotonic() - began
        for machine, points in self._by_machine(self._unsaved_winners()).items():
            if time.monotonic() < deadline:
                self._round(executor, machine, [], points, Turn())

    def _round_step(self, point: Point) -> Step:
        """A glance that was disturbed is only taken again."""
        return point.step if point in self._partial else point.round_step

    def _round(self, executor: Executor, machine: str, to_time: list[Point], to_save: list[Point], turn: Turn) -> None:
        timed = {replace(point, step=self._round_step(point)): point for point in to_time}
        saved = {replace(point, step=point.saving_step): point for point in to_save if point.saving_step}

        def receive(variant: Point, outcome: Outcome) -> None:
            if variant in timed:
                self._add_timing(timed[variant], machine, outcome, turn)
            else:
                self._add_saving(saved[variant], machine, outcome)

        executor.execute(group_builds(timed | saved), None, receive, self.contending_builds, machine)

    def _add_timing(self, point: Point, machine: str, outcome: Outcome, turn: Turn) -> None:
        self._attempts[point] += 1
        if outcome.status != "ok":
            if outcome.status != "timeout":
                progress.say(f"{point.id.name} could not be timed again: {outcome.error}")
            self._settled.add(point)
            return
        is_rebuilt = outcome.build not in self._scored[point].builds
        timed = Round.of(outcome.phases[-1], outcome.build if is_rebuilt else None, turn)
        self._scored[point] = retimed(self._scored[point], self._journal.add_round(point, machine, timed))

    def _add_saving(self, point: Point, machine: str, outcome: Outcome) -> None:
        self._saved_builds.add(point.build_key)
        if outcome.status == "ok":
            self._journal.add_saving(point, machine, SavingCosts.of(outcome.phases[0]), None)
        elif outcome.status != "unsupported" and time.monotonic() < self._deadline:
            self._journal.add_saving(point, machine, None, outcome.error)

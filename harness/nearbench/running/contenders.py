"""Which points of a group are worth more measuring."""

import math

from nearbench.results.goal import Goal
from nearbench.results.manifest import Manifest
from nearbench.results.ranking import USUAL_GOAL, ranked, ratio, ties_with
from nearbench.results.result import Measured

FEWEST_ROUNDS = 3
# One timing can be off by a fifth either way, so a point this much slower than the leader may yet win.
_WITHIN_REACH = 1.5
# A tie is worth more rounds while it could hide a difference of more than this ratio.
_CLOSE_ENOUGH = 1.2


def _goals_of(group: list[Measured], goals: list[Goal]) -> list[Goal]:
    return [goal for goal in goals if goal.objective in group[0].workload.objectives] or goals


def leaders(group: list[Measured], goals: list[Goal]) -> list[Measured]:
    return [leader for goal in _goals_of(group, goals) for leader in ranked(group, goal)[:1]]


def needing_a_round(group: list[Measured], goals: list[Goal], proposed: set[Measured]) -> list[Measured]:
    if not group[0].workload.has_rounds:
        return []
    wanted = [result for result in group if result.speed.busy]
    goals = _goals_of(group, goals)
    if not leaders(group, goals):
        # The verdict then names the most accurate, and the reader's own limits may name the fastest.
        goals = [Goal(goal.objective) for goal in goals]
        wanted += _unsettled([max(group, key=lambda result: result.answers.recall.value)], Goal())
    for goal in goals:
        wanted += _unsettled(_without_overshoots(ranked(group, goal), proposed), goal)
    return wanted


def needing_every_query(
    group: list[Measured], goals: list[Goal], partial: set[Measured], manifest: Manifest, only_next: bool
) -> set[Measured]:
    """Of the points whose glance did not reach them all, those that may win or that the answer will name.

    `only_next` gives just the cheapest that may win each goal. If its recall holds, the others need not be measured.
    """
    wanted = _named(group, manifest)
    for goal in _goals_of(group, goals):
        # Most slow settings miss nothing in a glance and beat a scan on single queries. Checking all takes minutes.
        if goal != Goal("latency", 1):
            hopeful = _may_win(group, goal, partial)
            wanted += hopeful[:1] if only_next else hopeful
    return partial.intersection(wanted)


def _may_win(group: list[Measured], goal: Goal, partial: set[Measured]) -> list[Measured]:
    """The partial ones whose recall may be enough, cheapest first, up to the cost of the best whose recall is known."""
    known = [result for result in ranked(group, goal) if result not in partial or result.build.exact]
    likely = [result for result in group if result.answers.recall.value >= (goal.recall or 0)]
    bar = min((goal.cost(result).value for result in known or likely), default=0)
    hopeful = [result for result in group if result in partial and result.answers.recall.high >= (goal.recall or 0)]
    hopeful.sort(key=lambda result: goal.cost(result).value)
    return [result for result in hopeful if goal.cost(result).value <= bar]


def _named(group: list[Measured], manifest: Manifest) -> list[Measured]:
    """Beside the winner: the runner-up, the best outside library and the exact scan; or else the most accurate."""
    order = ranked(group, USUAL_GOAL)
    others = [result for result in order if result.point.index != order[0].point.index]
    outside = [result for result in order if result.point.index not in manifest.in_house]
    scans = [result for result in group if manifest.is_scan(result.point)]
    return [*(order[:1] or [USUAL_GOAL.closest(group)]), *others[:1], *outside[:1], *scans]


def _without_overshoots(order: list[Measured], proposed: set[Measured]) -> list[Measured]:
    """Of points in order of cost, leave out a build's proposed settings that pay more for as much recall, or more.

    They could win only if the cheaper setting's rounds show it to be slower, and then they come first here.
    """
    kept = []
    lowest_recalls: dict[str, float] = {}  # of each build's points so far
    for result in order:
        recall = result.answers.recall.value
        lowest = lowest_recalls.get(result.build_key, math.inf)
        if recall < lowest or result not in proposed:
            kept.append(result)
        lowest_recalls[result.build_key] = min(lowest, recall)
    return kept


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

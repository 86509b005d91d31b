"""Which points can be compared, which of them wins, and which tie with it. The rule is written only here."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nearbench.base.intervals import Estimate
from nearbench.results.goal import SPEEDS, Goal
from nearbench.results.point import PointId
from nearbench.results.result import Measured, Result

# The recalls at which a report names a winner.
LEVELS = (0.9, 0.95, 0.99, 1.0)
# The one for which it gives its answer.
USUAL_RECALL = 0.95
USUAL_GOAL = Goal("throughput", USUAL_RECALL)
REPORT_GOALS = [Goal(objective, level) for objective in SPEEDS for level in LEVELS]
# No one would choose an index for less than this share, however sure it is.
_LEAST_DIFFERENCE = 0.05
_TINY = 1e-12
_HUGE = 1e18


def ratio(one: Estimate, other: Estimate) -> Estimate:
    """`other` over `one`, with its 95% interval."""
    value = _bounded(other.value) / _bounded(one.value)
    if one.occasion and one.occasion == other.occasion:
        down = up = math.hypot(one.own_half, other.own_half)
    else:
        down = math.hypot(_log_gap(one.value, one.high), _log_gap(other.low, other.value))
        up = math.hypot(_log_gap(one.low, one.value), _log_gap(other.value, other.high))
    return Estimate(value, value / math.exp(down), value * math.exp(up))


def _log_gap(low: float, high: float) -> float:
    return math.log(_bounded(high) / _bounded(low))


def _bounded(value: float) -> float:
    """A rate may be 0, and its cost infinite."""
    return min(max(value, _TINY), _HUGE)


def different(one: Estimate, other: Estimate, floor: float = _LEAST_DIFFERENCE) -> bool:
    """Figures are told apart when the interval of their ratio leaves out 1, and they differ by more than `floor`."""
    found = ratio(one, other)
    return (found.low > 1 and found.value > 1 + floor) or (found.high < 1 and found.value < 1 / (1 + floor))


def comparable[Kind: Result](results: Iterable[Kind]) -> list[list[Kind]]:
    """Points compete only on the same question, the same data and the same machine."""
    groups: dict[tuple[PointId, str, str, str], list[Kind]] = {}
    for result in results:
        key = result.point.question, result.data, result.workload_data, result.machine.id
        groups.setdefault(key, []).append(result)
    return list(groups.values())


def ranked(results: Iterable[Measured], goal: Goal) -> list[Measured]:
    """Those that the goal allows, cheapest first, then fastest. Any whose cost is not known come last."""

    def order(result: Measured) -> tuple[bool, float, float]:
        return not is_rankable(result, goal), goal.cost(result).value, -result.speed.qps.value

    return sorted((result for result in results if goal.allows(result)), key=order)


def is_rankable(result: Measured, goal: Goal) -> bool:
    """A time from a busy machine decides nothing."""
    return not (goal.is_speed and result.speed.busy)


def possible_winners(order: list[Measured]) -> list[Measured]:
    """Of points in order of cost, those that some limits on recall and memory would put first."""
    winners: list[Measured] = []
    for result in order:
        recall = result.answers.recall.value
        size = result.build.sure_bytes
        if not any(other.answers.recall.value >= recall and other.build.sure_bytes <= size for other in winners):
            winners.append(result)
    return winners


def ties_with(winner: Measured, others: Iterable[Measured], goal: Goal) -> list[Measured]:
    """Points of other builds that cannot be told from the winner."""
    cost = goal.cost(winner)
    rivals = [other for other in others if other.build_key != winner.build_key and is_rankable(other, goal)]
    return [rival for rival in rivals if not different(cost, goal.cost(rival))]


@dataclass(frozen=True)
class Verdict:
    winner: Measured
    tied: list[Measured]  # the best point of each build that ties


def verdict(results: Iterable[Measured], goal: Goal) -> Verdict | None:
    """None if the goal allows no point that can be ranked."""
    order = ranked(results, goal)
    if not order or not is_rankable(order[0], goal):
        return None
    best_of_build: dict[str, Measured] = {}
    for result in ties_with(order[0], order, goal):
        best_of_build.setdefault(result.build_key, result)
    return Verdict(order[0], list(best_of_build.values()))

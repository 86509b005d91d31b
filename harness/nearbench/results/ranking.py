"""Which points can be compared, which of them wins, and which tie with it. The rule is written only here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from nearbench.base.intervals import Estimate
from nearbench.results.goal import Goal
from nearbench.results.point import PointId
from nearbench.results.result import Measured, Result

# The recalls at which a report names a winner.
LEVELS = (0.9, 0.95, 0.99, 1.0)
_Result = TypeVar("_Result", bound=Result)


def different(one: Estimate, other: Estimate) -> bool:
    """Figures are told apart only when their intervals do not overlap."""
    return one.low > other.high or other.low > one.high


def comparable(results: Iterable[_Result]) -> list[list[_Result]]:
    """Points compete only on the same question, the same data and the same machine."""
    groups: dict[tuple[PointId, str, str], list[_Result]] = {}
    for result in results:
        groups.setdefault((result.point.question, result.data, result.machine.id), []).append(result)
    return list(groups.values())


def ranked(results: Iterable[Measured], goal: Goal) -> list[Measured]:
    """Those that the goal allows, cheapest first."""
    return sorted((result for result in results if goal.allows(result)), key=lambda result: goal.cost(result).value)


def possible_winners(order: list[Measured]) -> list[Measured]:
    """Of points in order of cost, those that some limits on recall and memory would put first."""
    winners: list[Measured] = []
    for result in order:
        recall = result.answers.recall.value
        size = result.build.index_bytes
        if not any(other.answers.recall.value >= recall and other.build.index_bytes <= size for other in winners):
            winners.append(result)
    return winners


def ties_with(winner: Measured, others: Iterable[Measured], goal: Goal) -> list[Measured]:
    """Points of other builds that cannot be told from the winner."""
    cost = goal.cost(winner)
    return [other for other in others if other.build_key != winner.build_key and not different(cost, goal.cost(other))]


@dataclass(frozen=True)
class Verdict:
    winner: Measured
    tied: list[Measured]  # the best point of each build that ties


def verdict(results: Iterable[Measured], goal: Goal) -> Verdict | None:
    """None if the goal allows no point."""
    order = ranked(results, goal)
    if not order:
        return None
    best_of_build: dict[str, Measured] = {}
    for result in ties_with(order[0], order, goal):
        best_of_build.setdefault(result.build_key, result)
    return Verdict(order[0], list(best_of_build.values()))

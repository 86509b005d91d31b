"""Which point stands for a row of a table or a mark of a chart, under whatever limits the reader sets."""

from nearbench.report.groups import Group
from nearbench.results.goal import Goal
from nearbench.results.ranking import USUAL_GOAL, possible_winners, ranked
from nearbench.results.result import Measured

REPRESENTING = f"each index's fastest setting at recall {USUAL_GOAL.recall:g}, or else its most accurate"


def candidates(group: Group, order: list[Measured]) -> list[Measured]:
    """Of points in order of merit, those that some limits and some choice of indexes would put first."""
    by_series: dict[str, list[Measured]] = {}
    for result in order:
        by_series.setdefault(group.series(result), []).append(result)
    kept = {result for results in by_series.values() for result in possible_winners(results)}
    return [result for result in order if result in kept]


def by_merit(group: Group, goal: Goal = USUAL_GOAL) -> list[Measured]:
    """Those that meet the goal, fastest first, and then the others, most accurate first."""
    by_recall = sorted(group.measured, key=lambda result: -result.answers.recall.value)
    return list(dict.fromkeys(ranked(group.measured, goal) + by_recall))


def first_of_each_family(group: Group, order: list[Measured]) -> dict[str, Measured]:
    firsts: dict[str, Measured] = {}
    for result in order:
        firsts.setdefault(group.family(result), result)
    return firsts


def representatives(group: Group) -> list[Measured]:
    """One point of each family, as REPRESENTING says, the best first."""
    return list(first_of_each_family(group, by_merit(group)).values())

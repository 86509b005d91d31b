"""Why each build won or lost, in words."""

from nearbench.base.text import figure
from nearbench.report.texts import outline
from nearbench.results.goal import Goal
from nearbench.results.ranking import different, ratio
from nearbench.results.result import Measured

_COSTLIER = {"throughput": "as slow", "latency": "as slow for single queries", "memory": "as large"}


def reason(result: Measured, winner: Measured | None, goal: Goal) -> str:
    return f"{_standing(result, winner, goal)}. As {result.point.name}: {outline(result)}."


def _standing(result: Measured, winner: Measured | None, goal: Goal) -> str:
    if result is winner:
        return "★ The winner"
    if misses := goal.misses(result):
        return f"Lost, because {', and '.join(miss.words for miss in misses)}"
    assert winner
    if not different(goal.cost(winner), goal.cost(result)):
        return "Ties with the winner"
    times = ratio(goal.cost(winner), goal.cost(result)).value
    return f"Lost, because it is {figure(times)} times {_COSTLIER[goal.objective]} as the winner"

"""Why each build won or lost, in words."""

from nearbench.base.text import figure, share
from nearbench.report.texts import outline
from nearbench.results.goal import Goal
from nearbench.results.ranking import different, ratio
from nearbench.results.result import Measured

NOT_REACHED = "Not reached within the budget."
TOO_SLOW = "Too slow for the budget."
_COSTLY = {"throughput": "slow", "latency": "slow for single queries", "memory": "large"}


def standing(result: Measured, qualified: list[Measured], goal: Goal) -> str:
    """Of a build that was confirmed. `qualified` has the winner first."""
    if misses := goal.misses(result):
        words = f"Lost, because {', and '.join(miss.words for miss in misses)}"
    elif result is qualified[0]:
        words = "★ The winner"
    elif not different(goal.cost(qualified[0]), goal.cost(result)):
        words = "Ties with the winner"
    else:
        times = ratio(goal.cost(qualified[0]), goal.cost(result)).value
        words = f"Lost, because it is {figure(times)} times as {_COSTLY[goal.objective]} as the winner"
    return f"{words}. As {result.point.name}: {outline(result)}."


def outrun(result: Measured, rival: Measured, goal: Goal) -> str:
    times = ratio(goal.cost(rival), goal.cost(result)).value
    return (
        f"Lost, because at recall {share(result.answers.recall.value)} it was already about {times:.1f} times as "
        f"{_COSTLY[goal.objective]} as {rival.point.name}."
    )


def outrun_on_sample(rows: int, rival: Measured, goal: Goal) -> str:
    worse = "slower" if goal.is_speed else "larger"
    return f"Lost, because on only {rows:,} rows it was already {worse} than {rival.point.name} is on all."


def inaccurate_on_sample(rows: int) -> str:
    return f"Lost, because no setting reached the target, even on only {rows:,} rows."


def over_limits_on_sample(rows: int) -> str:
    return f"Lost, because its size or build time on {rows:,} rows shows that it would break a limit on all."

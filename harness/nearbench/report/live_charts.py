"""What the sections on updates and on load share."""

from collections.abc import Callable
from typing import Any

from nearbench.base.text import share
from nearbench.report.charts import Painter, naming, opened, pareto_front, ranked_styles, recall_axis, toggled
from nearbench.report.groups import Group
from nearbench.report.ranks import best_of_each, families_by_speed
from nearbench.report.texts import speed_text
from nearbench.report.vega import Spec, number_axis
from nearbench.results.goal import Goal
from nearbench.results.result import Measured
from nearbench.workloads.workload import PhaseFigures

TARGET = Goal("throughput", 0.95)
CHOICE = f"each index's fastest setting at recall {TARGET.recall:g}, or else its most accurate"


def representatives(group: Group) -> list[Measured]:
    """One point of each index, as CHOICE says, the best first."""
    chosen = best_of_each(group, TARGET)
    for result in sorted(group.measured, key=lambda result: -result.answers.recall.value):
        chosen.setdefault(group.family(result), result)
    return list(chosen.values())


def _painter(group: Group, rows: list[dict[str, Any]]) -> Painter:
    every = [group.family(result) for result in group.measured]
    return Painter(ranked_styles([list(dict.fromkeys(families_by_speed(group, TARGET.objective) + every))]), rows)


def recall_chart(group: Group, title: str) -> Spec:
    """Every point that has a rate, by the figure that its workload is judged by."""
    group = group.by_family()
    front = set(pareto_front(group, lambda result: TARGET.cost(result).value))
    rows = []
    for result in group.measured:
        if result.speed.rate.value:
            recall = result.answers.recall
            row = naming(group, result) | {"x": opened(recall.value), "is_best": result in front}
            row |= {"Recall": share(recall.value), "Speed": speed_text(result, TARGET.objective)}
            shown = result.workload.shown_rate(result.speed.rate)
            # A log scale has no place for 0.
            rows.append(row | shown.as_columns("y") | {"y_low": shown.low or shown.value})
    painter = _painter(group, rows)
    x = recall_axis(min(result.answers.recall.value for result in group.measured))
    y = number_axis("y", title, log=True)
    best = "datum.is_best"
    layers = [
        painter.bars(x, y, "y", best),
        painter.lines(x, y, best),
        painter.dots(x, y, ["Index", "Recall", "Speed"]),
    ]
    return toggled(layers, data={"values": rows})


def phase_chart(
    group: Group, x: Spec, y: Spec, values: Callable[[PhaseFigures], tuple[float, float]], *behind: Spec
) -> Spec:
    """A line through the phases of each index's representative. `values` gives a phase's x and y."""
    group = group.by_family()
    fields = x["field"], y["field"]
    rows = [
        naming(group, result)
        | {field: float(f"{value:.4g}") for field, value in zip(fields, values(phase), strict=True)}
        for result in representatives(group)
        for phase in result.answers.phases
        if phase.phase != "rebuilt"
    ]
    painter = _painter(group, rows)
    return toggled([painter.lines(x, y), painter.dots(x, y, ["Index", *fields]), *behind], 280, data={"values": rows})

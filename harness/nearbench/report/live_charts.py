"""What the sections on updates and on load share."""

from collections.abc import Callable
from dataclasses import replace

from nearbench.base.text import share
from nearbench.report.blocks import Table, Tag
from nearbench.report.choices import by_merit, candidates
from nearbench.report.groups import Group
from nearbench.report.painting import ON_THE_FRONT, Painter, front, naming, opened, recall_axis
from nearbench.report.styles import Styles
from nearbench.report.texts import speed_text
from nearbench.report.vega import Spec, number_axis
from nearbench.results.result import Measured
from nearbench.workloads.workload import PhaseFigures


def table_of_representatives(group: Group, table: Callable[[Group, list[Measured]], Table]) -> Table:
    results = candidates(group, by_merit(group))
    return replace(table(group, results), tags=[Tag(group.number(result), group.family(result)) for result in results])


def recall_chart(group: Group, styles: Styles, title: str, higher_is_better: bool) -> Spec:
    """Every point that has a rate, by the figure that its workload is judged by."""
    rows = []
    for result in group.measured:
        if result.speed.rate.value:
            recall = result.answers.recall
            row = naming(group, result) | {"x": opened(recall.value)}
            row |= {"Recall": share(recall.value), "Speed": speed_text(result, "throughput")}
            shown = result.workload.shown_rate(result.speed.rate)
            # A log scale has no place for 0.
            rows.append(row | shown.as_columns("y") | {"y_low": shown.low or shown.value})
    painter = Painter(styles, rows, "family")
    x = recall_axis()
    y = number_axis("y", title, log=True)
    layers = [
        painter.bars(x, y, "y", ON_THE_FRONT),
        painter.lines(x, y, ON_THE_FRONT),
        painter.dots(x, y, ["Index", "Recall", "Speed"]),
    ]
    return painter.chart(layers, front("y", higher_is_better), data={"values": rows})


def phase_chart(
    group: Group, styles: Styles, x: Spec, y: Spec, values: Callable[[PhaseFigures], tuple[float, float]], *behind: Spec
) -> Spec:
    """A line through the phases of each family's representative. `values` gives a phase's x and y."""
    fields = [x["field"], y["field"]]
    rows = []
    for result in candidates(group, by_merit(group)):
        row = naming(group, result)
        pairs = [values(phase) for phase in result.answers.phases if phase.phase != "rebuilt"]
        for place, field in enumerate(fields):
            row[field] = [float(f"{pair[place]:.4g}") for pair in pairs]
        rows.append(row | {"slot": row["family"]})
    painter = Painter(styles, rows, "family")
    layers = [painter.lines(x, y), painter.dots(x, y, ["Index", *fields]), *behind]
    return painter.chart(layers, [{"flatten": fields}], 280, data={"values": rows})

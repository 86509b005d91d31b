"""The section of a report that sets its filters side by side."""

from nearbench.base.text import figure, percent, printable
from nearbench.report.blocks import (
    NO_FIGURE,
    Block,
    Cell,
    ChartRow,
    Charts,
    Heading,
    Number,
    PointName,
    Table,
    Tag,
    Text,
)
from nearbench.report.choices import candidates, first_of_each_family
from nearbench.report.filters import Case, Sweep, by_shortness, findings, qps_with_preparing
from nearbench.report.painting import Painter, naming
from nearbench.report.styles import Styles
from nearbench.report.vega import Spec, number_axis
from nearbench.results.ranking import USUAL_GOAL, ranked
from nearbench.results.result import Measured
from nearbench.workloads.filter import FILTER_MS, N_FILTERS, SHARE_SHORT

_TIPS = ["Index", "Filter", "Queries/s", "Short answers"]
_FIGURES = ["Queries/s", "Distinct filters", "Preparing one, ms", "Queries/s with preparing"]


def _figures(result: Measured) -> list[Cell]:
    own = result.answers.own
    return [
        Number(figure(result.speed.qps.value)),
        Number(f"{own[N_FILTERS]:,}"),
        Number(figure(own[FILTER_MS])),
        Number(figure(qps_with_preparing(result))),
    ]


def _table(sweep: Sweep) -> Table:
    table = Table(["Filter", "Fastest", "Rows kept", *_FIGURES, "Best outside library"], [], as_cards=True)
    for slot, case in enumerate(case for cases in sweep.by_kind.values() for case in cases):
        group = case.group
        kept = Number(percent(case.share_kept))
        order = ranked(group.measured, USUAL_GOAL)
        others = [result for result in order if result.point.index not in group.in_house]
        outside = f"{group.name(others[0])} ({figure(others[0].speed.qps.value)} queries/s)" if others else "none"
        for result in candidates(group, order):
            table.rows.append([case.name, PointName(group.name(result)), kept, *_figures(result), outside])
            table.tags.append(Tag(group.number(result), str(slot)))
        table.rows.append([case.name, "none", kept, *(NO_FIGURE for _ in _FIGURES), outside])
        table.tags.append(Tag(None, str(slot)))
    return table


def _chart_rows(case: Case, order: list[Measured]) -> list[ChartRow]:
    """A slot for each family."""
    rows = []
    for result in candidates(case.group, order):
        short = result.answers.own[SHARE_SHORT]
        figures = {
            "slot": f"{case.group.title} {case.group.family(result)}",
            "kept": 100 * case.share_kept,
            "qps": result.speed.qps.value,
            "short": 100 * short,
            "Filter": printable(case.name),
            "Queries/s": figure(result.speed.qps.value),
            "Short answers": percent(short),
        }
        rows.append(naming(case.group, result) | figures)
    return rows


def _short_rows(cases: list[Case]) -> list[ChartRow]:
    """Of the families that fall short under some filter, even at their best."""
    falling_short = {
        printable(family)
        for case in cases
        for family, result in first_of_each_family(case.group, by_shortness(case.group)).items()
        if result.answers.own[SHARE_SHORT]
    }
    rows = [row for case in cases for row in _chart_rows(case, by_shortness(case.group))]
    return [row for row in rows if row["family"] in falling_short]


def _against_share(styles: Styles, rows: list[ChartRow], y: Spec) -> Spec:
    painter = Painter(styles, rows, "family")
    x = number_axis("kept", "Rows kept, %", log=True)
    return painter.chart([painter.lines(x, y), painter.dots(x, y, _TIPS)], data={"values": rows})


def sweep_blocks(sweep: Sweep, styles: Styles) -> list[Block]:
    specs = {}
    throughput = number_axis("qps", "Queries a second, in one batch", log=True)
    short = number_axis("short", "Short answers, %") | {"scale": {"domain": [0, 100]}}
    for kind, cases in sweep.by_kind.items():
        if rows := [row for case in cases for row in _chart_rows(case, ranked(case.group.measured, USUAL_GOAL))]:
            caption = f"Throughput at recall {USUAL_GOAL.recall:g} against the share kept, under {kind}"
            specs[caption] = _against_share(styles, rows, throughput)
        if rows := _short_rows(cases):
            specs[f"Short answers at each index's best setting, under {kind}"] = _against_share(styles, rows, short)
    explanation = (
        "An index has no mark where it does not reach that recall. A short answer has fewer rows than there are to "
        "find. Indexes marked (overfetch) have no filter of their own: they are asked for more rows, and those that "
        "fail are discarded."
    )
    return [
        Heading(sweep.title),
        *map(Text, findings(sweep)),
        _table(sweep),
        Charts(specs),
        Text(explanation),
    ]

"""The section of a report that sets its filters side by side."""

from typing import Any

from nearbench.base.text import figure, percent, printable
from nearbench.report.charts import Painter, ranked_styles, toggled
from nearbench.report.document import NO_FIGURE, Block, Cell, Charts, Heading, Number, Table, Text
from nearbench.report.filters import TARGET, Case, Sweep, findings, least_short, qps_with_preparing
from nearbench.report.ranks import best_of_each, families_by_speed
from nearbench.report.vega import Spec, number_axis
from nearbench.results.ranking import ranked
from nearbench.results.result import Measured
from nearbench.workloads.filter import FILTER_MS, N_FILTERS, SHARE_SHORT

_TIPS = ["Index", "Filter", "Queries/s", "Short answers"]


def _table(sweep: Sweep) -> Table:
    header = ["Filter", "Rows kept", "Winner", "Queries/s", "Distinct filters", "Preparing one, ms"]
    header += ["Queries/s with preparing", "Best outside library", "Its queries/s"]
    rows = []
    for case in (case for cases in sweep.by_kind.values() for case in cases):
        group = case.group
        row: list[Cell] = [case.name, Number(percent(case.share_kept))]
        if winner := case.winner:
            own = winner.answers.own
            row += [group.name(winner), Number(figure(winner.speed.qps.value)), Number(f"{own[N_FILTERS]:,}")]
            row += [Number(figure(own[FILTER_MS])), Number(figure(qps_with_preparing(winner)))]
        else:
            row += ["none", *(NO_FIGURE for _ in range(4))]
        others = ranked([result for result in group.measured if result.point.index not in group.in_house], TARGET)
        row += [group.name(others[0]), Number(figure(others[0].speed.qps.value))] if others else ["none", NO_FIGURE]
        rows.append(row)
    return Table(header, rows)


def _chart_row(case: Case, result: Measured) -> dict[str, Any]:
    short = result.answers.own[SHARE_SHORT]
    return {
        "series": printable(case.group.family(result)),
        "pca": result.point.wrappers.pca,
        "kept": 100 * case.share_kept,
        "qps": result.speed.qps.value,
        "short": 100 * short,
        "Index": printable(case.group.name(result)),
        "Filter": printable(case.name),
        "Queries/s": figure(result.speed.qps.value),
        "Short answers": percent(short),
    }


def _against_share(sweep: Sweep, rows: list[dict[str, Any]], y: Spec, height: int) -> Spec:
    styles = ranked_styles([families_by_speed(group, TARGET.objective) for group in sweep.groups])
    painter = Painter(styles, rows)
    x = number_axis("kept", "Rows kept, %", log=True)
    return toggled([painter.lines(x, y), painter.dots(x, y, _TIPS)], height, data={"values": rows})


def sweep_blocks(sweep: Sweep) -> list[Block]:
    specs = {}
    throughput = number_axis("qps", "Queries a second, in one batch", log=True)
    short = number_axis("short", "Short answers, %") | {"scale": {"domain": [0, 100]}}
    for kind, cases in sweep.by_kind.items():
        if rows := [_chart_row(case, best) for case in cases for best in best_of_each(case.group, TARGET).values()]:
            caption = f"Throughput at recall {TARGET.recall:g} against the share kept, under {kind}"
            specs[caption] = _against_share(sweep, rows, throughput, 360)
        rows = [_chart_row(case, best) for case in cases for best in least_short(case.group).values()]
        falling_short = {row["series"] for row in rows if row["short"]}
        if rows := [row for row in rows if row["series"] in falling_short]:
            specs[f"Short answers at each index's best setting, under {kind}"] = _against_share(sweep, rows, short, 220)
    explanation = (
        "An index has no mark where it does not reach that recall. A short answer has fewer rows than there are to "
        "find. Indexes marked (overfetch) have no filter of their own: they are asked for more rows, and those that "
        "fail are discarded."
    )
    return [
        Heading(sweep.title),
        Text(" ".join(findings(sweep)), strong=True),
        _table(sweep),
        Charts(specs),
        Text(explanation),
    ]

"""Every point of a report: their table, and the legend and limits that choose among them."""

from nearbench.base.intervals import Estimate
from nearbench.base.text import figure, percent, printable, share, size
from nearbench.report.blocks import NO_FIGURE, Cell, Controls, Key, Number, PagePoint, PointName, Table, Tag
from nearbench.report.groups import QUALITY_NAMES, Group, Quality, quality_of
from nearbench.report.painting import MOST_SERIES
from nearbench.report.shrinking import NDCG_FIGURES, disk_cell, ndcg_cells
from nearbench.report.styles import Styles
from nearbench.report.texts import outline, quality_text, remarks
from nearbench.results.goal import RECALL_ROUNDING
from nearbench.results.result import Measured, Result
from nearbench.workloads.filter import FILTER_MS, SHARE_SHORT

_FILTER_FIGURES = ["Short answers", "Preparing a filter, ms"]
_SAVING_FIGURES = ["Save s", "Load s", "File"]


def _with_spread(estimate: Estimate) -> Number:
    spread = (estimate.high - estimate.low) / (2 * estimate.value)
    return Number(f"{figure(estimate.value)} ±{spread:.0%}", estimate.value)


def _main_cells(result: Measured, qualities: list[Quality]) -> list[Cell]:
    recall = result.answers.recall.value
    times = result.speed.latency_p50_ms.value, result.speed.latency_p99_ms.value, result.build.build_s
    return [
        Number(share(recall), recall),
        *(Number(quality_text(result, quality), quality_of(result, quality)) for quality in qualities),
        _with_spread(result.speed.qps),
        *(Number(figure(time), time) for time in times),
        *(Number(size(count), count) for count in (result.build.index_bytes, result.build.peak_bytes)),
        Number(f"{result.answers.n_queries:,}", result.answers.n_queries),
    ]


def _filter_cells(result: Measured) -> list[Cell]:
    if not result.is_filtered:
        return [NO_FIGURE for _ in _FILTER_FIGURES]
    own = result.answers.own
    return [Number(percent(own[SHARE_SHORT]), own[SHARE_SHORT]), Number(figure(own[FILTER_MS]), own[FILTER_MS])]


def _saving_cells(result: Measured) -> list[Cell]:
    saving = result.saving
    if not saving:
        return [NO_FIGURE for _ in _SAVING_FIGURES]
    times = [Number(figure(seconds), seconds) for seconds in (saving.save_s, saving.load_s)]
    return [*times, Number(size(saving.file_bytes), saving.file_bytes)]


def every_point(groups: list[Group]) -> Table:
    """Columns that would be empty are left out."""
    qualities = [quality for quality in QUALITY_NAMES if any(group.quality == quality for group in groups)]
    figure_names = ["Recall", *(QUALITY_NAMES[quality] for quality in qualities), "Queries/s", "p50 ms", "p99 ms"]
    figure_names += ["Build s", "Memory", "Peak", "Queries", *_FILTER_FIGURES, *NDCG_FIGURES, "Disk", *_SAVING_FIGURES]

    def cells(group: Group, result: Result) -> list[Cell]:
        figures: list[Cell] = [NO_FIGURE for _ in figure_names]
        if isinstance(result, Measured):
            figures = _main_cells(result, qualities) + _filter_cells(result) + ndcg_cells(result)
            figures += [disk_cell(result), *_saving_cells(result)]
        return [PointName(group.name(result)), group.short_title if len(groups) > 1 else "", *figures, remarks(result)]

    header = ["Index", "Measured on", *figure_names, "Notes"]
    rows = [cells(group, result) for group in groups for result in group.results]
    filled = [place for place in range(len(header)) if any(row[place] not in ("", NO_FIGURE) for row in rows)]
    return Table(
        [header[place] for place in filled],
        [[row[place] for place in filled] for row in rows],
        sortable=True,
        tags=[Tag(group.number(result)) for group in groups for result in group.results],
    )


def _page_point(group: Group, result: Result) -> PagePoint:
    family = printable(group.family(result))
    series = printable(group.series(result))
    title = printable(f"{group.name(result)}, on {group.title}")
    if not isinstance(result, Measured):
        return PagePoint(family, series, title, printable(remarks(result)))
    recall = result.answers.recall.value
    memory = result.build.sure_bytes
    return PagePoint(
        family,
        series,
        title,
        f"On {result.answers.n_queries:,} of {result.answers.n_queries_total:,} queries: {outline(result)}.",
        # A limit that is copied from a table must admit its own row.
        recall=max(recall, float(share(recall))) + RECALL_ROUNDING,
        bytes=min(memory, round(float(f"{memory:.3g}"))),
        worst=result.answers.worst,
    )


def controls(groups: list[Group], styles: Styles) -> Controls:
    points = {group.number(result): _page_point(group, result) for group in groups for result in group.results}
    families = {point.family for point in points.values()}
    series = {point.series: point.family for point in points.values()}
    return Controls(
        points=[points[number] for number in sorted(points)],
        families=[
            Key(name, name, style.stroke, style.fill, style.shape) for name, style in styles.items() if name in families
        ],
        series=[
            Key(name, series[name], style.stroke, style.fill, style.shape)
            for name, style in styles.items()
            if name in series
        ],
        most_series=MOST_SERIES,
    )

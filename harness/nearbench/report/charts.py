"""The charts that compare the points of a group."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from nearbench.base.text import figure, printable, share, size
from nearbench.index.settings import PCA, without_requirements
from nearbench.report.document import Charts
from nearbench.report.groups import QUALITY_NAMES, Group
from nearbench.report.ranks import families_by_speed, rank_chart
from nearbench.report.vega import PALETTE, Spec, chart, number_axis
from nearbench.results.goal import SPEEDS
from nearbench.results.result import LATENCY_QUANTILES, Measured

_SHAPES = (
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "triangle-down",
    "cross",
    "triangle-right",
    "triangle-left",
)
_FADE = {"opacity": {"condition": {"param": "shown", "value": 1}, "value": 0.04}}
# A dot that had only faded would still catch the pointer.
_SHRINK = {"size": {"condition": {"param": "shown", "value": 60}, "value": 0}}
_RECALL_TICKS = (0, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 1)
_TIPS = ["Index", "Recall", "Queries/s", "Median latency", "Memory", "Build", "Queries"]
# By the field of a chart's data, what is better when lower.
_COSTS: dict[str, Callable[[Measured], float]] = {
    "qps": lambda result: 1 / result.speed.qps.value,
    "latency_p50_ms": lambda result: result.speed.latency_p50_ms.value,
    "index_bytes": lambda result: result.build.index_bytes,
    "build_s": lambda result: result.build.build_s,
}
_FIRST_CHART = "Recall against throughput"
_FEWEST_PCA_SIZES = 4
# With more series than this, each index is drawn as one, and only the fastest few in colour.
_MOST_SERIES = 12
_COLOURED = 8
_GREY = "#C4C9CF"


@dataclass(frozen=True)
class Style:
    stroke: str
    fill: str
    shape: str


def opened(recall: float) -> float:
    """The number of nines, so that 0.9, 0.99 and 0.999 lie evenly apart. Exactly 1 gets a place of its own."""
    return 4.0 if recall >= 1 else min(3.7, -math.log10(1 - recall))


def recall_axis(least: float) -> Spec:
    start = max(tick for tick in _RECALL_TICKS[:4] if tick <= least)
    ticks = [opened(tick) for tick in _RECALL_TICKS if tick >= start]
    labels = "datum.value > 3.9 ? '1' : format(1 - pow(10, -datum.value), '.3~f')"
    return {
        "field": "x",
        "type": "quantitative",
        "title": "Recall",
        "scale": {"domain": [ticks[0], 4.12], "nice": False, "clamp": True},
        "axis": {"values": ticks, "labelExpr": labels, "labelOverlap": True},
    }


def series_styles(groups: list[Group]) -> dict[str, Style]:
    """A colour for each index, a shape for each of its kinds, and no fill behind PCA."""
    points = {group.series(result): result.point for group in groups for result in group.measured}
    indexes = sorted({point.index for point in points.values()})
    kinds: dict[str, list[str]] = {index: [] for index in indexes}
    styles = {}
    for series, point in sorted(points.items(), key=lambda item: item[0]):
        kind = series.replace(" + PCA", "").replace(" (overfetch)", "")
        if kind not in kinds[point.index]:
            kinds[point.index].append(kind)
        lap, place = divmod(indexes.index(point.index), len(PALETTE))
        shape = _SHAPES[(lap + kinds[point.index].index(kind)) % len(_SHAPES)]
        styles[printable(series)] = Style(PALETTE[place], "#FFFFFF" if point.wrappers.pca else PALETTE[place], shape)
    return styles


def _leaders_styles(group: Group) -> dict[str, Style]:
    return ranked_styles([families_by_speed(group, objective) for objective in SPEEDS])


def ranked_styles(orders: list[list[str]]) -> dict[str, Style]:
    """Fastest first, which is the order of the legend. The leaders of every order get colours."""
    families = dict.fromkeys(family for place in zip_longest(*orders) for family in place if family)
    styles = {}
    for place, family in enumerate(families):
        colour = PALETTE[place] if place < _COLOURED else _GREY
        styles[printable(family)] = Style(colour, colour, _SHAPES[place % len(_SHAPES)])
    return styles


def pareto_front(group: Group, cost: Callable[[Measured], float]) -> list[Measured]:
    """For each series, the points that no other beats in both recall and cost."""
    front = []
    least: dict[str, float] = {}
    for result in sorted(group.measured, key=lambda each: (group.series(each), -each.answers.recall.value, cost(each))):
        if cost(result) < least.get(group.series(result), math.inf):
            least[group.series(result)] = cost(result)
            front.append(result)
    return front


def naming(group: Group, result: Measured) -> dict[str, Any]:
    return {
        "series": printable(group.series(result)),
        "Index": printable(group.name(result)),
        "pca": result.point.wrappers.pca,
    }


def _chart_data(group: Group) -> list[dict[str, Any]]:
    """A row for each point. Fields that start with a capital are for tooltips."""
    fronts = {field: set(pareto_front(group, cost)) for field, cost in _COSTS.items()}
    rows = []
    for result in group.measured:
        answers = result.answers
        recall = answers.recall
        speed = result.speed
        build = result.build
        row = naming(group, result) | {
            "recall": recall.value,
            "rmse": answers.rmse,
            "nDCG": round(answers.relevance.ndcg.value, 4) if answers.relevance else None,
            "build_s": build.build_s,
            "index_bytes": max(build.index_bytes, 1000) / 1e6,
            "only_pca": {name for name, value in without_requirements(result.point.settings).items() if value} == {PCA},
            "Recall": f"{share(recall.value)} ({share(recall.low)} to {share(recall.high)})",
            "Queries/s": figure(speed.qps.value),
            "Median latency": f"{figure(speed.latency_p50_ms.value)} ms",
            "Memory": size(build.index_bytes),
            "Build": f"{figure(build.build_s)} s",
            "Queries": f"{answers.n_queries:,}",
        }
        row |= recall.mapped(opened).as_columns("x") | answers.accuracy.as_columns("accuracy")
        row |= speed.qps.as_columns("qps") | speed.latency_p50_ms.as_columns("latency_p50_ms")
        row |= {f"front_{field}": result in front for field, front in fronts.items()}
        rows.append(
            {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in row.items()}
        )
    return rows


def toggled(layers: list[Spec], height: int = 360, **more: Any) -> Spec:
    """A chart whose legend chooses the series to show. Only the first layer's legend takes clicks."""
    shown = {
        "name": "shown",
        "select": {"type": "point", "fields": ["series"], "toggle": "true"},
        "bind": "legend",
    }
    return chart([layers[0] | {"params": [shown]}, *layers[1:]], height, **more)


def _tip(field: str) -> Spec:
    return {"field": field, "format": ".4~r"} if field in QUALITY_NAMES else {"field": field}


class Painter:
    def __init__(self, styles: dict[str, Style], rows: list[dict[str, Any]]) -> None:
        drawn = {row["series"] for row in rows}
        names = [name for name in styles if name in drawn]
        self._channels = {
            channel: {
                "field": "series",
                "type": "nominal",
                "scale": {"domain": names, "range": [getattr(styles[name], channel) for name in names]},
            }
            for channel in ("stroke", "fill", "shape")
        }

    def dots(self, x: Spec, y: Spec, tips: list[str], only: str = "true") -> Spec:
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "point", "size": 60, "strokeWidth": 1.5},
            "encoding": {"x": x, "y": y, "tooltip": list(map(_tip, tips))} | self._channels | _FADE | _SHRINK,
        }

    def lines(self, x: Spec, y: Spec, only: str = "true") -> Spec:
        dashes = {"condition": {"test": "datum.pca > 0", "value": [5, 3]}, "value": [1, 0]}
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "line", "strokeWidth": 1.6},
            "encoding": {"x": x, "y": y, "stroke": self._channels["stroke"], "strokeDash": dashes} | _FADE,
        }

    def bars(self, x: Spec, y: Spec, along: str, only: str = "true") -> Spec:
        ends = {"x": x, "y": y}
        field = ends[along]["field"]
        ends |= {along: ends[along] | {"field": f"{field}_low"}, f"{along}2": {"field": f"{field}_high"}}
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "rule", "strokeWidth": 0.6},
            "encoding": ends | {"stroke": self._channels["stroke"]} | _FADE,
        }


def _latency_chart(group: Group, styles: dict[str, Style]) -> Spec:
    """One setting of each series: its quickest at recall 0.9, or else its most accurate."""

    def merit(result: Measured) -> tuple[float, float]:
        return min(result.answers.recall.value, 0.9), -result.speed.latency_p50_ms.value

    chosen = {group.series(result): result for result in sorted(group.measured, key=merit)}
    rows = [
        naming(group, result) | {"Percentile": 100 * quantile, "ms": float(f"{latency:.3g}")}
        for result in chosen.values()
        for quantile, latency in zip(LATENCY_QUANTILES, result.speed.latency_curve_ms, strict=True)
    ]
    painter = Painter(styles, rows)
    x = number_axis("Percentile", "Percentile of queries") | {"scale": {"domain": [0, 100]}}
    y = number_axis("ms", "Latency, ms", log=True)
    return toggled([painter.lines(x, y), painter.dots(x, y, ["Index", "Percentile", "ms"])], data={"values": rows})


def _pca_charts(rows: list[dict[str, Any]], styles: dict[str, Style], axes: dict[str, Spec]) -> Charts:
    painter = Painter(styles, rows)
    x = number_axis("pca", "PCA dimensions", log=True)
    specs = {}
    for name, y in axes.items():
        specs[f"{name} against PCA dimension"] = toggled([painter.lines(x, y), painter.dots(x, y, _TIPS)], 260)
    return Charts(specs, rows)


def comparison_charts(group: Group, styles: dict[str, Style], in_brief: bool = False) -> list[Charts]:
    """`in_brief` gives only recall against throughput."""
    specs = {}
    is_crowded = len({group.series(result) for result in group.measured}) > _MOST_SERIES
    if is_crowded:
        group = group.by_family()
        styles = _leaders_styles(group)
        specs = {f"Each index at its best, by {objective}": rank_chart(group, objective) for objective in SPEEDS}
    rows = _chart_data(group)
    if is_crowded:
        for row in rows:
            row["is_coloured"] = styles[row["series"]].stroke != _GREY
        rows.sort(key=lambda row: row["is_coloured"])  # so that the grey ones lie behind
    painter = Painter(styles, rows)
    recall = recall_axis(min(result.answers.recall.value for result in group.measured))
    throughput = number_axis("qps", "Queries a second, in one batch", log=True)
    latency = number_axis("latency_p50_ms", "Median latency, ms", log=True)
    memory = number_axis("index_bytes", "Index size, MB", log=True)
    build_time = number_axis("build_s", "Build time, s", log=True)
    for name, y in (("throughput", throughput), ("latency", latency), ("memory", memory), ("build time", build_time)):
        front = f"datum.front_{y['field']}"
        with_dots = front if is_crowded else "true"
        with_bars = f"{front} && datum.is_coloured" if is_crowded else "true"
        bars = [painter.bars(recall, y, along, with_bars) for along in "xy"] if y in (throughput, latency) else []
        layers = [*bars, painter.lines(recall, y, front), painter.dots(recall, y, _TIPS, with_dots)]
        specs[f"Recall against {name}"] = toggled(layers)
    if in_brief:
        return [Charts({_FIRST_CHART: specs[_FIRST_CHART]}, rows)]
    against_pca = {"Recall": number_axis("recall", "Recall"), "Throughput": throughput, "Memory": memory}
    if quality := group.quality:
        name = QUALITY_NAMES[quality]
        y = against_pca[name] = number_axis(quality, name)
        bars = [painter.bars(recall, y, "y")] if quality == "accuracy" and not is_crowded else []
        specs[f"{name} against recall"] = toggled([*bars, painter.dots(recall, y, [*_TIPS, quality])])
    if group.is_judged:
        specs["nDCG against recall"] = toggled([painter.dots(recall, number_axis("nDCG", "nDCG"), [*_TIPS, "nDCG"])])
    specs["Latency distribution, at each index's quickest setting with recall 0.9, or else its best"] = _latency_chart(
        group, styles
    )
    blocks = [Charts(specs, rows)]
    reduced = [row for row in rows if row["only_pca"] and row["pca"]]
    if max(Counter(row["series"] for row in reduced).values(), default=0) >= _FEWEST_PCA_SIZES:
        blocks.append(_pca_charts(reduced, styles, against_pca))
    return blocks

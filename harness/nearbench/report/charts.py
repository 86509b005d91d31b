"""The charts that compare the points of a group."""

import math
from collections import Counter

from nearbench.base.text import figure, share
from nearbench.index.settings import PCA, without_requirements
from nearbench.report.blocks import ChartRow, Charts
from nearbench.report.choices import candidates
from nearbench.report.groups import QUALITY_NAMES, Group, quality_of
from nearbench.report.painting import IS_SPARSE, MOST_SERIES, ON_THE_FRONT, Painter, front, naming, opened, recall_axis
from nearbench.report.ranks import rank_chart
from nearbench.report.styles import Styles
from nearbench.report.texts import memory_text, quality_text
from nearbench.report.vega import Spec, number_axis
from nearbench.results.goal import SPEEDS, Goal
from nearbench.results.ranking import ranked
from nearbench.results.result import LATENCY_QUANTILES, Measured

_TIPS = ["Index", "Recall", "Queries/s", "Median latency", "Memory", "Build"]
_FEWEST_PCA_SIZES = 4
_FOR_DISTRIBUTIONS = Goal("latency", 0.9)
_THROUGHPUT = number_axis("qps", "Queries a second, in one batch", log=True)
_LATENCY = number_axis("latency_p50_ms", "Median latency, ms", log=True)
_MEMORY = number_axis("index_mb", "Index size, MB", log=True)
_BUILD_TIME = number_axis("build_s", "Build time, s", log=True)


def _chart_row(group: Group, result: Measured) -> ChartRow:
    answers = result.answers
    recall = answers.recall
    speed = result.speed
    build = result.build
    row = naming(group, result) | {
        "recall": recall.value,
        "build_s": build.build_s,
        "index_mb": max(build.index_bytes, 1000) / 1e6,
        "Recall": f"{share(recall.value)} ({share(recall.low)} to {share(recall.high)})",
        "Queries/s": figure(speed.qps.value),
        "Median latency": f"{figure(speed.latency_p50_ms.value)} ms",
        "Memory": memory_text(result),
        "Build": f"{figure(build.build_s)} s",
    }
    row |= recall.mapped(opened).as_columns("x")
    row |= speed.qps.as_columns("qps") | speed.latency_p50_ms.as_columns("latency_p50_ms")
    for quality, name in QUALITY_NAMES.items():
        if not math.isnan(quality_of(result, quality)):
            row |= {quality: quality_of(result, quality), name: quality_text(result, quality)}
    if not math.isnan(answers.accuracy.value):
        row |= answers.accuracy.as_columns("accuracy")
    if answers.relevance:
        row["nDCG"] = round(answers.relevance.ndcg.value, 4)
    return row


def _against_recall(painter: Painter, y: Spec) -> Spec:
    """A crowded chart has only each family's best trade-offs, and no bars."""
    x = recall_axis()
    bars = [painter.bars(x, y, along, IS_SPARSE) for along in "xy"] if y in (_THROUGHPUT, _LATENCY) else []
    layers = [*bars, painter.lines(x, y, ON_THE_FRONT), painter.dots(x, y, _TIPS, f"{IS_SPARSE} || {ON_THE_FRONT}")]
    return painter.chart(layers, front(y["field"], higher_is_better=y is _THROUGHPUT))


def _latency_charts(group: Group, styles: Styles, key: str) -> dict[str, Spec]:
    rows = []
    for result in candidates(group, ranked(group.measured, _FOR_DISTRIBUTIONS)):
        row = naming(group, result)
        curve = [float(f"{latency:.3g}") for latency in result.speed.latency_curve_ms]
        rows.append(row | {"slot": row[key], "Percentile": [round(100 * q) for q in LATENCY_QUANTILES], "ms": curve})
    if not rows:
        return {}
    painter = Painter(styles, rows, key)
    x = number_axis("Percentile", "Percentile of queries") | {"scale": {"domain": [0, 100]}}
    y = number_axis("ms", "Latency, ms", log=True)
    layers = [painter.lines(x, y), painter.dots(x, y, ["Index", "Percentile", "ms"])]
    caption = f"Latency distribution of the quickest settings that reach recall {_FOR_DISTRIBUTIONS.recall:g}"
    return {caption: painter.chart(layers, [{"flatten": ["Percentile", "ms"]}], data={"values": rows})}


def _has_only_pca(result: Measured) -> bool:
    return {name for name, value in without_requirements(result.point.settings).items() if value} == {PCA}


def _pca_charts(group: Group, styles: Styles) -> list[Charts]:
    rows = [_chart_row(group, result) for result in group.measured if _has_only_pca(result)]
    if max(Counter(row["family"] for row in rows).values(), default=0) < _FEWEST_PCA_SIZES:
        return []
    axes = {"Recall": number_axis("recall", "Recall"), "Throughput": _THROUGHPUT, "Memory": _MEMORY}
    if quality := group.quality:
        axes[QUALITY_NAMES[quality]] = number_axis(quality, QUALITY_NAMES[quality])
    painter = Painter(styles, rows, "family")
    x = number_axis("pca", "PCA dimensions", log=True)
    specs = {
        f"{name} against PCA dimension": painter.chart([painter.lines(x, y), painter.dots(x, y, _TIPS)], height=260)
        for name, y in axes.items()
    }
    return [Charts(specs, rows)]


def comparison_charts(group: Group, styles: Styles, in_brief: bool = False) -> list[Charts]:
    """`in_brief` leaves out all but the speeds."""
    rows = [_chart_row(group, result) for result in reversed(group.measured)]
    order = list(styles)
    rows.sort(key=lambda row: -order.index(row["series"]))  # so that the leaders lie on top
    painter = Painter(styles, rows)
    specs = {
        "Recall against throughput": _against_recall(painter, _THROUGHPUT),
        "Recall against latency": _against_recall(painter, _LATENCY),
    }
    if in_brief:
        return [Charts(specs, rows)]
    is_crowded = len({row["series"] for row in rows}) > MOST_SERIES
    if is_crowded:
        specs |= {f"Each index at its best, by {objective}": rank_chart(group, objective) for objective in SPEEDS}
    specs["Recall against memory"] = _against_recall(painter, _MEMORY)
    specs["Recall against build time"] = _against_recall(painter, _BUILD_TIME)
    if quality := group.quality:
        name = QUALITY_NAMES[quality]
        y = number_axis(quality, name)
        bars = [painter.bars(recall_axis(), y, "y", IS_SPARSE)] if quality == "accuracy" else []
        specs[f"{name} against recall"] = painter.chart([*bars, painter.dots(recall_axis(), y, [*_TIPS, name])])
    if group.is_judged:
        dots = painter.dots(recall_axis(), number_axis("nDCG", "nDCG"), [*_TIPS, "nDCG"])
        specs["nDCG against recall"] = painter.chart([dots])
    specs |= _latency_charts(group, styles, "family" if is_crowded else "series")
    return [Charts(specs, rows), *_pca_charts(group, styles)]

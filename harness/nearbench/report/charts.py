"""The comparison's charts, as Vega-Lite. Users' text goes only in data and scale domains, never in expressions."""

import math
from collections import Counter
from itertools import groupby
from typing import Any, TypeAlias

import pandas as pd

from nearbench.base.text import figure, printable, share, size
from nearbench.index.registry import installed
from nearbench.report.document import Charts
from nearbench.results.ranking import Group, Row
from nearbench.results.scores import LATENCY_QUANTILES

Spec: TypeAlias = dict[str, Any]
# From Okabe and Ito's and Paul Tol's schemes for colour-blind readers.
PALETTE = (
    "#E69F00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#000000",
    "#882255",
    "#56B4E9",
    "#D55E00",
    "#999933",
    "#332288",
)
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
_RECALL_TICKS = (0, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 1)


def chart(layers: list[Spec], height: int = 360, **more: Any) -> Spec:
    config = {
        "axis": {
            "labelFontSize": 11,
            "titleFontSize": 12,
            "titleFontWeight": "normal",
            "gridColor": "#e9edf1",
        },
        "legend": {
            "orient": "bottom",
            "columns": 2,
            "labelFontSize": 11,
            "labelLimit": 250,
            "title": None,
            "symbolLimit": 0,
        },
        "view": {"stroke": None},
    }
    return {
        "layer": layers,
        "height": height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "config": config,
    } | more


def number_axis(field: str, title: str, log: bool = False) -> Spec:
    scale = {"type": "log", "nice": False, "padding": 14} if log else {"zero": False, "padding": 14}
    axis = {"format": ",~r", "tickCount": 5, "labelOverlap": True, "labelSeparation": 6}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": axis}


def _opened(recall: float) -> float:
    """The number of nines, so that 0.9, 0.99 and 0.999 lie evenly apart. Exactly 1 gets a place of its own."""
    return 4.0 if recall >= 1 else min(3.7, -math.log10(1 - recall))


def _recall_axis(least: float) -> Spec:
    start = max(tick for tick in _RECALL_TICKS[:4] if tick <= least)
    ticks = [_opened(tick) for tick in _RECALL_TICKS if tick >= start]
    labels = "datum.value > 3.9 ? '1' : format(1 - pow(10, -datum.value), '.3~f')"
    return {
        "field": "x",
        "type": "quantitative",
        "title": "Recall",
        "scale": {"domain": [ticks[0], 4.12], "nice": False, "clamp": True},
        "axis": {"values": ticks, "labelExpr": labels, "labelOverlap": True},
    }


def series_styles(groups: list[Group]) -> dict[str, tuple[str, str, str]]:
    """(outline, fill, shape) by series: a colour for each index, a shape for each kind, hollow for PCA."""
    rows = [row for group in groups for row in group.measured]
    indexes = [*sorted(installed()), *sorted({row["index"] for row in rows} - set(installed()))]
    styles, kinds = {}, dict[str, list[str]]()
    for row in sorted(rows, key=lambda row: row["series"]):
        lap, place = divmod(indexes.index(row["index"]), len(PALETTE))
        seen, kind = kinds.setdefault(row["index"], []), row["series"].replace(" + PCA", "")
        seen += [kind] * (kind not in seen)
        fill = "#FFFFFF" if row["settings"].get("pca") else PALETTE[place]
        styles[printable(row["series"])] = (
            PALETTE[place],
            fill,
            _SHAPES[(lap + seen.index(kind)) % len(_SHAPES)],
        )
    return styles


def pareto_front(rows: list[Row], field: str, sign: int) -> list[Row]:
    """For each series, the rows that no other beats in both recall and `sign * field`."""
    front = []
    for _, members in groupby(
        sorted(rows, key=lambda r: (r["series"], -r["recall"], -sign * r[field])), lambda r: r["series"]
    ):
        best = -math.inf
        for row in members:
            if sign * row[field] > best:
                best = sign * row[field]
                front.append(row)
    return front


def _points(group: Group) -> list[dict[str, Any]]:
    fronts = {
        field: set(map(id, pareto_front(group.measured, field, sign)))
        for field, sign in (("qps", 1), ("latency_p50_ms", -1), ("index_bytes", -1), ("build_s", -1))
    }
    plain = [
        "qps",
        "qps_low",
        "qps_high",
        "latency_p50_ms",
        "latency_p50_ms_low",
        "latency_p50_ms_high",
        "build_s",
        "recall",
    ]
    points = []
    for row in group.measured:
        point = {name: row[name] for name in (*plain, "accuracy", "accuracy_low", "accuracy_high", "rmse")}
        point |= {f"x{end}": _opened(row[f"recall{end}"]) for end in ("", "_low", "_high")}
        point |= {f"front_{field}": id(row) in front for field, front in fronts.items()}
        point |= {
            "series": printable(row["series"]),
            "Index": printable(row["name"]),
            "pca": row["settings"].get("pca") or 0,
            "plain_pca": set(row["settings"]) == {"pca"}
            or (set(row["settings"]) == {"pca", "rerank"} and not row["settings"]["rerank"]),
            "index_bytes": max(row["index_bytes"], 1000) / 1e6,
            "Recall": f"{share(row['recall'])} ({share(row['recall_low'])} to {share(row['recall_high'])})",
            "Queries/s": figure(row["qps"]),
            "Median latency": f"{figure(row['latency_p50_ms'])} ms",
            "Memory": size(row["index_bytes"]),
            "Build": f"{figure(row['build_s'])} s",
            "Queries": f"{row['n_queries']:,.0f}",
        }
        points.append({name: None if pd.isna(value) else value for name, value in point.items()})
    return points


def _toggled(layers: list[Spec], height: int = 360, **more: Any) -> Spec:
    """A chart whose legend chooses the series to show. Only the first layer's legend takes clicks."""
    shown = {
        "name": "shown",
        "select": {"type": "point", "fields": ["series"], "toggle": "true"},
        "bind": "legend",
    }
    return chart([layers[0] | {"params": [shown]}, *layers[1:]], height, **more)


class _Painter:
    def __init__(self, styles: dict[str, tuple[str, str, str]], series: set[str]) -> None:
        names = sorted(series)
        self._channels = {
            channel: {
                "field": "series",
                "type": "nominal",
                "scale": {"domain": names, "range": [styles[n][place] for n in names]},
            }
            for place, channel in enumerate(("stroke", "fill", "shape"))
        }

    def dots(self, x: Spec, y: Spec, tips: list[str]) -> Spec:
        return {
            "mark": {"type": "point", "size": 60, "strokeWidth": 1.5},
            "encoding": {"x": x, "y": y, "tooltip": [{"field": name} for name in tips]} | self._channels | _FADE,
        }

    def lines(self, x: Spec, y: Spec, only: str = "true") -> Spec:
        dashes = {"condition": {"test": "datum.pca > 0", "value": [5, 3]}, "value": [1, 0]}
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "line", "strokeWidth": 1.6},
            "encoding": {"x": x, "y": y, "stroke": self._channels["stroke"], "strokeDash": dashes} | _FADE,
        }

    def bars(self, x: Spec, y: Spec, along: str) -> Spec:
        ends = {"x": x, "y": y}
        field = ends[along]["field"]
        ends |= {along: ends[along] | {"field": f"{field}_low"}, f"{along}2": {"field": f"{field}_high"}}
        return {
            "mark": {"type": "rule", "strokeWidth": 0.6},
            "encoding": ends | {"stroke": self._channels["stroke"]} | _FADE,
        }


def _latency_chart(group: Group, styles: dict[str, tuple[str, str, str]]) -> Spec:
    """One setting of each series: its quickest at recall 0.9, or else its most accurate."""
    chosen = {}
    for row in sorted(group.measured, key=lambda row: (min(row["recall"], 0.9), -row["latency_p50_ms"])):
        chosen[row["series"]] = row
    values: list[dict[str, Any]] = [
        {
            "series": printable(row["series"]),
            "Index": printable(row["name"]),
            "pca": row["settings"].get("pca") or 0,
            "Percentile": 100 * quantile,
            "ms": float(f"{latency:.3g}"),
        }
        for row in chosen.values()
        for quantile, latency in zip(LATENCY_QUANTILES, row["latency_ms"], strict=True)
    ]
    painter = _Painter(styles, {value["series"] for value in values})
    x = number_axis("Percentile", "Percentile of queries") | {"scale": {"domain": [0, 100]}}
    y = number_axis("ms", "Latency, ms", log=True)
    return _toggled([painter.lines(x, y), painter.dots(x, y, ["Index", "Percentile", "ms"])], data={"values": values})


def comparison_charts(group: Group, styles: dict[str, tuple[str, str, str]]) -> list[Charts]:
    points = _points(group)
    painter, recall = (
        _Painter(styles, {point["series"] for point in points}),
        _recall_axis(min(p["recall"] for p in points)),
    )
    tips = ["Index", "Recall", "Queries/s", "Median latency", "Memory", "Build", "Queries"]
    axes = {
        "throughput": number_axis("qps", "Queries a second, in one batch", log=True),
        "latency": number_axis("latency_p50_ms", "Median latency, ms", log=True),
        "memory": number_axis("index_bytes", "Index size, MB", log=True),
        "build time": number_axis("build_s", "Build time, s", log=True),
    }
    specs = {}
    for name, y in axes.items():
        bars = [painter.bars(recall, y, along) for along in "xy"] if name in ("throughput", "latency") else []
        layers = [*bars, painter.lines(recall, y, f"datum.front_{y['field']}"), painter.dots(recall, y, tips)]
        specs[f"Recall against {name}"] = _toggled(layers)
    if group.quality:
        name = {"accuracy": "Accuracy", "rmse": "RMSE"}[group.quality]
        axes[name] = y = number_axis(group.quality, name)
        bars = [painter.bars(recall, y, "y")] * (group.quality == "accuracy")
        specs[f"{name} against recall"] = _toggled([*bars, painter.dots(recall, y, [*tips, group.quality])])
    specs["Latency distribution, at each index's quickest setting with recall 0.9"] = _latency_chart(group, styles)
    blocks = [Charts(specs, points)]

    reduced = [point for point in points if point["plain_pca"] and point["pca"]]
    if max(Counter(point["series"] for point in reduced).values(), default=0) >= 4:
        painter, x = (
            _Painter(styles, {p["series"] for p in reduced}),
            number_axis("pca", "PCA dimensions", log=True),
        )
        axes = {"Recall": number_axis("recall", "Recall")} | {
            n: y for n, y in axes.items() if n not in ("latency", "build time")
        }
        captions = {f"{name[0].upper()}{name[1:]} against PCA dimension": y for name, y in axes.items()}
        blocks.append(
            Charts(
                {c: _toggled([painter.lines(x, y), painter.dots(x, y, tips)], 260) for c, y in captions.items()},
                reduced,
            )
        )
    return blocks

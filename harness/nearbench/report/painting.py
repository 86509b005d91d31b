"""The layers of a chart whose marks are a report's points."""

import math
from typing import Any

from nearbench.base.text import printable
from nearbench.report.blocks import ChartRow
from nearbench.report.groups import Group
from nearbench.report.styles import Styles
from nearbench.report.vega import Spec, chart
from nearbench.results.result import Measured

# With more series than this, a chart draws each family as one.
MOST_SERIES = 12
ON_THE_FRONT = "datum.best_before == null || datum.merit > datum.best_before"
IS_SPARSE = f"datum.series_count <= {MOST_SERIES}"
_RECALL_TICKS = (0, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 1)


def opened(recall: float) -> float:
    """The number of nines, so that 0.9, 0.99 and 0.999 lie evenly apart. Exactly 1 gets a place of its own."""
    return 4.0 if recall >= 1 else min(3.7, -math.log10(1 - recall))


def recall_axis() -> Spec:
    labels = "datum.value > 3.9 ? '1' : format(1 - pow(10, -datum.value), '.3~f')"
    return {
        "field": "x",
        "type": "quantitative",
        "title": "Recall",
        "scale": {"domainMax": 4, "nice": False, "zero": False, "padding": 12},
        "axis": {"values": list(map(opened, _RECALL_TICKS)), "labelExpr": labels, "labelOverlap": "greedy"},
    }


def naming(group: Group, result: Measured) -> ChartRow:
    """What every row of a chart's data has. Fields that start with a capital are for tooltips."""
    return {
        "point": group.number(result),
        "series": printable(group.series(result)),
        "family": printable(group.family(result)),
        "Index": printable(group.name(result)),
        "pca": result.point.wrappers.pca,
    }


def front(field: str, higher_is_better: bool) -> list[Spec]:
    """After these, ON_THE_FRONT passes the points that none of their line beats in both recall and `field`."""
    order = [{"field": "x", "order": "descending"}, {"field": "merit", "order": "descending"}]
    window = {"groupby": ["line"], "sort": order, "ignorePeers": True}
    return [
        {"calculate": f"{1 if higher_is_better else -1} * datum.{field}", "as": "merit"},
        window | {"window": [{"op": "max", "field": "merit", "as": "best"}]},
        window | {"window": [{"op": "lag", "field": "best", "as": "best_before"}]},
    ]


def _tip(field: str) -> Spec:
    return {"field": field, "title": field}


class Painter:
    """Marks go by the field `key`. With none, they go by series while those are few, and else by family.

    The chart itself decides that, since the reader's limits can leave few series of many.
    """

    def __init__(self, styles: Styles, rows: list[ChartRow], key: str | None = None) -> None:
        self._key = key
        is_sparse = len({row["series"] for row in rows}) <= MOST_SERIES
        at_first = {row[key or ("series" if is_sparse else "family")] for row in rows}
        drawn = at_first | {row[field] for row in rows for field in ("series", "family")}
        names = [name for name in styles if name in drawn]
        self._channels = {
            channel: {
                "field": "line",
                "type": "nominal",
                "scale": {"domain": names, "range": [getattr(styles[name], channel) for name in names]},
                "legend": {"values": [name for name in names if name in at_first]},
            }
            for channel in ("stroke", "fill", "shape")
        }

    def chart(self, layers: list[Spec], transforms: list[Spec] | None = None, height: int = 340, **more: Any) -> Spec:
        line = f"datum.{self._key}" if self._key else f"{IS_SPARSE} ? datum.series : datum.family"
        lines = [
            {"joinaggregate": [{"op": "distinct", "field": "series", "as": "series_count"}]},
            {"calculate": line, "as": "line"},
        ]
        usermeta = {"hasPageLegend": self._key in (None, "series", "family")}
        return chart(layers, height, transform=lines + (transforms or []), usermeta=usermeta, **more)

    def dots(self, x: Spec, y: Spec, tips: list[str], only: str = "true") -> Spec:
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "point", "size": 80, "strokeWidth": 1.5, "opacity": 1},
            "encoding": {"x": x, "y": y, "tooltip": list(map(_tip, tips))} | self._channels,
        }

    def lines(self, x: Spec, y: Spec, only: str = "true") -> Spec:
        dashes = {"condition": {"test": "datum.pca > 0", "value": [5, 3]}, "value": [1, 0]}
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "line", "strokeWidth": 1.6},
            "encoding": {"x": x, "y": y, "stroke": self._channels["stroke"], "strokeDash": dashes},
        }

    def bars(self, x: Spec, y: Spec, along: str, only: str = "true") -> Spec:
        ends = {"x": x, "y": y}
        field = ends[along]["field"]
        ends |= {along: ends[along] | {"field": f"{field}_low"}, f"{along}2": {"field": f"{field}_high"}}
        return {
            "transform": [{"filter": only}],
            "mark": {"type": "rule", "strokeWidth": 0.6},
            "encoding": ends | {"stroke": self._channels["stroke"]},
        }

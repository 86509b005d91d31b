"""What all charts share, as Vega-Lite. Users' text goes only in data and scale domains, never in expressions."""

from typing import Any

type Spec = dict[str, Any]
# From Okabe and Ito's and Paul Tol's schemes for colour-blind readers.
PALETTE = ("#E69F00", "#0072B2", "#009E73", "#CC79A7", "#000000", "#882255", "#56B4E9", "#D55E00", "#999933", "#332288")


def chart(layers: list[Spec], height: int | Spec = 360, **more: Any) -> Spec:
    config = {
        "axis": {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal", "gridColor": "#e9edf1"},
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
    autosize = {"type": "fit-x", "contains": "padding"}
    return {"layer": layers, "height": height, "autosize": autosize, "config": config} | more


def number_axis(field: str, title: str, log: bool = False) -> Spec:
    scale = {"type": "log", "nice": False, "padding": 14} if log else {"zero": False, "padding": 14}
    axis = {"format": ",.6~r", "tickCount": 5, "labelOverlap": True, "labelSeparation": 6}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": axis}

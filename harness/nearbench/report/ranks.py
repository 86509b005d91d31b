"""The charts that rank a large field, with a row for each index."""

from nearbench.report.choices import by_merit, candidates, first_of_each_family
from nearbench.report.groups import Group
from nearbench.report.painting import naming
from nearbench.report.texts import speed_text
from nearbench.report.vega import PALETTE, Spec, chart, number_axis
from nearbench.results.goal import Goal
from nearbench.results.ranking import LEVELS, USUAL_RECALL, ranked

_LEVELS = [level for level in LEVELS if level < 1]
_ROW_HEIGHT = 20


def rank_chart(group: Group, objective: str) -> Spec:
    families = list(first_of_each_family(group, by_merit(group, Goal(objective, USUAL_RECALL))))
    rows = []
    for level in _LEVELS:
        for result in candidates(group, ranked(group.measured, Goal(objective, level))):
            speed = result.speed.qps if objective == "throughput" else result.speed.latency_p50_ms
            place = families.index(group.family(result))
            row = naming(group, result) | {"slot": f"{level} {place}", "place": place, "speed": speed.value}
            rows.append(row | {"Recall": f"recall {level:g}", "Speed": speed_text(result, objective)})
    title = "Queries a second, in one batch" if objective == "throughput" else "Median latency, ms"
    by_place = {"field": "place", "op": "min"}
    levels = [f"recall {level:g}" for level in _LEVELS]
    by_level = {"field": "Recall", "type": "nominal", "legend": {"columns": len(levels)}}
    encoding = {
        "x": number_axis("speed", title, log=True),
        "y": {"field": "family", "type": "nominal", "title": None, "sort": by_place, "axis": {"grid": True}},
        "color": by_level | {"scale": {"domain": levels, "range": PALETTE[: len(levels)]}},
        "shape": by_level | {"scale": {"domain": levels}},
        "tooltip": [{"field": name} for name in ("Index", "Recall", "Speed")],
    }
    dots = {"mark": {"type": "point", "size": 60, "filled": True, "opacity": 0.9}, "encoding": encoding}
    return chart([dots], {"step": _ROW_HEIGHT}, data={"values": rows})

"""The charts that rank a large field, with a row for each index."""

from typing import Any

from nearbench.base.text import printable
from nearbench.report.groups import Group
from nearbench.report.texts import speed_text
from nearbench.report.vega import PALETTE, Spec, chart, number_axis
from nearbench.results.goal import Goal
from nearbench.results.ranking import LEVELS, ranked
from nearbench.results.result import Measured

_LEVELS = [level for level in LEVELS if level < 1]
_ORDERING_LEVEL = 0.95
_ROW_HEIGHT = 20


def best_of_each(group: Group, goal: Goal) -> dict[str, Measured]:
    """By family, the best first."""
    best: dict[str, Measured] = {}
    for result in ranked(group.measured, goal):
        best.setdefault(group.family(result), result)
    return best


def families_by_speed(group: Group, objective: str) -> list[str]:
    """Fastest first, at the middle recall. Those that do not reach it come after."""
    goals = [Goal(objective, level) for level in (_ORDERING_LEVEL, _LEVELS[0], None)]
    return list(dict.fromkeys(family for goal in goals for family in best_of_each(group, goal)))


def rank_chart(group: Group, objective: str) -> Spec:
    rows: list[dict[str, Any]] = []
    for level in _LEVELS:
        for family, result in best_of_each(group, Goal(objective, level)).items():
            speed = result.speed.qps if objective == "throughput" else result.speed.latency_p50_ms
            rows.append(
                {
                    "family": printable(family),
                    "Index": printable(group.name(result)),
                    "Recall": f"recall {level:g}",
                    "Speed": speed_text(result, objective),
                    "speed": speed.value,
                }
            )
    families = [printable(family) for family in families_by_speed(group, objective)]
    title = "Queries a second, in one batch" if objective == "throughput" else "Median latency, ms"
    x = number_axis("speed", title, log=True)
    y = {"field": "family", "type": "nominal", "title": None, "scale": {"domain": families}, "axis": {"grid": True}}
    levels = [f"recall {level:g}" for level in _LEVELS]
    by_level = {"field": "Recall", "type": "nominal", "legend": {"columns": len(levels)}}
    encoding = {
        "x": x,
        "y": y,
        "color": by_level | {"scale": {"domain": levels, "range": PALETTE[: len(levels)]}},
        "shape": by_level | {"scale": {"domain": levels}},
        "tooltip": [{"field": name} for name in ("Index", "Recall", "Speed")],
    }
    dots = {"mark": {"type": "point", "size": 60, "filled": True, "opacity": 0.9}, "encoding": encoding}
    return chart([dots], _ROW_HEIGHT * len(families), data={"values": rows})

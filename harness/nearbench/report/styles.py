"""The marks of a report. An index keeps its colour in every chart, so that one legend serves them all."""

from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

from nearbench.base.text import printable
from nearbench.report.choices import by_merit
from nearbench.report.groups import Group
from nearbench.report.vega import PALETTE
from nearbench.results.goal import Goal
from nearbench.results.ranking import USUAL_RECALL

GREY = "#A9B1BA"
WHITE = "#FFFFFF"
# Paths within a square from -1 to 1, which both Vega and the page's legend can draw.
SHAPES = (
    "M-.9,0A.9,.9 0 1 0 .9,0A.9,.9 0 1 0 -.9,0Z",
    "M-.8,-.8H.8V.8H-.8Z",
    "M0,-1L1,.8H-1Z",
    "M0,-1L1,0L0,1L-1,0Z",
    "M0,1L1,-.8H-1Z",
    "M-.35,-1H.35V-.35H1V.35H.35V1H-.35V.35H-1V-.35H-.35Z",
    "M1,0L-.8,1V-1Z",
    "M-1,0L.8,1V-1Z",
)


@dataclass(frozen=True)
class Style:
    stroke: str
    fill: str
    shape: str


type Styles = dict[str, Style]


def _colour(place: int) -> str:
    return PALETTE[place] if place < len(PALETTE) else GREY


def plain_styles(names: list[str]) -> Styles:
    """For a chart whose marks are not indexes."""
    distinct = enumerate(dict.fromkeys(names))
    return {name: Style(_colour(place), _colour(place), SHAPES[place % len(SHAPES)]) for place, name in distinct}


def report_styles(groups: list[Group]) -> Styles:
    """For each family and each series, the best index first. The leaders of every group get the colours.

    Each series of an index has a shape of its own, and is hollow behind PCA. A family looks like its first series.
    """
    orders = [
        dict.fromkeys(result.point.index for result in by_merit(group, Goal(objective, USUAL_RECALL)))
        for group in groups
        for objective in group.objectives
    ]
    indexes = list(dict.fromkeys(index for rank in zip_longest(*orders) for index in rank if index))
    marked = [(group, result) for group in groups for result in group.measured]
    marked.sort(key=lambda pair: (indexes.index(pair[1].point.index), pair[0].family(pair[1])))
    styles: Styles = {}
    shapes_used: Counter[tuple[int, bool]] = Counter()
    for group, result in marked:
        series = printable(group.series(result))
        if series not in styles:
            place = indexes.index(result.point.index)
            is_hollow = bool(result.point.wrappers.pca)
            shape = SHAPES[(place + shapes_used[place, is_hollow]) % len(SHAPES)]
            shapes_used[place, is_hollow] += 1
            styles[series] = Style(_colour(place), WHITE if is_hollow else _colour(place), shape)
        styles.setdefault(printable(group.family(result)), styles[series])
    return styles

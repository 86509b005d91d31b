"""The blocks that a report is made of.

On the page, the reader's legend and limits choose among the points. Any row of a table or of a chart's data may name
its point, and is shown while that is chosen. Of rows that also share a slot, only the first chosen point's are shown.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from nearbench.workloads.worst import BadQuery

# It may have the keys "point" and "slot", which are those of a Tag.
type ChartRow = dict[str, Any]


@dataclass(frozen=True)
class Tag:
    point: int | None  # None for a row that is shown when no other of its slot is
    slot: str | None = None


def shown_at_first(tags: list[Tag]) -> list[bool]:
    """With every point chosen."""
    firsts: dict[str | None, int | None] = {}
    return [tag.slot is None or firsts.setdefault(tag.slot, tag.point) == tag.point for tag in tags]


@dataclass
class Heading:
    text: str
    level: int = 2
    in_contents: str = ""  # a shorter text


@dataclass
class Text:
    text: str
    style: Literal["plain", "lead", "caution"] = "plain"


@dataclass(frozen=True)
class Number:
    """A cell that is aligned right, and sorts by its value."""

    text: str
    value: float = 0
    shade: float = 0  # from 0 to 1


@dataclass(frozen=True)
class PointName:
    """A cell that opens the details of its row's point."""

    text: str


type Cell = str | Number | PointName
NO_FIGURE = Number("–", math.nan)


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


@dataclass(frozen=True)
class TableLine:
    cells: list[Cell]
    tag: Tag
    is_shown: bool


@dataclass
class Table:
    header: list[str]
    rows: list[list[Cell]]
    sortable: bool = False
    tags: list[Tag] = field(default_factory=list)  # for each row, or none at all
    as_cards: bool = False  # in a narrow window

    @property
    def lines(self) -> list[TableLine]:
        tags = self.tags or [Tag(None) for _ in self.rows]
        return list(map(TableLine, self.rows, tags, shown_at_first(tags), strict=True))


@dataclass
class Code:
    text: str
    caption: str = ""
    gives_way_to_limits: bool = False  # once the reader has set some, `Alternatives` has the code


@dataclass
class Charts:
    """Vega-Lite specifications by caption, all drawn from `points` unless they bring their own data."""

    specs: dict[str, dict[str, Any]]
    points: list[ChartRow] = field(default_factory=list)


@dataclass
class Picture:
    caption: str
    png: bytes


@dataclass
class Pictures:
    pictures: list[Picture]


@dataclass(frozen=True)
class Alternative:
    tag: Tag
    text: str
    code: str


@dataclass
class Alternatives:
    """The answer under the reader's own limits. In HTML only."""

    alternatives: list[Alternative]
    usual_recall: float  # where the reader gives none


@dataclass(frozen=True)
class PagePoint:
    family: str
    series: str
    title: str
    figures: str
    recall: float | None = None  # None if it could not be measured
    bytes: int | None = None
    worst: list[BadQuery] = field(default_factory=list)


@dataclass(frozen=True)
class Key:
    """An entry of the legend."""

    name: str
    family: str
    stroke: str
    fill: str
    shape: str


@dataclass
class Controls:
    """The legend and the limits. In HTML only."""

    points: list[PagePoint]
    families: list[Key]
    series: list[Key]
    most_series: int  # that the legend lists


@dataclass
class Contents:
    """Links to the headings. In HTML only."""


@dataclass
class Download:
    """In HTML only."""

    name: str
    content: str


type Block = Heading | Text | Table | Code | Charts | Pictures | Alternatives | Controls | Contents | Download

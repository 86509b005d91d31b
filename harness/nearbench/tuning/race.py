"""Which build to try next, and on how many rows: asynchronous successive halving (Li and others, 2020).

Each stage has FACTOR times the rows of the one before. A build goes on to the next stage as soon as it is among the
best one in FACTOR at its own. While none is, a new build enters. Any time that is left goes to the rest, best first.
"""

import math
from dataclasses import dataclass, field, replace

from nearbench.index.protocol import Settings
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.trial import CLEARLY

FACTOR = 4
# On fewer rows than this, the cost of a call hides the differences between indexes.
_FEWEST_ROWS = 3000


def stage_sizes(rows: int, k: int) -> list[int]:
    """The rows of each stage. The last has them all."""
    sizes = [rows]
    while sizes[0] // FACTOR >= max(_FEWEST_ROWS, 10 * k):
        sizes.insert(0, sizes[0] // FACTOR)
    return sizes


@dataclass(frozen=True, order=True)
class Mark:
    """How a build did at one stage. Lower is better."""

    lack: float  # of recall; 0 if it reached the target
    excess: float  # over the limits of memory and build time, as projected to all the rows
    cost: float

    @property
    def meets_goal(self) -> bool:
        return not self.lack and not self.excess


NO_MARK = Mark(math.inf, math.inf, math.inf)


@dataclass(eq=False)
class Entrant:
    candidate: Candidate
    is_ours: bool
    marks: list[Mark] = field(default_factory=list)  # one for each stage that it has been through
    start: Settings = field(default_factory=dict)  # the search settings that it last ended with
    next_s: float = 0  # about what its next stage will take

    def races_against(self, is_ours: bool) -> bool:
        """Outside libraries race only each other, so that the verdict can name the best beside a winner of ours."""
        return self.is_ours or not is_ours


class Race:
    def __init__(self) -> None:
        self.entrants: list[Entrant] = []
        self.waiting: list[Entrant] = []

    def enter(self, entrant: Entrant) -> None:
        if all(other.candidate.key != entrant.candidate.key for other in self.entrants):
            self.entrants.append(entrant)
            self.waiting.append(entrant)

    def rival_marks(self, entrant: Entrant) -> list[Mark]:
        """At its latest stage, with its own."""
        stage = len(entrant.marks) - 1
        rivals = [other for other in self.entrants if entrant.races_against(other.is_ours)]
        return [rival.marks[stage] for rival in rivals if len(rival.marks) > stage]

    def _share_ahead(self, entrant: Entrant) -> float:
        """Of its rivals, those that did clearly better."""
        marks = self.rival_marks(entrant)
        own = replace(entrant.marks[-1], cost=entrant.marks[-1].cost / CLEARLY)
        return sum(mark < own for mark in marks) / len(marks)

    def _merit(self, entrant: Entrant) -> tuple[float, ...]:
        mark = entrant.marks[-1]
        return mark.lack, mark.excess, self._share_ahead(entrant), mark.cost

    def _is_due(self, entrant: Entrant) -> bool:
        return entrant.marks[-1].meets_goal and self._share_ahead(entrant) < 1 / FACTOR

    def choose(self, left_s: float) -> Entrant | None:
        """While new builds wait, no stage may take over half of the time that is left."""
        new = [entrant for entrant in self.waiting if not entrant.marks]
        affordable_s = left_s / 2 if new else left_s
        begun = [entrant for entrant in self.waiting if entrant.marks and entrant.next_s <= affordable_s]
        begun.sort(key=self._merit)
        return next(iter([*filter(self._is_due, begun), *new, *begun]), None)

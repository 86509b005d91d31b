"""The builds that wait, likeliest first."""

import math
from dataclasses import dataclass, field

from nearbench.protocol import Settings
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.trial import CLEARLY


@dataclass(eq=False)
class Prospect:
    """A build, and what a sample of the rows or a similar build says about it."""

    candidate: Candidate
    guess: float = math.inf  # at its cost
    least_cost: float = 0
    least_build_s: float = 0
    start: Settings = field(default_factory=dict)  # search settings to begin with
    flaw: str | None = None  # why it would not qualify
    sampled: bool = False

    @property
    def family(self) -> tuple[str | None, bool] | None:
        """Indexes that turn the same knob work alike, so a sample misjudges them alike."""
        return (self.candidate.knob, bool(self.candidate.built.get("pca"))) if self.sampled else None

    def hopeless(self, bar: float) -> str | None:
        """Why not to build, when the best so far costs `bar`."""
        if self.least_cost > bar:
            return f"dropped: {'a sample of the rows' if self.sampled else 'a similar build'} shows that it cannot win"
        return self.flaw


class Agenda:
    def __init__(self) -> None:
        self.waiting: list[Prospect] = []
        self._taken: set[str] = set()
        self._misjudged: dict[object, float] = {}

    def add(self, prospect: Prospect) -> None:
        """A build may wait with several prospects. It is tried once, on the first that is taken."""
        if prospect.candidate.key not in self._taken:
            self.waiting.append(prospect)

    def take(self) -> Prospect:
        """Guesses are rough, so near ties go to the earliest proposal."""
        expected = [prospect.guess * self._misjudged.get(prospect.family, 1) for prospect in self.waiting]
        near = CLEARLY * min(expected)
        taken = next(prospect for prospect, cost in zip(self.waiting, expected, strict=True) if cost <= near)
        self._taken.add(taken.candidate.key)
        self.waiting = [prospect for prospect in self.waiting if prospect.candidate.key not in self._taken]
        return taken

    def learn(self, prospect: Prospect, cost: float) -> None:
        """Correct the guesses of a family by what one of its members really cost."""
        if prospect.family and prospect.guess < math.inf:
            ratio = cost / prospect.guess
            self._misjudged[prospect.family] = min(ratio, self._misjudged.get(prospect.family, ratio))

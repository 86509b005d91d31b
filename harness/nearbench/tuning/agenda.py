"""The builds that wait, likeliest first."""

import math

from nearbench.results.goal import Goal
from nearbench.tuning.prospects import Prospect
from nearbench.tuning.trial import CLEARLY


class Agenda:
    def __init__(self, goal: Goal) -> None:
        self.waiting: list[Prospect] = []
        self._goal = goal
        self._taken = set[str]()
        self._misjudged: dict[object, float] = {}

    def add(self, prospect: Prospect) -> None:
        """A build may wait with several prospects. It is tried once, on the first that is taken."""
        if prospect.candidate.key not in self._taken:
            self.waiting.append(prospect)

    def _excess(self, prospect: Prospect) -> float:
        return self._goal.excess(prospect.index_bytes, prospect.build_s)

    def _expected(self, prospect: Prospect) -> float:
        """Its guessed cost, raised steeply as it looks likely to break a limit."""
        over = math.exp(self._excess(prospect))
        return prospect.guess * self._misjudged.get(prospect.family, 1) * over**4 if over < 2 else math.inf

    def take(self) -> Prospect:
        """Guesses are rough, so near ties go to the likeliest to fit the limits, and then to the earliest."""
        near = CLEARLY * min(map(self._expected, self.waiting))
        taken = min((prospect for prospect in self.waiting if self._expected(prospect) <= near), key=self._excess)
        self._taken.add(taken.candidate.key)
        self.waiting = [prospect for prospect in self.waiting if prospect.candidate.key not in self._taken]
        return taken

    def learn(self, prospect: Prospect, cost: float) -> None:
        """Correct the guesses of a family by what one of its members really cost."""
        if prospect.family and prospect.guess < math.inf:
            ratio = cost / prospect.guess
            self._misjudged[prospect.family] = min(ratio, self._misjudged.get(prospect.family, ratio))

"""Finding the cheapest search settings of one build that meet the goal."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from nearbench.index.protocol import Settings
from nearbench.results.goal import Goal
from nearbench.results.result import Measured
from nearbench.tuning.candidates import STEP, Candidate

# One quick look is noisy, so only a difference of this ratio is acted on.
CLEARLY = 1.3


class Abandoned(Exception):
    """The trial ends here; the message is its fate."""


class Declined(Abandoned):
    """The index refuses these settings or fails on them, but may take others."""


@dataclass(frozen=True)
class Found:
    params: Settings  # the search parameters
    result: Measured
    lack: float  # 0 if its answers are good enough
    cost: float


@dataclass
class Trial:
    """`look` measures search settings on one set of queries. Nothing that clearly costs over `bar` is pursued."""

    candidate: Candidate
    look: Callable[[Settings], Measured]
    goal: Goal
    bar: float = math.inf

    def _judged(self, params: Settings) -> Found:
        result = self.look(params)
        return Found(params, result, self.goal.lack(result), self.goal.cost(result).value)

    def _is_in_vain(self, before: Found | None, found: Found) -> bool:
        """Of settings that fall short: whether turning the knob up cannot help."""
        recall = found.result.answers.recall.value
        if recall == 1 or found.cost > CLEARLY * self.bar:
            return True
        if not before or not self.candidate.filled:
            return False
        # By the knob too, for one interruption can double a cost.
        knob = self.candidate.knob or ""
        has_doubled = found.params[knob] >= 2 * before.params[knob] and found.cost > 2 * before.cost
        return has_doubled and recall <= before.result.answers.recall.value

    def _bisect(self, start: Settings, only_up: bool) -> Found:
        """The lowest rung that is good enough, or else the last one seen."""
        knob = self.candidate.knob or ""
        ladder = self.candidate.ladder()
        rung = self.candidate.rung(start.get(knob))
        best: Found | None = None
        low = rung - 1 if only_up else -1  # the highest rung known to fall short
        high = len(ladder)  # the lowest known to be good enough, or refused
        stride = max(1, len(ladder) // 16)
        while high - low > 1:
            try:
                found = self._judged(start | {knob: ladder[rung]})
            except Declined:
                if self.candidate.filled or (best is None and rung == low + 1):
                    raise
                high = rung
            else:
                if not found.lack:
                    high = rung
                    best = found
                else:
                    low = rung
                    if not best or best.lack:
                        if self._is_in_vain(best, found):
                            return found
                        best = found
            # Gallop from the start until the answer is bracketed: high rungs are slow to measure.
            if high == len(ladder):
                rung = min(low + stride, high - 1)
            else:
                rung = max(high - stride, 0) if low < 0 else (low + high) // 2
            stride *= 2
        assert best
        return best

    def turn_knob(self, start: Settings, only_up: bool = False) -> Found:
        if not self.candidate.knob:
            return self._judged(start)
        try:
            return self._bisect(start, only_up)
        except Declined:
            if not self.candidate.filled:
                raise
        self.candidate = replace(self.candidate, listed_only=True)
        return self._bisect(start, only_up)

    def cheapest(self, start: Settings) -> Found:
        """Bisect the knob. Then step each other whole number up or down, and bisect again, while that helps."""
        best = self.turn_knob(self.candidate.searched | start)
        for name in self.candidate.stepped:
            best = self._stepped(best, name, STEP) or self._stepped(best, name, 1 / STEP) or best
        return best

    def _stepped(self, start: Found, name: str, factor: float) -> Found | None:
        """None if the first step does not help."""
        best = start
        while (value := max(1, round(best.params[name] * factor))) != best.params[name]:
            params = best.params | {name: value}
            if best.lack:
                del params[self.candidate.knob or ""]  # it was left high, where looks are slow
            try:
                found = replace(self, bar=self.bar if best.lack else min(self.bar, best.cost)).turn_knob(params)
            except Declined:
                break
            if (found.lack, found.cost) >= (best.lack, best.cost):
                break
            best = found
            if best.cost > CLEARLY * self.bar:
                break
        return None if best is start else best

"""Finding the cheapest search settings of one build that meet the goal."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nearbench.index.protocol import Settings
from nearbench.results.goal import Goal
from nearbench.results.result import Measured
from nearbench.tuning.candidates import Candidate

# One quick look is noisy, so a build is dropped only when it is this much costlier than the best.
CLEARLY = 1.3
# A batch that takes less than this is at the mercy of one interruption.
_BRIEF_S = 0.05


class Abandoned(Exception):
    """The trial ends here; the message is its fate."""


class Declined(Abandoned):
    """The index refuses these settings or fails on them, but may take others."""


@dataclass
class Found:
    params: Settings  # the search parameters
    result: Measured
    good: bool

    @property
    def recall(self) -> float:
        return self.result.answers.recall.value


@dataclass
class Trial:
    """`look` measures search settings on one set of queries."""

    candidate: Candidate
    look: Callable[[Settings], Measured]
    goal: Goal

    def _cost(self, found: Found) -> float:
        return self.goal.cost(found.result).value

    def _judged(self, params: Settings) -> Found:
        result = self.look(params)
        return Found(params, result, self.goal.good_enough(result))

    def _steadied(self, found: Found, bar: float) -> Found:
        """The best of three looks, where noise could decide: interruptions only ever add time."""
        is_near_the_bar = CLEARLY * bar < self._cost(found) < 2 * bar
        is_brief = found.result.answers.n_queries / found.result.speed.qps.value < _BRIEF_S
        if is_near_the_bar or (found.good and is_brief):
            again = [replace(found, result=self.look(found.params)) for _ in range(2)]
            return min(found, *again, key=self._cost)
        return found

    def _has_stalled(self, before: Found | None, found: Found) -> bool:
        """Twice the cost has bought no recall."""
        if not before:
            return False
        return found.recall <= before.recall and self._cost(found) > 2 * self._cost(before)

    def _bisect(self, start: Settings, bar: float, only_up: bool) -> Found:
        """The lowest rung that is good enough; or the last one seen, if none is, or none under `bar`."""
        knob = self.candidate.knob or ""
        ladder = self.candidate.ladder()
        rung = self.candidate.rung(start.get(knob))
        if only_up:
            ladder = ladder[rung:]
            rung = 0
        best: Found | None = None
        low = -1  # the highest rung known to fall short
        high = len(ladder)  # the lowest known to be good enough, or refused
        stride = max(1, len(ladder) // 16)
        while high - low > 1:
            try:
                found = self._judged(start | {knob: ladder[rung]})
            except Declined:
                if self.candidate.filled or (best is None and not rung):
                    raise
                high = rung
            else:
                if found.good:
                    high = rung
                    best = found
                elif best and best.good:
                    low = rung
                else:
                    low = rung
                    has_stalled = self._has_stalled(best, found)
                    best = self._steadied(found, bar)
                    if has_stalled or best.recall == 1 or self._cost(best) > CLEARLY * bar:
                        break
            # Gallop from the start until the answer is bracketed: high rungs are slow to measure.
            if high == len(ladder):
                rung = min(low + stride, high - 1)
            else:
                rung = max(high - stride, 0) if low < 0 else (low + high) // 2
            stride *= 2
        assert best
        return self._steadied(best, bar) if best.good else best

    def _turn_knob(self, start: Settings, bar: float, only_up: bool = False) -> Found:
        if not self.candidate.knob:
            return self._steadied(self._judged(start), bar)
        try:
            return self._bisect(start, bar, only_up)
        except Declined:
            if not self.candidate.filled:
                raise
        listed = replace(self, candidate=replace(self.candidate, listed_only=True))
        found = listed._bisect(start, bar, only_up)
        self.candidate = listed.candidate
        return found

    def cheapest(self, start: Settings, bar: float, polish: bool) -> Found:
        """Bisect the knob, then step each other search parameter: to meet the goal or, with `polish`, to save."""
        candidate = self.candidate
        known = {name: value for name, value in start.items() if name == candidate.knob or name in candidate.searched}
        best = self._turn_knob(candidate.searched | known, bar)
        for name in [name for name, value in candidate.searched.items() if type(value) is int and candidate.knob]:
            first = best
            for factor in (2 / 3, 3 / 2) if best.good else (2,):
                best = self._step_while_better(first, name, factor, bar, polish)
                if best is not first:
                    break
        return best

    def _step_while_better(self, best: Found, name: str, factor: float, bar: float, polish: bool) -> Found:
        for _ in range(3):
            value = max(1, round(best.params[name] * factor))
            if value == best.params[name] or (best.good and (not polish or self._cost(best) > 2 * bar)):
                break
            params = best.params | {name: value}
            if not best.good:
                del params[self.candidate.knob or ""]  # it was left high, where looks are slow
            try:
                other = self._turn_knob(params, min(bar, self._cost(best)) if best.good else bar)
            except Declined:
                break
            if best.good:
                is_better = other.good and self._cost(other) < 0.97 * self._cost(best)
            else:
                is_better = other.good or other.recall > best.recall
            if not is_better:
                break
            best = other
        return best

    def share_of(self, name: str, found: Found) -> float:
        """The share of the cost that is in proportion to one search parameter."""
        value = found.params[name]
        more = min(4 * value, value + 200)
        cost = min(self._cost(self._judged(found.params | {name: more})) for _ in range(2))
        return float((cost / self._cost(found) - 1) * value / (more - value))

    def turned_up(self, params: Settings, bar: float) -> Found:
        """The first rung that is good enough, from that of `params` upwards."""
        return self._turn_knob(params, bar, only_up=True)

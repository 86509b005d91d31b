"""Finding the cheapest search settings of one build that meet the goal."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from nearbench.index.protocol import Settings
from nearbench.results.ranking import Row
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.goal import Goal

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
    row: Row
    good: bool


@dataclass
class Trial:
    """`look` measures search settings on one set of queries. `doubt` is that of `Goal.good_enough`."""

    candidate: Candidate
    look: Callable[[Settings], Row]
    goal: Goal
    doubt: float

    def _judged(self, params: Settings) -> Found:
        row = self.look(params)
        return Found(params, row, self.goal.good_enough(row, self.doubt))

    def _steadied(self, found: Found, bar: float) -> Found:
        """The best of three looks, where noise could decide: interruptions only ever add time."""
        row, cost = found.row, self.goal.cost
        if CLEARLY * bar < cost(row) < 2 * bar or (found.good and row["n_queries"] / row["qps"] < _BRIEF_S):
            return replace(found, row=min(row, self.look(found.params), self.look(found.params), key=cost))
        return found

    def _bisect(self, start: Settings, bar: float, only_up: bool) -> Found:
        """The lowest rung that is good enough; or the last one seen, if none is, or none under `bar`."""
        knob, ladder, cost, best = self.candidate.knob or "", self.candidate.ladder(), self.goal.cost, None
        rung = self.candidate.rung(start.get(knob))
        ladder, rung = (ladder[rung:], 0) if only_up else (ladder, rung)
        low, high, stride = -1, len(ladder), max(1, len(ladder) // 16)
        while high - low > 1:
            try:
                found = self._judged(start | {knob: ladder[rung]})
            except Declined:
                if self.candidate.filled or (best is None and not rung):
                    raise
                high = rung
            else:
                low, high = (low, rung) if found.good else (rung, high)
                stalled = best and found.row["recall"] <= best.row["recall"] and cost(found.row) > 2 * cost(best.row)
                if found.good:
                    best = found
                elif not (best and best.good):
                    best = self._steadied(found, bar)
                    if stalled or best.row["recall"] == 1 or cost(best.row) > CLEARLY * bar:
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
        found, self.candidate = listed._bisect(start, bar, only_up), listed.candidate
        return found

    def cheapest(self, start: Settings, bar: float, polish: bool) -> Found:
        """Bisect the knob, then step each other search parameter: to meet the goal or, with `polish`, to save."""
        candidate, cost = self.candidate, self.goal.cost
        known = {name: value for name, value in start.items() if name == candidate.knob or name in candidate.searched}
        best = self._turn_knob(candidate.searched | known, bar)
        for name in [name for name, value in candidate.searched.items() if type(value) is int and candidate.knob]:
            first = best
            for factor in (2 / 3, 3 / 2) if best.good else (2,):
                for _ in range(3):
                    value = max(1, round(best.params[name] * factor))
                    if value == best.params[name] or (best.good and (not polish or cost(best.row) > 2 * bar)):
                        break
                    # A knob that failed was left high, where looks are slow.
                    params = {n: v for n, v in best.params.items() if best.good or n != candidate.knob}
                    other = best
                    with suppress(Declined):
                        other = self._turn_knob(params | {name: value}, min(bar, cost(best.row)) if best.good else bar)
                    cheaper = other.good and (not best.good or cost(other.row) < 0.97 * cost(best.row))
                    if not cheaper and (best.good or other.row["recall"] <= best.row["recall"]):
                        break
                    best = other
                if best is not first:
                    break
        return best

    def share_of(self, name: str, found: Found) -> float:
        """The share of the cost that is in proportion to one search parameter."""
        value = found.params[name]
        more = min(4 * value, value + 200)
        cost = min(self.goal.cost(self.look(found.params | {name: more})) for _ in range(2))
        return float((cost / self.goal.cost(found.row) - 1) * value / (more - value))

    def turned_up(self, params: Settings, bar: float) -> Found:
        """The first rung that is good enough, from that of `params` upwards."""
        return self._turn_knob(params, bar, only_up=True)

"""Finding the cheapest search settings of one build that meet the goal."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nearbench.protocol import Settings
from nearbench.report.verdict import Row
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.goal import Goal

# One quick look is noisy, so a build is dropped only when it is this much costlier than the best.
CLEARLY = 1.3


class Abandoned(Exception):
    """The trial ends here; the message is its fate."""


class Declined(Abandoned):
    """The index does not take these search settings, but may take others."""


@dataclass
class Found:
    params: Settings  # the search parameters
    row: Row
    good: bool


def bisect(
    candidate: Candidate,
    searched: Settings,
    start: Any,
    look: Callable[[Settings], Row],
    goal: Goal,
    bar: float,
    doubt: float,
) -> Found:
    """The lowest rung of the knob that is good enough; or the last one seen, if none is, or none under `bar`."""
    if not candidate.knob:
        row = look(searched)
        return Found(searched, row, goal.good_enough(row, doubt))
    ladder = candidate.ladder()
    low, high, stride = -1, len(ladder), max(1, len(ladder) // 12)
    rung = (
        len(ladder) // 3
        if start is None or type(start) is not int
        else min(bisect_left(ladder, start), len(ladder) - 1)
    )
    best: Found | None = None
    while high - low > 1:
        params = searched | {candidate.knob: ladder[rung]}
        try:
            row = look(params)
        except Declined:
            if best is None and not rung:
                raise
            high = rung
        else:
            found = Found(params, row, goal.good_enough(row, doubt))
            stalled = (
                best
                and not best.good
                and row["recall"] <= best.row["recall"]
                and goal.cost(row) > 2 * goal.cost(best.row)
            )
            low, high = (low, rung) if found.good else (rung, high)
            best = found if found.good or not (best and best.good) else best
            if not best.good and (stalled or goal.cost(row) > CLEARLY * bar):
                break
        # Gallop from the start until the answer is bracketed: high rungs are slow to measure.
        rung = (
            min(low + stride, high - 1)
            if high == len(ladder)
            else max(high - stride, 0)
            if low < 0
            else (low + high) // 2
        )
        stride *= 2
    assert best
    return best


def best_search(
    candidate: Candidate,
    start: Settings,
    look: Callable[[Settings], Row],
    goal: Goal,
    bar: float,
    doubt: float,
) -> Found:
    """Bisect the knob; then halve or double each other search parameter for as long as that pays."""
    searched = candidate.searched | {name: value for name, value in start.items() if name != candidate.knob}
    best = bisect(candidate, searched, start.get(candidate.knob or ""), look, goal, bar, doubt)
    for name in [name for name, value in searched.items() if type(value) is int and candidate.knob]:
        for factor in (0.5, 2) if best.good else (2,):
            for _ in range(3):
                value = max(1, int(best.params[name] * factor))
                if value == best.params[name] or (best.good and goal.cost(best.row) > 2 * bar):
                    break
                other = best
                with suppress(Declined):
                    knob = best.params[candidate.knob or ""] if best.good else None
                    limit = min(bar, goal.cost(best.row)) if best.good else bar
                    other = bisect(candidate, best.params | {name: value}, knob, look, goal, limit, doubt)
                cheaper = other.good and (not best.good or goal.cost(other.row) < 0.97 * goal.cost(best.row))
                if not cheaper and (best.good or other.row["recall"] <= best.row["recall"]):
                    break
                best = other
    return best

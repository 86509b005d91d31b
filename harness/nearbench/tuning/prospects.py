"""What can be said of a build before it is made, from a sample of the rows or from a similar build."""

import math
from dataclasses import dataclass, field, replace

from nearbench.index.protocol import Settings
from nearbench.results.goal import Goal
from nearbench.results.result import Measured
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.trial import CLEARLY, Found


@dataclass(eq=False)
class Prospect:
    """A guess only decides when a build is tried. It is dropped only for its `least_cost` or its `flaw`."""

    candidate: Candidate
    guess: float = math.inf  # at its cost
    least_cost: float = 0
    start: Settings = field(default_factory=dict)  # search settings to begin with
    index_bytes: float = 0  # a guess, on the low side
    build_s: float = 0  # likewise
    flaw: str | None = None  # why it cannot qualify
    sampled: bool = False

    @property
    def family(self) -> tuple[str | None, bool] | None:
        """Indexes that turn the same knob work alike, so a sample misjudges them alike."""
        return (self.candidate.knob, self.candidate.pca > 0) if self.sampled else None

    def hopeless(self, bar: float) -> str | None:
        """Why not to build, when the best so far costs `bar`."""
        if self.least_cost > bar:
            return f"dropped: {'a sample of the rows' if self.sampled else 'a similar build'} shows that it cannot win"
        return self.flaw


def from_sample(candidate: Candidate, found: Found, growth: float, goal: Goal) -> Prospect:
    """`found` was measured on rows that are `growth` times fewer."""
    cost = goal.cost(found.result).value
    size = found.result.build.index_bytes
    seconds = found.result.build.build_s
    flaw = None
    # Trained indexes have a fixed part, which may be most of what the sample shows.
    surely = max(1, growth / 10)
    if goal.excess(found.result.build.sure_bytes * surely, seconds * surely):
        flaw = "dropped: a sample of the rows shows that it would break a limit"
    elif not found.good and not candidate.knob:
        flaw = "dropped: it misses the target on a sample of the rows, and has nothing to turn up"
    # An index worth having gets about twice as costly on ten times the rows.
    guess = cost * growth**0.3 if found.good else math.inf
    least_cost = cost if found.good else cost * CLEARLY
    return Prospect(candidate, guess, least_cost, found.params, size * growth * 0.7, seconds * growth / 4, flaw, True)


def from_similar(candidate: Candidate, result: Measured, start: Settings, goal: Goal) -> Prospect:
    """A variation seldom gains much, so it waits for the other builds that may tie."""
    cost = goal.cost(result).value
    return Prospect(candidate, CLEARLY**2 * cost, cost / 1.1, start, build_s=result.build.build_s)


def behind_pca(candidate: Candidate, plain: Prospect, kept: float, gain: float, original_bytes: int) -> Prospect:
    """PCA keeps that share of the dimensions, and has made the exact scan `gain` times cheaper."""
    return replace(
        plain,
        candidate=candidate,
        # An index that reads few rows gains about a third of what a scan does, and never more.
        # Without re-ranking, nothing says that it can meet the goal at all.
        guess=plain.guess * 3 / gain if candidate.reranks else math.inf,
        least_cost=plain.least_cost / max(gain, 1) if candidate.reranks else plain.least_cost * kept,
        index_bytes=plain.index_bytes * kept + (original_bytes if candidate.reranks else 0),
        build_s=plain.build_s * kept,
        flaw=None,
    )

"""The tuner's search: which builds are worth trying, and when to stop.

The exact indexes go first, and set the bar. The others are tuned on a tenth of the rows. More rows
never make an index cheaper, so one that loses there to the best full build is dropped. The rest are
built in full, likeliest first, tuned on one part of the queries, and confirmed on the other part
while the build is still in memory.
"""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial

from nearbench.journal import Journal
from nearbench.plan import Plan
from nearbench.progress import Progress
from nearbench.report.verdict import Row, speed
from nearbench.text import share, size
from nearbench.truth import compute_truth
from nearbench.tuning.agenda import Agenda, Prospect
from nearbench.tuning.builds import Build, Ground, description_of, sample_of
from nearbench.tuning.candidates import Candidate, proposed, reduced, variations, without_pca
from nearbench.tuning.dimensions import Dimensions
from nearbench.tuning.goal import Goal
from nearbench.tuning.trial import CLEARLY, Abandoned, Found, Trial

NOT_REACHED = "not reached within the budget"
_FEWEST_ROWS_TO_SAMPLE = 20_000
_SAMPLE_QUERIES, _SEARCH_QUERIES = 400, 1000
# About how long a worker takes to start, and to start and confirm one point.
_START_UP_S, _LEAST_TRIAL_S = 0.3, 1.0
# Builds that lose are confirmed only until there are this many to show beside the winner.
_RUNNERS_UP = 2


def outline(row: Row) -> str:
    accuracy = f", accuracy {share(row['accuracy'])}" if "accuracy" in row else ""
    return (
        f"recall {share(row['recall'])} (at least {share(row['recall_low'])}){accuracy}, {speed(row, 'throughput')}, "
        f"{speed(row, 'latency')} a query, {size(row['index_bytes'])}, built in {row['build_s']:.2f} s"
    )


class Tuner:
    def __init__(self, plan: Plan, journal: Journal, goal: Goal, deadline: float) -> None:
        self._plan, self._journal, self._goal, self._deadline = plan, journal, goal, deadline
        self._problem, self._k = plan.problems[0], (plan.experiment.k or [])[0]
        self._truth = journal.truth(self._problem)
        # Most queries confirm: the narrower that interval, the less recall is bought only to be sure.
        self._split = min(_SEARCH_QUERIES, -(-self._problem.query_count // 4))
        self._agenda, self._files = Agenda(), ExitStack()
        self._dimensions = Dimensions(self._problem.columns, self._k)
        self.confirmed: list[Row] = []
        self.fates: dict[str, str] = {}

    def qualified(self) -> list[Row]:
        return sorted((row for row in self.confirmed if not self._goal.misses(row)), key=self._goal.cost)

    def _bar(self) -> float:
        return min(map(self._goal.cost, self.qualified()), default=math.inf)

    def _quick_bar(self) -> float:
        """The bar for a quick look. Small batches cost more for each query, so it allows what they cost the best."""
        return next((max(self._goal.cost(row), row["quick_cost"]) for row in self.qualified()), math.inf)

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    @cached_property
    def _full(self) -> Ground:
        return Ground(self._problem, self._truth, self._files.enter_context(self._problem.data_file()))

    @cached_property
    def _sample(self) -> Ground:
        sample = sample_of(self._problem, self._k, min(_SAMPLE_QUERIES, self._split))
        return Ground(sample, compute_truth(sample, self._k), self._files.enter_context(sample.data_file()))

    def _confirm(self, candidate: Candidate, build: Build, found: Found | None) -> Row:
        """Recall rises with the knob, so turning it up to the first rung that passes keeps the interval's meaning."""
        goal, span = self._goal, (self._split, self._problem.query_count)
        enough = len(self.qualified()) > _RUNNERS_UP
        bar, quick_bar = (self._bar(), self._quick_bar()) if enough else (math.inf, math.inf)
        if found and found.good and candidate.knob and goal.cost(found.row) <= CLEARLY * quick_bar:
            found = Trial(candidate, partial(build.look, span=span), goal, 1).turned_up(found.params, bar)
        if found and self.qualified() and (not found.good or goal.cost(found.row) > CLEARLY * quick_bar):
            raise Abandoned(f"dropped after a quick look: {outline(found.row)}")
        return build.record(found.params if found else candidate.searched, span, self._journal)

    def _try_in_full(self, prospect: Prospect) -> None:
        candidate, goal, bar, found = prospect.candidate, self._goal, self._bar(), None
        # The first answer is worth running over for.
        seconds = self._left() - _START_UP_S if self.confirmed else max(self._left(), 5)
        with closing(Build(self._plan, candidate, self._full, seconds)) as build:
            if candidate.knob or bar < math.inf:
                # It aims a little low, because confirming can turn the knob up but never down.
                doubt = 0.5 * math.sqrt(self._split / (self._problem.query_count - self._split))
                trial = Trial(candidate, partial(build.look, span=(0, self._split)), goal, doubt)
                found = trial.cheapest(prospect.start, self._quick_bar(), polish=True)
                self._agenda.learn(prospect, goal.cost(found.row) if found.good else max(goal.cost(found.row), bar))
                if Dimensions.series(candidate) and not goal.counts_memory:
                    self._follow_dimension(trial, found)
            row = self._confirm(candidate, build, found) | {"quick_cost": goal.cost(found.row) if found else 0}
        self.confirmed.append(row)
        self.fates[candidate.name] = "; ".join([outline(row), *goal.misses(row)])
        if not goal.misses(row) and (cost := goal.cost(row)) < 0.95 * bar:
            # A variation seldom gains much, so it waits for the other builds that may tie.
            near = Prospect(candidate, CLEARLY * cost, cost / 1.1, row["build_s"], found.params if found else {})
            for variation in variations(candidate, self._problem.columns):
                self._agenda.add(replace(near, candidate=variation))

    def _follow_dimension(self, trial: Trial, found: Found) -> None:
        candidate, rerank_share = trial.candidate, trial.share_of("rerank", found)
        if following := self._dimensions.following(candidate, found.params["rerank"], found.good, rerank_share):
            self._agenda.add(Prospect(following, 0))
            # Mostly re-ranking, it is far from its best: not worth confirming while there is time for the next.
            if rerank_share > 0.5 and self.qualified() and self._left() > 5 * _LEAST_TRIAL_S:
                raise Abandoned(f"dropped for pca={following.built['pca']} after a quick look: {outline(found.row)}")

    def _hopeless(self, prospect: Prospect) -> str | None:
        """While nothing qualifies, every build is worth a try."""
        if not self.qualified():
            return None
        bar = self._quick_bar() if prospect.sampled else self._bar()
        return prospect.hopeless(bar) or self._dimensions.ruled_out(prospect.candidate)

    def _drain(self, progress: Progress, share_of_budget: float, urgent_only: bool = False) -> None:
        stop, agenda = self._deadline - self._left() * (1 - share_of_budget) - _LEAST_TRIAL_S, self._agenda
        while any(not (urgent_only and p.guess) for p in agenda.waiting) and (
            time.monotonic() < stop or not self.fates
        ):
            prospect = agenda.take()
            try:
                if fate := self._hopeless(prospect):
                    raise Abandoned(fate)
                if self.qualified() and prospect.least_build_s > self._left():
                    raise Abandoned(NOT_REACHED)
                progress.begin(prospect.candidate.name)
                self._try_in_full(prospect)
            except Abandoned as fate:
                self.fates[prospect.candidate.name] = str(fate)

    def _on_sample(self, candidate: Candidate) -> Prospect:
        sample = self._sample.problem
        # Accuracy falls with fewer rows, so on the sample a fair recall stands in for it.
        goal = replace(self._goal, recall=self._goal.recall or 0.5, accuracy=None)
        with closing(Build(self._plan, candidate, self._sample, max(2, self._left() / 8))) as build:
            trial = Trial(candidate, partial(build.look, span=(0, sample.query_count)), goal, 0)
            found = trial.cheapest({}, self._quick_bar(), polish=False)
        cost, growth, flaw = goal.cost(found.row), self._problem.rows / sample.rows, None
        # Trained indexes have a fixed part, so size and time grow more slowly than the rows.
        least = {"index_bytes": found.row["index_bytes"] * growth * 0.7, "build_s": found.row["build_s"] * growth / 4}
        if goal.too_costly(least):
            flaw = "dropped: a sample of the rows shows that it would break a limit"
        elif not found.good and not found.params:
            flaw = "dropped: it misses the target on a sample of the rows, and has nothing to turn up"
        # An index worth having gets about twice as costly on ten times the rows.
        guess = cost * growth**0.3 if found.good and not flaw else math.inf
        least_cost = cost if found.good else cost * CLEARLY
        return Prospect(candidate, guess, least_cost, least["build_s"], found.params, flaw, sampled=True)

    def _behind_pca(self, plain: Prospect) -> Prospect:
        """The same index at the dimension that has served best so far."""
        goal, columns = self._goal, self._problem.columns
        pca, rerank, gain = columns // 3, 4 * self._k, 3.0
        if good := [row for row in self.confirmed if row["params"].get("pca") and goal.good_enough(row)]:
            best = min(good, key=goal.cost)
            pca, rerank = best["params"]["pca"], round(1.5 * (best["params"].get("rerank") or self._k))
            bare = [row for row in self.confirmed if row["index"] == best["index"] and not row["params"].get("pca")]
            gain = goal.cost(bare[0]) / goal.cost(best) if bare else gain
        elif self._dimensions.tried:
            gain = 1
        # An index that reads few rows gains about a third of what a scan does, and never more.
        guess, least_cost = plain.guess * 3 / gain, plain.least_cost / max(gain, 1)
        candidate = reduced(plain.candidate, pca, rerank)
        return Prospect(
            candidate, guess, least_cost, plain.least_build_s * pca / columns, plain.start, None, plain.sampled
        )

    def _time_to_screen(self) -> bool:
        """Screening is of no use without time for a build after it."""
        return self._left() > 2 * _LEAST_TRIAL_S

    def _screen(self, candidates: list[Candidate], reducible: list[Candidate], progress: Progress) -> list[Candidate]:
        """Put candidates on the agenda, with what a sample says of them. Return those that must wait."""
        stop = time.monotonic() + self._left() * 0.35
        for number, candidate in enumerate(candidates):
            if (number and time.monotonic() > stop) or not self._time_to_screen():
                return candidates[number:]
            prospect = Prospect(candidate)
            try:
                if self._problem.rows >= _FEWEST_ROWS_TO_SAMPLE:
                    progress.begin(f"sample: {candidate.name}")
                    prospect = self._on_sample(candidate)
                self._agenda.add(prospect)
            except Abandoned as fate:
                self.fates[candidate.name] = str(fate)
            if candidate in reducible:
                self._agenda.add(self._behind_pca(prospect))
        return []

    def search(self, progress: Progress) -> None:
        candidates, goal = list(proposed(self._plan)), self._goal
        reducible = without_pca(candidates, self._problem)
        # Exact indexes always qualify, so they set the bar that the sample is judged by.
        first = [c for c in candidates if description_of(self._plan, c).exact] or candidates[:1]
        first = [c for c in first if not (c.built.get("pca") and goal.counts_memory)]
        others = [candidate for candidate in candidates if candidate not in first]
        if goal.counts_memory:
            # Re-ranking keeps the original vectors, so only PCA without it can save memory.
            others += [replace(c, knob=None, values=(), searched={}) for c in candidates if c.knob == "rerank"]
        # An index with nothing to turn is one more exact search, and seldom wins.
        later = [candidate for candidate in others if not candidate.knob and not candidate.built.get("pca")]
        with self._files:
            begun = set[str | None]()
            for candidate in sorted(first, key=lambda candidate: "pca" in candidate.built):
                # One dimension is enough to start from: it points to the next.
                series = Dimensions.series(candidate)
                self._agenda.add(Prospect(candidate, math.inf if series and series in begun else 0))
                begun.add(series)
            self._drain(progress, 0.45, urgent_only=True)
            waiting = self._screen([candidate for candidate in others if candidate not in later], reducible, progress)
            waiting += later
            for candidate in first:
                if candidate in reducible:
                    self._agenda.add(self._behind_pca(Prospect(candidate)))
            self._drain(progress, 0.8 if waiting else 1)
            while waiting and self._time_to_screen():
                waiting = self._screen(waiting, reducible, progress)
                self._drain(progress, 0.8 if waiting else 1)
            self._drain(progress, 1)
        for prospect in [*self._agenda.waiting, *map(Prospect, waiting)]:
            self.fates.setdefault(prospect.candidate.name, self._hopeless(prospect) or NOT_REACHED)

"""The tuner's search: which builds are worth trying, and when to stop.

The exact indexes go first, and set the bar. The others are tuned on a tenth of the rows. More rows
never make an index cheaper, so one that loses there to the best full build is dropped. The rest are
built in full, likeliest first, tuned on one part of the queries, and confirmed on the other part
while the build is still in memory.
"""

import math
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial

from nearbench.base.progress import Task, progress
from nearbench.base.text import share, size
from nearbench.results.ranking import Row, speed
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan
from nearbench.tuning.agenda import Agenda
from nearbench.tuning.builds import Build, Ground, sample_of
from nearbench.tuning.candidates import Candidate, description_of, proposed, reduced, refitted, variations, without_pca
from nearbench.tuning.dimensions import Dimensions
from nearbench.tuning.goal import Goal
from nearbench.tuning.prospects import Prospect, behind_pca, from_sample, from_similar
from nearbench.tuning.trial import CLEARLY, Abandoned, Declined, Found, Trial
from nearbench.workloads.truth import compute_truth

NOT_REACHED = "not reached within the budget"
_FEWEST_ROWS_TO_SAMPLE = 20_000
_SAMPLE_QUERIES, _SEARCH_QUERIES = 400, 1000
# Starting a worker and confirming one point take about this long.
_LEAST_TRIAL_S = 1.0
# The most that a run without any answer goes over its budget: two builds get half of this each.
_GRACE_S = 10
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
        self._proposed = proposed(plan, self._k)
        self._agenda, self._files = Agenda(goal), ExitStack()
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

    def _build(self, candidate: Candidate, ground: Ground, seconds: float) -> closing[Build]:
        return closing(Build(self._plan, candidate, ground, seconds, self._deadline if self.confirmed else math.inf))

    def _confirm(self, candidate: Candidate, build: Build, found: Found | None) -> Row:
        """Recall rises with the knob, so turning it up to the first rung that passes keeps the interval's meaning."""
        goal, span = self._goal, (self._split, self._problem.query_count)
        enough = len(self.qualified()) > _RUNNERS_UP
        bar, quick_bar = (self._bar(), self._quick_bar()) if enough else (math.inf, math.inf)
        if found and candidate.knob and self._promising(found, quick_bar):
            found = Trial(candidate, partial(build.look, span=span), goal, 1).turned_up(found.params, bar)
        if found and self.qualified() and not self._promising(found, quick_bar):
            raise Abandoned(f"dropped after a quick look: {outline(found.row)}")
        return build.record(found.params if found else candidate.searched, span, self._journal)

    def _promising(self, found: Found, bar: float) -> bool:
        too_big = self.qualified() and self._goal.excess(found.row["index_bytes"], found.row["build_s"])
        return found.good and not too_big and self._goal.cost(found.row) <= CLEARLY * bar

    def _try_in_full(self, prospect: Prospect) -> None:
        candidate, goal, bar, found = prospect.candidate, self._goal, self._bar(), None
        with self._build(candidate, self._full, max(self._left(), 0.1 if self.confirmed else _GRACE_S / 2)) as build:
            if candidate.knob or bar < math.inf:
                # It aims a little low, because confirming can turn the knob up but never down.
                doubt = 0.5 * math.sqrt(self._split / (self._problem.query_count - self._split))
                trial = Trial(candidate, partial(build.look, span=(0, self._split)), goal, doubt)
                found, candidate = trial.cheapest(prospect.start, self._quick_bar(), polish=True), trial.candidate
                self._agenda.learn(prospect, goal.cost(found.row) if found.good else max(goal.cost(found.row), bar))
                if Dimensions.series(candidate) and not goal.counts_memory:
                    self._follow_dimension(trial, found)
            row = self._confirm(candidate, build, found)
        row["quick_cost"] = goal.cost(found.row) if found else 0
        self.confirmed.append(row)
        self.fates[candidate.name] = "; ".join([outline(row), *goal.misses(row)])
        if not goal.misses(row) and goal.cost(row) < 0.95 * bar:
            # Re-ranking only k rows finds no new ones.
            idle = [candidate.without_rerank()] if row["params"].get("rerank", math.inf) <= self._k else []
            for variation in (*idle, *variations(candidate, self._problem.columns)):
                self._agenda.add(from_similar(variation, row, found.params if found else {}, goal))

    def _follow_dimension(self, trial: Trial, found: Found) -> None:
        candidate, rerank_share = trial.candidate, trial.share_of("rerank", found)
        if following := self._dimensions.following(candidate, found.params["rerank"], found.good, rerank_share):
            self._agenda.add(Prospect(following, 0))
            # Mostly re-ranking, it is far from its best: not worth confirming while there is time for the next.
            if rerank_share > 0.5 and found.params["rerank"] > 2 * self._k and self._has_time(5) and self.qualified():
                raise Abandoned(f"dropped for pca={following.built['pca']} after a quick look: {outline(found.row)}")

    def _hopeless(self, prospect: Prospect) -> str | None:
        """While nothing qualifies, every build is worth a try."""
        if not self.qualified():
            return None
        bar = self._quick_bar() if prospect.sampled else self._bar()
        return prospect.hopeless(bar) or self._dimensions.ruled_out(prospect.candidate)

    def _has_time(self, trials: int) -> bool:
        return self._left() > trials * _LEAST_TRIAL_S

    def _drain(self, task: Task, share_of_budget: float, urgent_only: bool = False) -> None:
        stop, agenda = self._deadline - self._left() * (1 - share_of_budget) - _LEAST_TRIAL_S, self._agenda
        while any(not (urgent_only and prospect.guess) for prospect in agenda.waiting):
            # The first answer is worth running over for.
            if time.monotonic() > stop and self.fates and (self.confirmed or self._left() < -_GRACE_S / 2):
                return
            prospect = agenda.take()
            try:
                if fate := self._hopeless(prospect):
                    raise Abandoned(fate)
                if self.qualified() and prospect.build_s > self._left():
                    raise Abandoned(NOT_REACHED)
                task.follow_clock()
                task.begin(prospect.candidate.name)
                self._try_in_full(prospect)
            except Abandoned as fate:
                self.fates[prospect.candidate.name] = str(fate)
                if isinstance(fate, Declined):
                    self._after_failure(prospect, str(fate))

    def _after_failure(self, prospect: Prospect, reason: str) -> None:
        """A proposed build that fails is news. One that the tuner made up may only need other settings."""
        if prospect.candidate.key in {candidate.key for candidate in self._proposed}:
            progress.say(f"leaving out {prospect.candidate.name}: {reason}")
        else:
            for candidate in refitted(self._plan, prospect.candidate, self._k):
                self._agenda.add(replace(prospect, candidate=candidate))

    def _on_sample(self, candidate: Candidate) -> Prospect:
        sample = self._sample.problem
        # Accuracy falls with fewer rows, so on the sample a fair recall stands in for it.
        goal = replace(self._goal, recall=self._goal.recall or 0.5, accuracy=None)
        with self._build(candidate, self._sample, max(2, self._left() / 8)) as build:
            trial = Trial(candidate, partial(build.look, span=(0, sample.query_count)), goal, 0)
            found = trial.cheapest({}, self._quick_bar(), polish=False)
        return from_sample(trial.candidate, found, self._problem.rows / sample.rows, goal)

    def _add_behind_pca(self, plain: Prospect) -> None:
        """The same index behind PCA. It reads fewer rows than a scan, so it can afford more dimensions."""
        goal, columns = self._goal, self._problem.columns
        pca, rerank, gain = columns // 3, 4 * self._k, 1.0 if self._dimensions.tried else 3.0
        if good := [row for row in self.confirmed if "pca" in row["params"] and goal.good_enough(row)]:
            best = min(good, key=goal.cost)
            pca, rerank = best["params"]["pca"], max(2 * self._k, best["params"].get("rerank", 0))
            pca = max(pca, min(2 * pca, columns // 2) // 16 * 16)
            bare = [row for row in self.confirmed if row["index"] == best["index"] and "pca" not in row["params"]]
            gain = goal.cost(bare[0]) / goal.cost(best) if bare else 3
        candidate = reduced(plain.candidate, pca, rerank, self._k)
        original_bytes = self._problem.rows * columns * min(4, self._problem.arrays[0].itemsize)
        for each in self._and_lean([candidate]):
            self._agenda.add(behind_pca(each, plain, pca / columns, gain, original_bytes))

    def _and_lean(self, candidates: list[Candidate]) -> list[Candidate]:
        """Re-ranking keeps the original vectors, so where memory counts, each build is also tried without it."""
        lean = [candidate.without_rerank() for candidate in candidates if self._goal.counts_memory]
        return list({candidate.key: candidate for candidate in (*candidates, *lean)}.values())

    def _screen(self, candidates: list[Candidate], reducible: list[Candidate], task: Task) -> list[Candidate]:
        """Put candidates on the agenda, with what a sample says of them. Return those that must wait."""
        stop = time.monotonic() + self._left() * 0.35
        for number, candidate in enumerate(candidates):
            if number and time.monotonic() > stop and self._has_time(2):
                return candidates[number:]
            prospect = Prospect(candidate)
            # A sample is of no use without time for a build after it.
            if self._problem.rows >= _FEWEST_ROWS_TO_SAMPLE and self._has_time(2):
                task.follow_clock()
                task.begin(f"sample: {candidate.name}")
                # What fails or is slow on few rows may yet work on all of them. It goes last.
                with suppress(Abandoned):
                    prospect = self._on_sample(candidate)
            self._agenda.add(prospect)
            if candidate in reducible:
                self._add_behind_pca(prospect)
        return []

    def search(self, task: Task) -> None:
        candidates = self._and_lean(self._proposed)
        reducible = without_pca(candidates, self._problem)
        # Exact indexes always qualify, so they set the bar that the sample is judged by.
        first = [c for c in candidates if description_of(self._plan, c.index).exact] or candidates[:1]
        first = [c for c in first if not ("pca" in c.built and self._goal.counts_memory)]
        others = [candidate for candidate in candidates if candidate not in first]
        # An index with nothing to turn is mostly one more exact search, and seldom wins.
        later = [candidate for candidate in others if not candidate.knob and "pca" not in candidate.built]
        with self._files:
            begun = set[str | None]()
            for candidate in sorted(first, key=lambda candidate: "pca" in candidate.built):
                # One dimension is enough to start from: it points to the next.
                series = Dimensions.series(candidate)
                self._agenda.add(Prospect(candidate, math.inf if series and series in begun else 0))
                begun.add(series)
            self._drain(task, 0.45, urgent_only=True)
            waiting = self._screen([c for c in others if c not in later], reducible, task) + later
            for candidate in first:
                if candidate in reducible:
                    self._add_behind_pca(Prospect(candidate))
            while waiting:
                self._drain(task, 0.8)
                waiting = self._screen(waiting, reducible, task)
            self._drain(task, 1)
        for prospect in self._agenda.waiting:
            self.fates.setdefault(prospect.candidate.name, self._hopeless(prospect) or NOT_REACHED)

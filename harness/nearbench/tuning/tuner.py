"""The tuner's search: which builds are worth trying, and when to stop.

The exact indexes go first, and set the bar. The others are tuned on a tenth of the rows. More rows
never make an index cheaper, so one that loses there to the best full build is dropped. The rest are
built in full, likeliest first, tuned on one part of the queries, and confirmed on the other part
while the build is still in memory.
"""

import math
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial

from nearbench.base.errors import InputError
from nearbench.base.progress import Task, progress
from nearbench.index.protocol import Settings
from nearbench.index.settings import RERANK, Wrappers
from nearbench.report.texts import outline
from nearbench.results.goal import Goal
from nearbench.results.point import PointId
from nearbench.results.ranking import ranked
from nearbench.results.result import Measured
from nearbench.running.executor import LocalExecutor
from nearbench.running.inputs import Inputs
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan
from nearbench.running.rounds import Contest
from nearbench.tuning.agenda import Agenda
from nearbench.tuning.builds import Ground, KeptBuild, sample_of
from nearbench.tuning.candidates import Candidate, proposed, reduced, refitted, variations, without_pca
from nearbench.tuning.dimensions import Dimensions
from nearbench.tuning.prospects import Prospect, behind_pca, from_sample, from_similar
from nearbench.tuning.reasons import reason
from nearbench.tuning.trial import CLEARLY, Abandoned, Declined, Found, Trial

NOT_REACHED = "not reached within the budget"
_FEWEST_ROWS_TO_SAMPLE = 20_000
_SAMPLE_QUERIES = 400
_SEARCH_QUERIES = 1000
# Starting a worker and confirming one point take about this long.
_LEAST_TRIAL_S = 1.0
# The most that a run without any answer goes over its budget: two builds get half of this each.
_GRACE_S = 10
# Builds that lose are confirmed only until there are this many to show beside the winner.
_RUNNERS_UP = 2
# The end of the budget is kept for timing the contenders again.
_SHARE_FOR_ROUNDS = 0.1
# As a guess at a build's cost, it puts the build before all others.
_URGENT = 0


class Tuner:
    def __init__(self, plan: Plan, journal: Journal, goal: Goal, deadline: float) -> None:
        self._plan = plan
        self._journal = journal
        self._goal = goal
        self._end = deadline
        self._deadline = deadline - _SHARE_FOR_ROUNDS * max(0, deadline - time.monotonic())
        self._problem = plan.problems[0]
        self._k = plan.ks[0]
        # Most queries confirm: the narrower that interval, the less recall is bought only to be sure.
        queries = len(plan.workloads[0].asked(self._problem))
        self._searching = range(min(_SEARCH_QUERIES, math.ceil(queries / 4)))
        self._confirming = range(len(self._searching), queries)
        self._proposed = proposed(plan, self._k)
        self._agenda = Agenda(goal)
        self._executor = LocalExecutor()
        # With the memory as objective, the rounds are there to give the winner's speed its interval.
        self._contest = Contest(journal, [goal], plan.experiment.rounds, plan.experiment.search_time)
        self._dimensions = Dimensions(self._problem.columns, self._k)
        self._quick_costs: dict[PointId, float] = {}
        self._names: dict[PointId, str] = {}  # of the builds behind the confirmed points
        self.confirmed: list[Measured] = []
        self.fates: dict[str, str] = {}

    def qualified(self) -> list[Measured]:
        return ranked(self.confirmed, self._goal)

    def params_of(self, result: Measured) -> Settings:
        return self._contest.params_of(result.point)

    def _cost(self, result: Measured) -> float:
        return self._goal.cost(result).value

    def _to_beat(self, candidate: Candidate | None) -> list[Measured]:
        """None for the first outside library, so that the verdict can name one beside a winner of our own."""
        ours = self._journal.manifest.in_house
        qualified = self.qualified()
        if candidate and candidate.index not in ours and all(result.point.index in ours for result in qualified):
            return []
        return qualified

    def _bar(self, candidate: Candidate) -> float:
        """The cost of the best so far."""
        qualified = self._to_beat(candidate)
        return self._cost(qualified[0]) if qualified else math.inf

    def _quick_bar(self, candidate: Candidate | None = None) -> float:
        """A quick look's small batch costs more for each query, so it is held against the best's own quick look."""
        qualified = self._to_beat(candidate)
        return max(self._cost(qualified[0]), self._quick_costs.get(qualified[0].point, 0)) if qualified else math.inf

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    @cached_property
    def _full(self) -> Ground:
        inputs = self._plan.inputs[0]
        truth = self._journal.truth(inputs, self._plan.workloads[0])
        return Ground(inputs, truth, self._executor.file_of(inputs))

    @cached_property
    def _sample(self) -> Ground:
        sample = sample_of(self._problem, self._k, min(_SAMPLE_QUERIES, len(self._searching)))
        try:
            inputs = Inputs(sample, self._plan.workloads)
        except InputError as error:  # a filter that none of these rows pass
            raise Abandoned(str(error)) from None
        truth = self._plan.workloads[0].truth(sample, self._k)
        return Ground(inputs, truth, self._executor.file_of(inputs))

    def _build(self, candidate: Candidate, ground: Ground, seconds: float) -> KeptBuild:
        """Only the first answer is worth running over the budget for."""
        return KeptBuild(self._plan, candidate, ground, seconds, self._deadline if self.confirmed else math.inf)

    def _confirm(self, candidate: Candidate, build: KeptBuild, found: Found | None) -> Measured:
        """Recall rises with the knob, so turning it up to the first rung that passes keeps the interval's meaning."""
        has_runners_up = len(self.qualified()) > _RUNNERS_UP
        bar = self._bar(candidate) if has_runners_up else math.inf
        quick_bar = self._quick_bar(candidate) if has_runners_up else math.inf
        if found and candidate.knob and self._promising(found, quick_bar):
            trial = Trial(candidate, partial(build.look, queries=self._confirming), self._goal)
            found = trial.turned_up(found.params, bar)
        if found and self.qualified() and not self._promising(found, quick_bar):
            raise Abandoned(f"dropped after a quick look: {outline(found.result)}")
        params = found.params if found else candidate.searched
        result = build.record(params, self._confirming, self._journal, self._contest)
        build.let_wait(result, self._executor, self._contest)
        return result

    def _promising(self, found: Found, bar: float) -> bool:
        too_big = self.qualified() and self._goal.excess(found.result.build.sure_bytes, found.result.build.build_s)
        return found.good and not too_big and self._cost(found.result) <= CLEARLY * bar

    def _try_in_full(self, prospect: Prospect) -> None:
        candidate = prospect.candidate
        goal = self._goal
        bar = self._bar(candidate)
        found = None
        with self._build(candidate, self._full, max(self._left(), _GRACE_S / 2)) as build:
            if candidate.knob or bar < math.inf:
                # It aims a little low, because confirming can turn the knob up but never down.
                aim = replace(goal, caution=0.5 * math.sqrt(len(self._searching) / len(self._confirming)))
                trial = Trial(candidate, partial(build.look, queries=self._searching), aim)
                found = trial.cheapest(prospect.start, self._quick_bar(candidate), polish=True)
                candidate = trial.candidate
                cost = self._cost(found.result)
                self._agenda.learn(prospect, cost if found.good else max(cost, bar))
                if Dimensions.series(candidate) and not goal.counts_memory:
                    self._follow_dimension(trial, found)
            result = self._confirm(candidate, build, found)
        if found:
            self._quick_costs[result.point] = self._cost(found.result)
        self.confirmed.append(result)
        self._names[result.point] = candidate.name
        self.fates[candidate.name] = outline(result)
        if goal.allows(result) and self._cost(result) < 0.95 * bar and result is self.qualified()[0]:
            # Re-ranking only k rows finds no new ones.
            idle = [candidate.without_rerank()] if 0 < result.point.wrappers.rerank <= self._k else []
            for variation in (*idle, *variations(candidate, self._problem.columns)):
                self._agenda.add(from_similar(variation, result, found.params if found else {}, goal))
        if not self.qualified() and goal.good_enough(result):
            self._add_narrower(candidate, result.build.sure_bytes)

    def _add_narrower(self, candidate: Candidate, index_bytes: int) -> None:
        """Reduced rows that are too large may fit with fewer dimensions, unless the originals are kept too."""
        limit = self._goal.max_memory
        if limit and index_bytes > limit and not candidate.reranks:
            pca = math.floor(0.9 * candidate.pca * limit / index_bytes)
            if pca:
                self._agenda.add(Prospect(replace(candidate, pca=pca)))

    def _follow_dimension(self, trial: Trial, found: Found) -> None:
        candidate = trial.candidate
        rerank_share = trial.share_of(RERANK, found)
        if following := self._dimensions.following(candidate, found.params[RERANK], found.good, rerank_share):
            self._agenda.add(Prospect(following, _URGENT))
            # Mostly re-ranking, it is far from its best: not worth confirming while there is time for the next.
            if rerank_share > 0.5 and found.params[RERANK] > 2 * self._k and self._has_time(5) and self.qualified():
                raise Abandoned(f"dropped for pca={following.pca} after a quick look: {outline(found.result)}")

    def _hopeless(self, prospect: Prospect) -> str | None:
        """While nothing qualifies, every build is worth a try."""
        if not self.qualified():
            return None
        candidate = prospect.candidate
        bar = self._quick_bar(candidate) if prospect.sampled else self._bar(candidate)
        return prospect.hopeless(bar) or self._dimensions.ruled_out(candidate)

    def _has_time(self, trials: int) -> bool:
        return self._left() > trials * _LEAST_TRIAL_S

    def _drain(self, task: Task, share_of_budget: float, urgent_only: bool = False) -> None:
        stop = self._deadline - self._left() * (1 - share_of_budget) - _LEAST_TRIAL_S
        agenda = self._agenda
        while any(prospect.guess == _URGENT or not urgent_only for prospect in agenda.waiting):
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
        sample = self._sample.inputs.problem
        # Accuracy falls with fewer rows, so on the sample a fair recall stands in for it.
        goal = replace(self._goal, recall=self._goal.recall or 0.5, accuracy=None, ndcg=None, caution=0)
        with self._build(candidate, self._sample, max(2, self._left() / 8)) as build:
            trial = Trial(candidate, partial(build.look, queries=range(self._sample.truth.ids.shape[-2])), goal)
            found = trial.cheapest({}, self._quick_bar(), polish=False)
        return from_sample(trial.candidate, found, self._problem.rows / sample.rows, goal)

    def _add_behind_pca(self, plain: Prospect) -> None:
        """The same index behind PCA. It reads fewer rows than a scan, so it can afford more dimensions."""
        goal = self._goal
        columns = self._problem.columns
        wrappers = Wrappers(pca=columns // 3, rerank=4 * self._k)
        gain = 1.0 if self._dimensions.tried else 3.0
        if good := [result for result in self.confirmed if result.point.wrappers.pca and goal.good_enough(result)]:
            best = min(good, key=self._cost)
            its = best.point.wrappers
            wrappers = Wrappers(max(its.pca, min(2 * its.pca, columns // 2) // 16 * 16), max(2 * self._k, its.rerank))
            same_index = [result for result in self.confirmed if result.point.index == best.point.index]
            bare = [result for result in same_index if not result.point.wrappers.pca]
            gain = self._cost(bare[0]) / self._cost(best) if bare else 3
        candidate = reduced(plain.candidate, wrappers, self._k)
        original_bytes = self._problem.rows * columns * min(4, self._problem.vectors.itemsize)
        for each in self._and_lean([candidate]):
            self._agenda.add(behind_pca(each, plain, wrappers.pca / columns, gain, original_bytes))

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

    def search(self) -> None:
        """However it ends, `confirmed` and `fates` then say what became of every build."""
        try:
            with closing(self._executor), progress.task(max(self._end - time.monotonic(), 0.001)) as task:
                self._try_builds(task)
                self._executor.deadline = self._end
                task.follow_clock()
                self._contest.hold_rounds(self._executor, task, self._end)
        finally:
            self.confirmed = list(self._contest.results().values())
            qualified = self.qualified()
            reasons = {
                self._names.get(result.point, result.point.name): reason(
                    result, next(iter(qualified), None), self._goal
                )
                for result in (*qualified, *self.confirmed)
            }
            self.fates = reasons | self.fates | reasons
            for prospect in self._agenda.waiting:
                self.fates.setdefault(prospect.candidate.name, self._hopeless(prospect) or NOT_REACHED)
            for candidate in self._proposed:
                self.fates.setdefault(candidate.name, NOT_REACHED)

    def _try_builds(self, task: Task) -> None:
        candidates = self._and_lean(self._proposed)
        reducible = without_pca(candidates, self._problem)
        # Exact indexes always qualify, so they set the bar that the sample is judged by.
        first = [c for c in candidates if self._plan.description_of(c.index, c.built).traits.exact] or candidates[:1]
        first = [c for c in first if not (c.pca and self._goal.counts_memory)]
        others = [candidate for candidate in candidates if candidate not in first]
        # An index with nothing to turn is mostly one more exact search, and seldom wins.
        later = [candidate for candidate in others if not candidate.knob and not candidate.pca]
        begun: set[str | None] = set()
        for candidate in sorted(first, key=lambda candidate: candidate.pca > 0):
            # One dimension is enough to start from: it points to the next.
            series = Dimensions.series(candidate)
            self._agenda.add(Prospect(candidate, math.inf if series and series in begun else _URGENT))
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

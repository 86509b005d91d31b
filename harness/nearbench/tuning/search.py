"""The tuner's search: which build to try next, and when to stop.

Every build is first tuned on a tenth of the rows. More rows never make an index cheaper, so one that
loses there to the best full build is dropped. The others are built in full, likeliest first, tuned
on one part of the queries, and confirmed on the other part while the build is still in memory.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from typing import IO

import numpy as np

from nearbench.catalog import Description
from nearbench.data.dataset import Dataset
from nearbench.journal import Journal
from nearbench.measure.job import Search, run_job
from nearbench.plan import Plan, make_point
from nearbench.problem import Problem, Source
from nearbench.progress import Progress
from nearbench.protocol import Settings
from nearbench.record import Record
from nearbench.report.verdict import Row, point_name, speed
from nearbench.scores import score
from nearbench.text import share, size
from nearbench.truth import add_distances, compute_truth
from nearbench.tuning.candidates import Candidate, proposed, reduced, variations
from nearbench.tuning.goal import Goal
from nearbench.tuning.trial import CLEARLY, Abandoned, Declined, Found, best_search

NOT_REACHED = "not reached within the budget"
_FEWEST_ROWS_TO_SAMPLE = 20_000
_SAMPLE_QUERIES, _SEARCH_QUERIES = 400, 1000
# Starting a worker and confirming one point take about this long.
_LEAST_TRIAL_S = 0.7


def outline(row: Row) -> str:
    accuracy = f", accuracy {share(row['accuracy'])}" if "accuracy" in row else ""
    return (
        f"recall {share(row['recall'])} (at least {share(row['recall_low'])}){accuracy}, {speed(row, 'throughput')}, "
        f"{speed(row, 'latency')} a query, {size(row['index_bytes'])}, built in {row['build_s']:.2f} s"
    )


class Tuner:
    def __init__(self, plan: Plan, journal: Journal, goal: Goal, deadline: float) -> None:
        self._plan, self._journal, self._goal, self._deadline = plan, journal, goal, deadline
        self._problem, experiment = plan.problems[0], plan.experiment
        self._k, self._threads = (experiment.k or [])[0], (experiment.threads or [])[0]
        self._truth = journal.truth(self._problem)
        self._split = min(_SEARCH_QUERIES, self._problem.query_count // 2)
        self._queue: list[tuple[float, int, Candidate, Found | None]] = []
        self._order, self._seen = count(), set[str]()
        self._sampled: dict[str, float] = {}
        self.confirmed: list[Row] = []
        self.fates: dict[str, str] = {}

    def qualified(self) -> list[Row]:
        return sorted((row for row in self.confirmed if not self._goal.misses(row)), key=self._goal.cost)

    def _bar(self) -> float:
        return min(map(self._goal.cost, self.qualified()), default=math.inf)

    def _description(self, candidate: Candidate) -> Description:
        return self._plan.descriptions[self._plan.experiment.locate(candidate.index)]

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def _built(
        self, candidate: Candidate, problem: Problem, truth: Record, data: IO[bytes], seconds: float
    ) -> Iterator[Callable[..., Row]]:
        """A function that measures search settings, all on one build."""
        experiment = self._plan.experiment.model_copy()
        experiment.timeout, experiment.search_time = (
            min(experiment.timeout, seconds),
            min(experiment.search_time, max(0.2, seconds / 12), 2),
        )
        description, asked = self._description(candidate), list[Search]()
        with ExitStack() as stack:
            outcomes = None

            def measure(params: Settings, span: tuple[int, int], confirming: bool = False) -> Row:
                nonlocal outcomes
                if self._left() < 0 and not confirming:
                    raise Abandoned("the budget ran out")
                point = make_point(
                    experiment,
                    problem,
                    candidate.index,
                    description,
                    candidate.built | params,
                    self._k,
                    self._threads,
                    span,
                )
                if point.refusal:
                    raise Abandoned(point.refusal[1])
                asked.append(replace(point.search, quick=not confirming))
                outcomes = outcomes or stack.enter_context(closing(run_job(point.job, iter(asked.pop, None), data)))
                outcome = next(outcomes)
                if outcome.facts["status"] != "ok":
                    late = outcome.facts["status"] == "timeout" and experiment.timeout == seconds
                    failure = Declined if outcome.facts["status"] == "unsupported" else Abandoned
                    raise failure("too slow for the budget" if late else outcome.facts["error"])
                if confirming:
                    outcome = self._journal.add(point, outcome)
                else:
                    add_distances(problem, outcome)
                return score(outcome, truth) | {
                    "rows": problem.rows,
                    "index": candidate.index,
                    "params": point.params,
                    "name": point_name(candidate.index, point.params),
                }

            yield measure

    def _enqueue(self, candidate: Candidate, priority: float, hint: Found | None) -> None:
        if candidate.key not in self._seen:
            self._seen.add(candidate.key)
            heapq.heappush(self._queue, (priority, next(self._order), candidate, hint))

    def _outgrows(self, row: Row) -> bool:
        """Trained indexes have a fixed part, so size and time grow more slowly than the rows."""
        growth = self._problem.rows / row["rows"]
        grown = {"index_bytes": row["index_bytes"] * growth * 0.7, "build_s": row["build_s"] * growth / 4}
        return bool(self._goal.too_costly(grown))

    def _hopeless(self, hint: Found) -> str | None:
        """Why not to build, judging by the candidate on a sample, or by the build that it varies."""
        row, goal, growth = hint.row, self._goal, self._problem.rows / hint.row["rows"]
        if self._bar() == math.inf:
            return None
        if growth == 1:
            overtaken = goal.cost(row) > 1.1 * self._bar() or row["build_s"] > self._left()
            return "dropped: it varies a build that was overtaken, or would take too long" if overtaken else None
        if goal.cost(row) > self._bar() * (1 if hint.good else 1 / CLEARLY):
            return "dropped: on a sample of the rows it is already no better than the best"
        if not hint.good and not hint.params:
            return "dropped: it misses the target on a sample of the rows, and has nothing to turn up"
        if self._outgrows(row):
            return "dropped: a sample of the rows shows that it would break a limit"
        return "too slow to build in what is left of the budget" if row["build_s"] * growth / 3 > self._left() else None

    def _confirm(self, candidate: Candidate, found: Found, measure: Callable[..., Row]) -> Row:
        """Recall rises with the knob, so stepping up to the first rung that passes keeps the interval's meaning."""
        span, ladder = (self._split, self._problem.query_count), candidate.ladder() if candidate.knob else []
        higher = ladder[ladder.index(found.params[candidate.knob]) + 1 :] if candidate.knob and found.good else []
        row = measure(found.params, span, confirming=True)
        for value in [higher[step] for step in (0, 1, 3, 6, 11, 19) if step < len(higher)]:
            if self._goal.good_enough(row) or self._left() < 0 or self._goal.cost(row) > self._bar():
                break
            row = measure(found.params | {candidate.knob: value}, span, confirming=True)
        return row

    def _try_in_full(self, candidate: Candidate, hint: Found | None, data: IO[bytes]) -> None:
        goal, bar = self._goal, self._bar()
        # The first answer is worth running over for.
        seconds = self._left() + 0.3 if self.confirmed else max(self._left(), 5)
        # The confirming queries are more, and their interval narrower, by this much.
        doubt = min(1, math.sqrt(self._split / (self._problem.query_count - self._split)))
        with self._built(candidate, self._problem, self._truth, data, seconds) as measure:
            found = Found({}, {}, True)
            if candidate.knob or bar < math.inf:
                found = best_search(
                    candidate,
                    hint.params if hint else {},
                    lambda params: measure(params, (0, self._split)),
                    goal,
                    bar,
                    doubt,
                )
                if bar < math.inf and (
                    not found.good or (goal.cost(found.row) > CLEARLY * bar and len(self.qualified()) > 2)
                ):
                    raise Abandoned(f"dropped after a quick look: {outline(found.row)}")
            row = self._confirm(candidate, replace(found, params=candidate.searched | found.params), measure)
        self.confirmed.append(row)
        self.fates[candidate.name] = "; ".join([outline(row), *goal.misses(row)])
        if not goal.misses(row) and goal.cost(row) < 0.95 * bar:
            for variation in variations(candidate, self._problem.columns):
                self._enqueue(variation, goal.cost(row) * 0.7, Found(found.params, row, True))

    def _sample(self) -> Problem:
        vectors, queries = self._problem.arrays
        size = max(self._k, min(max(self._problem.rows // 10, 5000), 20_000))
        rows = np.sort(np.random.default_rng(0).choice(len(vectors), size, replace=False))
        asked = slice(min(_SAMPLE_QUERIES, self._split))
        return Problem(Source(Dataset(vectors[rows], queries[asked]), None, 0), "none", self._problem.metric)

    def _screen(self, candidates: list[Candidate], progress: Progress) -> list[Candidate]:
        """Queue candidates in the order of their cost on a sample of the rows. Return those that must wait."""
        if self._problem.rows < _FEWEST_ROWS_TO_SAMPLE:
            for candidate in candidates:
                self._enqueue(candidate, math.inf, None)
            return []
        sample, stop = self._sample(), time.monotonic() + self._left() * 0.35
        truth = compute_truth(sample, self._k)
        # Accuracy falls with fewer rows, so on the sample a fair recall stands in for it.
        goal = replace(self._goal, recall=self._goal.recall or 0.5, accuracy=None)
        with sample.data_file() as data:
            for number, candidate in enumerate(candidates):
                if number and time.monotonic() > stop:
                    return candidates[number:]
                progress.begin(f"sample: {candidate.name}")
                try:
                    with self._built(candidate, sample, truth, data, max(2, self._left() / 8)) as measure:
                        found = best_search(
                            candidate,
                            {},
                            lambda params: measure(params, (0, sample.query_count)),
                            goal,
                            self._bar(),
                            0,
                        )
                    self._sampled[candidate.key] = goal.cost(found.row)
                    likely = found.good and not self._outgrows(found.row)
                    self._enqueue(candidate, goal.cost(found.row) if likely else math.inf, found)
                except Abandoned as fate:
                    self.fates[candidate.name] = str(fate)
        return []

    def _wrong_way(self, candidate: Candidate) -> bool:
        """A build that re-ranks few rows has dimensions to spare, and one that re-ranks many has too few."""
        pca = candidate.built.get("pca")
        for row in self.confirmed if pca and candidate.knob == "rerank" else ():
            other, rerank = row["params"].get("pca"), row["params"].get("rerank")
            if other and rerank and row["index"] == candidate.index:
                spare = rerank <= 2 * self._k and self._goal.good_enough(row)
                if (pca > other and spare) or (pca < other and rerank >= 8 * self._k):
                    return True
        return False

    def _drain(self, data: IO[bytes], progress: Progress, share_of_budget: float) -> None:
        stop = self._deadline - self._left() * (1 - share_of_budget) - _LEAST_TRIAL_S
        while self._queue and (time.monotonic() < stop or not self.fates):
            _, _, candidate, hint = heapq.heappop(self._queue)
            try:
                if hint and (fate := self._hopeless(hint)):
                    raise Abandoned(fate)
                if self._wrong_way(candidate):
                    raise Abandoned("dropped: another build shows that the best dimension lies the other way")
                progress.begin(candidate.name)
                self._try_in_full(candidate, hint, data)
            except Abandoned as fate:
                self.fates[candidate.name] = str(fate)

    def _with_pca(self, candidates: list[Candidate]) -> list[Candidate]:
        """Every index again behind PCA, at the dimension that has served best so far."""
        columns, pca, rerank = self._problem.columns, self._problem.columns // 3, 4 * self._k
        if columns < 24 or self._problem.metric in ("manhattan", "chebyshev"):
            return []
        tried = [row for row in self.confirmed if row["params"].get("pca") and self._goal.good_enough(row)]
        if tried:
            best = min(tried, key=self._goal.cost)["params"]
            pca, rerank = best["pca"], 2 * (best.get("rerank") or self._k)
        swept = {
            (c.index, str({n: v for n, v in c.built.items() if n != "pca"})) for c in candidates if c.built.get("pca")
        }
        plain = [c for c in candidates if not c.built.get("pca") and (c.index, str(c.built)) not in swept]
        # PCA seldom gains more than fourfold, so the sample has ruled some out already.
        plain = [c for c in plain if self._sampled.get(c.key, 0) < 4 * self._bar()]
        plain.sort(key=lambda candidate: self._sampled.get(candidate.key, math.inf))
        lean = [replace(c, knob=None, values=(), searched={}) for c in candidates if c.knob == "rerank"]
        # Re-ranking keeps the original vectors, so only PCA without it can save memory.
        return [reduced(candidate, pca, rerank) for candidate in plain] + (lean if self._goal.counts_memory else [])

    def search(self, progress: Progress) -> None:
        candidates = list(proposed(self._plan))
        with self._problem.data_file() as data:
            # Exact indexes always qualify, so they set the bar that the sample is judged by.
            first = [candidate for candidate in candidates if self._description(candidate).exact] or candidates[:1]
            first = [c for c in first if not (c.built.get("pca") and self._goal.counts_memory)]
            for candidate in sorted(first, key=lambda candidate: "pca" in candidate.built):
                self._enqueue(candidate, 0, None)
            self._drain(data, progress, 0.35)
            # Any other index with nothing to turn is one more exact search, and seldom wins.
            others = [candidate for candidate in candidates if candidate not in first]
            waiting = self._screen([candidate for candidate in others if candidate.knob], progress)
            waiting = self._with_pca(candidates) + waiting + [candidate for candidate in others if not candidate.knob]
            # Where PCA has tripled the speed, the others get it before any is built without.
            if not self.confirmed or 3 * self._bar() > self._goal.cost(self.confirmed[0]):
                self._drain(data, progress, 0.5)
            while waiting and self._left() > _LEAST_TRIAL_S:
                waiting = self._screen(waiting, progress)
                self._drain(data, progress, 0.8 if waiting else 1)
            self._drain(data, progress, 1)
        untried = [*(entry[2] for entry in self._queue), *waiting]
        self.fates |= {candidate.name: NOT_REACHED for candidate in untried if candidate.name not in self.fates}

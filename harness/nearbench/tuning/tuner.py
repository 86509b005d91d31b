"""The tuner's search. `race` says which build is next, and `trial` finds its search settings.

More rows never make an index cheaper, so a build that loses on a sample to the best one on all the rows is dropped.
At the last stage a build is tuned on some of the queries, and confirmed on the others while it is still in memory.
"""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from nearbench.base.errors import InputError
from nearbench.base.progress import Task, progress
from nearbench.index.protocol import Settings
from nearbench.results.goal import Goal
from nearbench.results.point import PointId
from nearbench.results.ranking import ranked
from nearbench.results.result import Measured
from nearbench.running.executor import LocalExecutor
from nearbench.running.inputs import Inputs
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan
from nearbench.running.rounds import Contest
from nearbench.tuning import reasons
from nearbench.tuning.builds import Ground, KeptBuild, sample_of
from nearbench.tuning.candidates import Candidate, proposed, with_other_widths
from nearbench.tuning.race import FACTOR, NO_MARK, Entrant, Mark, Race, stage_sizes
from nearbench.tuning.trial import CLEARLY, Abandoned, Declined, Found, Trial

_MOST_SEARCH_QUERIES = 1000
# Starting a worker and confirming one point take about this long.
_LEAST_TRIAL_S = 1.0
# A search that has no answer when its time is up gets this many more builds, of this long each.
_LATE_BUILDS = 2
_LATE_BUILD_S = 5
# Kernels compile once on a machine, and a trial in which they do costs the budget nothing. There are few sets of them.
_MOST_COMPILATIONS = 5
_SHARE_FOR_ROUNDS = 0.1
_RECALL_FOR_NDCG = 0.5


@dataclass(frozen=True)
class _Confirmed:
    entrant: Entrant
    quick_cost: float  # on the search's own queries, whose smaller batch costs more for each


class Tuner:
    def __init__(self, plan: Plan, journal: Journal, goal: Goal, deadline: float) -> None:
        self._plan = plan
        self._journal = journal
        self._goal = goal
        self._end = deadline
        self._deadline = deadline - _SHARE_FOR_ROUNDS * max(0, deadline - time.monotonic())
        self._problem = plan.problems[0]
        self._sizes = stage_sizes(self._problem.rows, plan.ks[0])
        # Most queries confirm: the narrower that interval, the less recall is bought only to be sure.
        queries = len(plan.workloads[0].asked(self._problem))
        self._searching = range(min(_MOST_SEARCH_QUERIES, math.ceil(queries / 4)))
        self._confirming = range(len(self._searching), queries)
        self._race = Race()
        self._last_free_compilation = progress.compilations + _MOST_COMPILATIONS
        self._executor = LocalExecutor()
        self._contest = Contest(journal, [goal], plan.experiment.rounds, plan.experiment.search_time)
        self._grounds: dict[int, Ground] = {}
        self._behind: dict[PointId, _Confirmed] = {}
        self.confirmed: list[Measured] = []
        self.fates: dict[str, str] = {}

    def qualified(self) -> list[Measured]:
        return ranked(self.confirmed, self._goal)

    def params_of(self, result: Measured) -> Settings:
        return self._contest.params_of(result.point)

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def _is_memory_tight(self) -> bool:
        """Whether a plain copy of the rows would be too much."""
        rows_bytes = 4 * self._problem.rows * self._problem.columns
        return self._goal.objective == "memory" or (self._goal.max_memory or math.inf) < rows_bytes

    def _best_rival(self, entrant: Entrant) -> Measured | None:
        rivals = (each for each in self.qualified() if entrant.races_against(self._behind[each.point].entrant.is_ours))
        return next(rivals, None)

    def _bar(self, entrant: Entrant) -> float:
        rival = self._best_rival(entrant)
        return self._behind[rival.point].quick_cost if rival else math.inf

    def _ground(self, rows: int) -> Ground:
        if rows not in self._grounds:
            workload = self._plan.workloads[0]
            if rows == self._problem.rows:
                inputs = self._plan.inputs[0]
                truth = self._journal.truth(inputs, workload)
            else:
                inputs = Inputs(sample_of(self._problem, rows, len(self._searching)), [workload])
                truth = workload.truth(inputs.problem, self._plan.ks[0])
            self._grounds[rows] = Ground(inputs, truth, self._executor.file_of(inputs))
        return self._grounds[rows]

    def _build(self, candidate: Candidate, rows: int, seconds: float) -> KeptBuild:
        """Only the first answer is worth running over the budget for."""
        deadline = self._deadline if self.confirmed else math.inf
        return KeptBuild(self._plan, candidate, self._ground(rows), seconds, deadline)

    def _enter(self, candidates: list[Candidate]) -> None:
        """Re-ranking keeps the original vectors, so where memory counts, each build also enters without it."""
        lean = [candidate.without_rerank() for candidate in candidates if self._goal.counts_memory]
        for candidate in (*candidates, *lean):
            self._race.enter(Entrant(candidate, candidate.index in self._journal.manifest.in_house))

    def _mark(self, entrant: Entrant, found: Found, rows: int) -> None:
        """One that no rival beats in both cost and size is worth trying with other widths of PCA."""
        build = found.result.build
        # An index has a fixed part too, so a projection from a sample is taken on the low side.
        growth = max(1, self._problem.rows / rows / CLEARLY)
        mark = Mark(found.lack, self._goal.excess(build.sure_bytes * growth, build.build_s * growth), found.cost)
        entrant.marks.append(mark)
        entrant.start = found.params
        rivals = [other for other in self._race.rival_marks(entrant) if other is not mark and not other.lack]
        if not mark.lack and all(mark.cost < other.cost or mark.excess < other.excess for other in rivals):
            self._enter(with_other_widths(self._plan, entrant.candidate))

    def _goal_on_sample(self, rows: int) -> Goal:
        """Accuracy falls with fewer rows, so its target falls as exact search's does. A sample has no judgements."""
        goal = replace(self._goal, ndcg=None, caution=0)
        if goal.accuracy:
            on_sample, in_full = (self._ground(size).exact_accuracy for size in (rows, self._problem.rows))
            return replace(goal, accuracy=goal.accuracy * min(1, on_sample / in_full) if on_sample * in_full else None)
        return replace(goal, recall=goal.recall or _RECALL_FOR_NDCG)

    def _try_on_sample(self, entrant: Entrant, rows: int) -> None:
        began = time.monotonic()
        try:
            with self._build(entrant.candidate, rows, max(2 * _LEAST_TRIAL_S, self._left() / FACTOR)) as build:
                look = partial(build.look, queries=range(self._ground(rows).truth.ids.shape[-2]))
                found = Trial(entrant.candidate, look, self._goal_on_sample(rows), self._bar(entrant)).cheapest(
                    entrant.start
                )
        except Declined, InputError:  # the build or the filter may only need more rows
            entrant.marks.append(NO_MARK)
            return
        entrant.next_s = time.monotonic() - began + (FACTOR - 1) * found.result.build.build_s
        self._mark(entrant, found, rows)

    def _try_in_full(self, entrant: Entrant) -> None:
        rows = self._problem.rows
        rival = self._best_rival(entrant)
        bar = self._bar(entrant)
        # It aims a little low, because confirming can turn the knob up but never down.
        aim = replace(self._goal, caution=0.5 * math.sqrt(len(self._searching) / len(self._confirming)))
        with self._build(entrant.candidate, rows, max(self._left(), _LATE_BUILD_S)) as build:
            trial = Trial(entrant.candidate, partial(build.look, queries=self._searching), aim, bar)
            # With nothing to turn and nothing to beat, a quick look would decide nothing.
            quick = trial.cheapest(entrant.start) if entrant.candidate.knob or rival else None
            params = quick.params if quick else entrant.candidate.searched
            if quick and rival and quick.cost > CLEARLY * bar:
                raise Abandoned(reasons.outrun(quick.result, rival, self._goal))
            queries = self._confirming
            if quick and entrant.candidate.knob:
                # Recall rises with the knob, so the first rung that passes keeps the interval's meaning.
                confirming = replace(trial, look=partial(build.look, queries=queries), goal=self._goal)
                confirmed = confirming.turn_knob(params, only_up=True)
                params = confirmed.params
                queries = queries[: confirmed.result.answers.n_queries]  # as many as there was time for
            result = build.record(params, queries, self._journal, self._contest)
            build.let_wait(result, self._executor, self._contest)
        cost = self._goal.cost(result).value
        self.confirmed.append(result)
        self._behind[result.point] = _Confirmed(entrant, max(cost, quick.cost if quick else 0))
        self._mark(entrant, Found(params, result, self._goal.lack(result), cost), rows)

    def _try(self, entrant: Entrant, rows: int, task: Task) -> None:
        name = entrant.candidate.name
        task.follow_clock()
        task.begin(name if rows == self._problem.rows else f"{name}, on {rows:,} rows")
        try:
            if rows < self._problem.rows:
                self._try_on_sample(entrant, rows)
                return
            self._try_in_full(entrant)
        except Abandoned as fate:
            self.fates[name] = str(fate)
            if isinstance(fate, Declined):
                progress.say(f"leaving out {name}: {fate}")
        self._race.waiting.remove(entrant)

    def _drop_the_hopeless(self) -> None:
        for entrant in list(self._race.waiting):
            mark = entrant.marks[-1] if entrant.marks else NO_MARK
            if mark is NO_MARK or not self.qualified():
                continue
            rows = self._sizes[len(entrant.marks) - 1]
            rival = self._best_rival(entrant)
            if rival and mark.cost > CLEARLY * self._bar(entrant):
                fate = reasons.outrun_on_sample(rows, rival, self._goal)
            elif mark.lack:
                fate = reasons.inaccurate_on_sample(rows)
            elif mark.excess and len(entrant.marks) == len(self._sizes) - 1:  # only the last projection is trusted
                fate = reasons.over_limits_on_sample(rows)
            else:
                continue
            self.fates[entrant.candidate.name] = fate
            self._race.waiting.remove(entrant)

    def _give_back(self, entrant: Entrant, seconds: float) -> None:
        self._deadline += seconds
        self._end += seconds
        entrant.next_s = 0
        if self.fates.get(entrant.candidate.name) == reasons.TOO_SLOW:
            del self.fates[entrant.candidate.name]
            self._race.waiting.append(entrant)

    def _hold_race(self, task: Task) -> None:
        while self._left() > _LEAST_TRIAL_S and (entrant := self._race.choose(self._left())):
            began = time.monotonic()
            compilations = progress.compilations
            self._try(entrant, self._sizes[len(entrant.marks)], task)
            if compilations < progress.compilations <= self._last_free_compilation:
                self._give_back(entrant, time.monotonic() - began)
            self._drop_the_hopeless()
        for _ in range(_LATE_BUILDS):
            if not self.confirmed and (entrant := self._race.choose(math.inf)):
                self._try(entrant, self._problem.rows, task)

    def search(self) -> None:
        """However it ends, `confirmed` and `fates` then say what became of every build."""
        try:
            self._enter(proposed(self._plan, self._is_memory_tight))
            with closing(self._executor), progress.task(max(self._end - time.monotonic(), 0.001)) as task:
                self._hold_race(task)
                self._executor.deadline = self._end
                task.follow_clock()
                self._contest.hold_rounds(self._executor, task, self._end)
        finally:
            self.confirmed = [result for result in self._contest.results().values() if result.point in self._behind]
            qualified = self.qualified()
            standings = {
                self._behind[result.point].entrant.candidate.name: reasons.standing(result, qualified, self._goal)
                for result in (*qualified, *self.confirmed)
            }
            unreached = {entrant.candidate.name: reasons.NOT_REACHED for entrant in self._race.waiting}
            self.fates = standings | unreached | self.fates | standings

"""Updates: rows come and go by a runbook, and each checkpoint is scored against the rows that are live then."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from nearbench.base.arrays import Array, check_answers_fit
from nearbench.base.errors import InputError
from nearbench.base.hashing import digest
from nearbench.base.intervals import Estimate, share_interval
from nearbench.base.limits import available_cores
from nearbench.base.metrics import plain_distances
from nearbench.base.text import figure
from nearbench.data.naming import Names
from nearbench.data.problem import Problem, Targets
from nearbench.index.settings import SearchSettings
from nearbench.worker.drivers.runbook import Runbook
from nearbench.worker.drivers.updates import MOST_SCORED, Checkpoint, UpdateStep
from nearbench.worker.job import Build, Changes, Phase
from nearbench.worker.timing import Pace
from nearbench.workloads.runbooks.built_in import BUILT_IN, built_in_runbook
from nearbench.workloads.search import score_phase
from nearbench.workloads.truth import Truth, spot_check, true_distances
from nearbench.workloads.workload import NAN, Answers, Calls, PhaseFigures, Workload, once

# Its columns of results.csv.
RECALL_LAST = "recall_last"
RECALL_REBUILT = "recall_rebuilt"
INSERT_PER_S = "insert_per_s"
DELETE_PER_S = "delete_per_s"
UPDATE_METHOD = "update_method"
RUNBOOK_S = "runbook_s"
CHANGING_S = "changing_s"
REBUILD_S = "rebuild_s"
SHARE_UNFINDABLE = "share_unfindable"
LAST_BYTES = "last_bytes"
REBUILT_BYTES = "rebuilt_bytes"
N_CHECKPOINTS = "n_checkpoints"
REBUILT = "rebuild"
_MEANS = ("recall_single", "distance_ratio", "label_agreement", "rmse", "mae", "r2")
# Of the memory, for the truth of all the checkpoints.
_SHARE_FOR_ANSWERS = 1 / 16


def is_runbook_file(runbook: object) -> bool:
    return isinstance(runbook, str) and runbook.lower().endswith((".yaml", ".yml"))


@dataclass(frozen=True)
class Updates(Workload):
    """The ids in its phases and its truth are the runbook's serials."""

    runbook: str = "sliding_window"
    kind = "updates"
    columns = (
        RECALL_LAST, RECALL_REBUILT, INSERT_PER_S, DELETE_PER_S, UPDATE_METHOD, CHANGING_S, REBUILD_S,
        SHARE_UNFINDABLE, LAST_BYTES, REBUILT_BYTES, N_CHECKPOINTS,
    )  # fmt: skip
    text_columns = (UPDATE_METHOD,)
    rate_column = RUNBOOK_S
    allows_glances = False
    aim = "the quickest way"
    subject = "updates"
    objectives = ("throughput",)

    def __post_init__(self) -> None:
        if self.runbook not in BUILT_IN and not is_runbook_file(self.runbook):
            raise InputError(f"runbook should be one of {', '.join(BUILT_IN)}, or a .yaml file, not {self.runbook!r}")

    @property
    def params(self) -> dict[str, str]:
        """A file goes by its name, since its path depends on where a run starts."""
        return {"runbook": Path(self.runbook).name}

    @property
    def circumstance(self) -> str:
        return f"through the runbook {self.params['runbook']}"

    def calls(self, k: int, answers: Answers) -> Calls:
        plain = super().calls(k, answers)
        if answers.own[UPDATE_METHOD] == REBUILT:
            advice = "# It was measured with a new build after each change, for it cannot make them itself."
            return replace(plain, after_build=(advice,))
        return replace(
            plain,
            before_build=("index.expect_updates(vectors.shape[0])  # the most rows that will be live",),
            after_build=("# To change it: index.delete(ids), and index.insert(ids, vectors) with ids that count on.",),
        )

    @property
    def _name(self) -> str:
        return f"runbook {digest(self.params)}"

    def _steps(self, problem: Problem) -> Runbook:
        return once(problem, self, self._make)

    def _make(self, problem: Problem) -> Runbook:
        if self.runbook in BUILT_IN:
            return built_in_runbook(self.runbook, problem)
        from nearbench.workloads.runbooks.big_ann import read_runbook

        return read_runbook(Path(self.runbook), problem.name, problem.rows)

    def search_time_of_proposals(self, points: int) -> float:
        return 2.0

    def asked(self, problem: Problem) -> Array:
        return np.arange(min(problem.query_count, MOST_SCORED))

    def names(self, problem: Problem) -> Names:
        names = super().names(problem)
        return Names(names.rows.take(self._steps(problem).rows), names.queries)

    def inputs(self, problem: Problem) -> dict[str, Array]:
        return self._steps(problem).as_inputs(self._name)

    def changes(self, problem: Problem) -> Changes:
        runbook = self._steps(problem)
        return Changes(f"{self._name} rows", runbook.first_rows, runbook.most_rows)

    def step(self, k: int, settings: SearchSettings, pace: Pace) -> UpdateStep:
        return UpdateStep(k, settings, pace, self._name, is_only_timed=not pace.repeat_time)

    def round_step(self, k: int, settings: SearchSettings, pace: Pace) -> UpdateStep:
        return replace(self.step(k, settings, pace), is_only_timed=True)

    def truth(self, problem: Problem, k: int) -> Truth:
        """Its ids and distances are (checkpoints, queries, k)."""
        from nearbench.kernels.any_kind import exact_scan

        runbook = self._steps(problem)
        queries = problem.queries[self.asked(problem)]
        check_answers_fit(runbook.checkpoints * queries.shape[0], k, _SHARE_FOR_ANSWERS)
        serials = np.full((runbook.checkpoints, queries.shape[0], k), -1, np.min_scalar_type(-len(runbook.rows)))
        distances = np.empty(serials.shape)
        plain = plain_distances(problem.vectors, queries[:1], problem.metric)[0]
        for number, live in enumerate(runbook.live_at_checkpoints()):
            rows = runbook.rows[live]
            found, _ = exact_scan(problem.vectors[rows], problem.metric, available_cores(), keep=False).search(
                queries, k
            )
            serials[number, :, : found.shape[1]] = live[found]
            distances[number] = self._distances(problem, serials[number], 0)
            spot_check(problem.metric, plain, rows, rows[found[0]], distances[number, 0, : found.shape[1]])
        targets = problem.source.targets
        targets = targets and Targets(targets.of_rows[runbook.rows], targets.of_queries[: queries.shape[0]])
        return Truth(problem.metric, serials, distances, targets)

    def _distances(self, problem: Problem, serials: Array, first_query: int) -> Array:
        rows = np.where(serials >= 0, self._steps(problem).rows[serials], -1)
        return true_distances(problem, rows, slice(first_query, None))

    def add_distances(self, problem: Problem, phase: Phase) -> None:
        phase.distances = self._distances(problem, phase.ids, phase.first_query)
        phase.single_distances = self._distances(problem, phase.single_ids, phase.first_query)

    def shown_rate(self, rate: Estimate) -> Estimate:
        return rate.dividing(1)

    def rate_text(self, rate: float) -> str:
        return f"{figure(1 / rate)} s for the runbook"

    def costs(self, build: Build, phases: list[Phase]) -> Build:
        """The memory is the most at any checkpoint."""
        checkpoints = [Checkpoint.of(phase) for phase in phases[1:]]
        index_bytes = int(max(checkpoint.index_bytes for checkpoint in checkpoints))
        return replace(build, index_bytes=index_bytes, peak_bytes=int(max(each.peak_bytes for each in checkpoints)))

    def score(self, phases: list[Phase], truth: Truth, exact: bool) -> Answers:
        """On the queries that every checkpoint had time for."""
        count = min(len(phase.ids) for phase in phases)

        def score_at(phase: Phase, checkpoint: int) -> Answers:
            its_truth = replace(truth, ids=truth.ids[checkpoint], distances=truth.distances[checkpoint])
            return score_phase(
                replace(phase, ids=phase.ids[:count], distances=phase.distances[:count]), its_truth, exact
            )

        fresh, *aged = phases
        scores = [score_at(phase, number) for number, phase in enumerate(aged)]
        fresh_score = score_at(fresh, -1)
        figures = [_figures("checkpoint", phase, answers) for phase, answers in zip(aged, scores, strict=True)]
        figures.append(replace(_figures("rebuilt", fresh, fresh_score), step=figures[-1].step))
        own = _own_columns(list(map(Checkpoint.of, aged)), Checkpoint.of(fresh))
        own |= {RECALL_LAST: scores[-1].recall.value, RECALL_REBUILT: fresh_score.recall.value}
        return replace(_mean_of(scores, exact), own=own, phases=figures, last_checkpoint=scores[-1])


def _mean_of(scores: list[Answers], exact: bool) -> Answers:
    """The same queries are asked at every checkpoint, so the intervals are no narrower than those queries allow."""
    every = np.array([answers.recalls for answers in scores])
    recalls = every.mean(axis=0)
    value, low, high = (fmean(getattr(each.accuracy, end) for each in scores) for end in ("value", "low", "high"))
    return replace(
        scores[-1],
        recall=Estimate.certain(1.0) if exact and recalls.min() == 1 else share_interval(recalls),
        recalls=recalls,
        recall_p05=float(np.quantile(every, 0.05, method="lower")),
        share_recall_under_half=float((every < 0.5).mean()),
        accuracy=Estimate(value, low, high),
        **{name: fmean(getattr(answers, name) for answers in scores) for name in _MEANS},  # type: ignore[arg-type]
    )


def _per_second(checkpoints: list[Checkpoint]) -> tuple[float, float]:
    """Inserts and deletes. A rebuild's time is shared among the rows that it changed."""
    inserted = deleted = insert_s = delete_s = 0.0
    for checkpoint in checkpoints:
        each_s = checkpoint.rebuild_s / max(1, checkpoint.inserted + checkpoint.deleted)
        inserted += checkpoint.inserted
        deleted += checkpoint.deleted
        insert_s += checkpoint.insert_s + each_s * checkpoint.inserted
        delete_s += checkpoint.delete_s + each_s * checkpoint.deleted
    return inserted / insert_s if inserted else NAN, deleted / delete_s if deleted else NAN


def _own_columns(checkpoints: list[Checkpoint], fresh: Checkpoint) -> dict[str, float | str]:
    insert_per_s, delete_per_s = _per_second(checkpoints)
    return {
        INSERT_PER_S: insert_per_s,
        DELETE_PER_S: delete_per_s,
        UPDATE_METHOD: REBUILT if any(checkpoint.rebuild_s for checkpoint in checkpoints) else "native",
        CHANGING_S: sum(checkpoint.change_s for checkpoint in checkpoints),
        REBUILD_S: fresh.change_s,
        SHARE_UNFINDABLE: checkpoints[-1].share_unfindable,
        LAST_BYTES: checkpoints[-1].index_bytes,
        REBUILT_BYTES: fresh.index_bytes,
        N_CHECKPOINTS: len(checkpoints),
    }


def _figures(name: str, phase: Phase, answers: Answers) -> PhaseFigures:
    checkpoint = Checkpoint.of(phase)
    insert_per_s, delete_per_s = _per_second([checkpoint])
    return PhaseFigures(
        phase=name,
        recall=answers.recall,
        n_queries=answers.n_queries,
        step=checkpoint.step,
        n_live=checkpoint.live,
        qps=phase.clocks.batch_size / float(np.median(phase.clocks.batch_s)),
        latency_p50_ms=1000 * float(np.median(phase.clocks.single_s)),
        index_bytes=checkpoint.index_bytes,
        insert_per_s=insert_per_s,
        delete_per_s=delete_per_s,
        changing_s=checkpoint.change_s,
        share_unfindable=checkpoint.share_unfindable,
        cpu_per_wall=phase.clocks.cpu_per_wall,
    )

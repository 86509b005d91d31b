"""Plain search: the k nearest of all the rows. Its recall and accuracy serve the other workloads too."""

from dataclasses import dataclass, replace

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.base.intervals import Estimate, share_interval
from nearbench.base.metrics import METRICS
from nearbench.data.problem import Problem, Targets
from nearbench.index.settings import SearchSettings
from nearbench.worker.drivers.search import SearchStep
from nearbench.worker.job import Phase
from nearbench.worker.timing import Pace
from nearbench.workloads.relevance import relevance_of
from nearbench.workloads.truth import Truth, as_near_as, compute_truth, disagreement
from nearbench.workloads.voting import neighbor_weights, predict, regression_errors
from nearbench.workloads.workload import NAN, Answers, Workload
from nearbench.workloads.worst import worst_queries


@dataclass(frozen=True)
class Search(Workload):
    kind = "search"

    def step(self, k: int, settings: SearchSettings, pace: Pace) -> SearchStep:
        return SearchStep(k, settings, pace)

    def truth(self, problem: Problem, k: int) -> Truth:
        return compute_truth(problem, k)

    def remarks(self, problem: Problem, truth: Truth) -> list[str]:
        are_filtered = problem.source.data.query_filters is not None  # and so are the file's own neighbours
        remark = None if are_filtered else disagreement(problem, truth.distances)
        return [remark] if remark else []

    def score(self, phases: list[Phase], truth: Truth, exact: bool) -> Answers:
        return score_phase(phases[0], truth, exact)


def score_phase(phase: Phase, truth: Truth, exact: bool) -> Answers:
    count, k = phase.ids.shape
    true = truth.distances[phase.first_query :, :k]
    recalls = _recalls(phase.ids, phase.distances, true, truth.metric)
    is_signed = METRICS[truth.metric].signed
    answers = Answers(
        recall=Estimate(1.0, 1.0, 1.0) if exact and recalls.min() == 1 else share_interval(recalls),
        n_queries=count,
        n_queries_total=len(truth.ids),
        recall_single=float(_recalls(phase.single_ids, phase.single_distances, true, truth.metric).mean()),
        recall_p05=float(np.quantile(recalls, 0.05, method="lower")),
        share_recall_under_half=float((recalls < 0.5).mean()),
        distance_ratio=NAN if is_signed else _distance_ratio(phase.ids, phase.distances, true[:count]),
        first_query=phase.first_query,
        recalls=recalls,
        worst=worst_queries(phase, truth, truth.names, recalls) if truth.names else [],
    )
    if truth.judgements:
        true_ids = truth.ids[phase.first_query : phase.first_query + count, :k]
        answers = replace(answers, relevance=relevance_of(phase.ids, true_ids, phase.first_query, truth.judgements))
    return _with_predictions(answers, phase, truth.ids, truth.targets) if truth.targets else answers


def _recalls(ids: Array, distances: Array, true: Array, metric: str) -> Array:
    """Where there are under k rows to find, the true distances end in infinities."""
    exists = np.isfinite(true[: len(ids)])
    kth = true[: len(ids)].max(axis=1, keepdims=True, where=exists, initial=-np.inf)
    return (counted(ids) & as_near_as(distances, kth, metric)).sum(axis=1) / exists.sum(axis=1)


def _distance_ratio(ids: Array, distances: Array, true: Array) -> float:
    found = np.sort(np.where(counted(ids), distances, np.inf), axis=1)
    answered = np.isfinite(found)
    ours = np.where(answered, found, 0).sum(axis=1)
    best = np.where(answered, true, 0).sum(axis=1)
    usable = (best > 0) | ((ours == 0) & answered[:, 0])
    if not usable.any():
        return NAN
    return float(np.divide(ours, best, out=np.ones(len(ours)), where=best > 0)[usable].mean())


def _with_predictions(answers: Answers, phase: Phase, true_ids: Array, targets: Targets) -> Answers:
    count, k = phase.ids.shape
    asked = slice(phase.first_query, phase.first_query + count)

    def predicted_by(ids: Array) -> Array:
        return predict(ids, neighbor_weights(ids), targets.of_rows, [k])[0]

    predicted = predicted_by(phase.ids)
    actual = targets.of_queries[asked]
    if targets.are_classes:
        agreement = float((predicted == predicted_by(true_ids[asked, :k])).mean())
        return replace(answers, accuracy=share_interval(predicted == actual), label_agreement=agreement)
    errors = regression_errors(predicted, actual)
    return replace(answers, rmse=float(errors.rmse), mae=float(errors.mae), r2=float(errors.r2))

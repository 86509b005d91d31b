"""`nearbench.best`: the winner among stored results, under the caller's limits."""

import os
from dataclasses import dataclass, fields
from pathlib import Path

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.index.protocol import Settings
from nearbench.index.registry import anchored
from nearbench.results.code import code_for
from nearbench.results.goal import make_goal
from nearbench.results.point import KEY_COLUMNS, PointId
from nearbench.results.ranking import comparable, ranked, verdict
from nearbench.results.result import Measured
from nearbench.results.scores import score_manifest, score_run
from nearbench.results.store import Store
from nearbench.results.table import ORIGIN


@dataclass(frozen=True)
class Choice:
    """`nearbench.create(index, **params)` makes it. `index` is None if nothing meets the limits."""

    index: str | None
    params: Settings
    headline: str
    code: str = ""  # for plain search, in the library's own calls where its adapter gives them


def _measured(results: pd.DataFrame | str | os.PathLike[str]) -> list[Measured]:
    if not isinstance(results, pd.DataFrame):
        return score_run(results).measured
    if ORIGIN not in results.attrs or not set(KEY_COLUMNS) <= set(results.columns):
        raise InputError("best takes an output folder, or rows of the table that run or load_results gave")
    folder, number = results.attrs[ORIGIN]
    store = Store(Path(folder))
    manifest = store.manifest(number)
    if not manifest:
        raise InputError(f"the run behind this table is no longer in {folder}")
    kept = {PointId(*key) for key in results[KEY_COLUMNS].itertuples(index=False)}
    return [result for result in score_manifest(store, manifest, "").measured if result.point in kept]


def _check_one_question(groups: list[list[Measured]]) -> None:
    if len(groups) > 1:
        questions = [group[0].point.question for group in groups]
        names = [field.name for field in fields(PointId) if len({getattr(q, field.name) for q in questions}) > 1]
        raise InputError(
            f"these results differ in {listed(names) or 'machine'}, so they have no one winner; "
            "keep the rows of one, as in results[results.k == 10]"
        )


def best(
    results: pd.DataFrame | str | os.PathLike[str],
    recall: float | None = None,
    *,
    accuracy: float | None = None,
    ndcg: float | None = None,
    max_memory: str | float | None = None,
    max_build: str | float | None = None,
    p99: str | None = None,
    objective: str = "throughput",
) -> Choice:
    """The best of `results` by `objective` within the limits, which are those of `tune`, as a report ranks them.

    `results` is a run's table, any of its rows, or its folder. With no limit on the answers, recall is 0.95.
    """
    if recall is None and accuracy is None and ndcg is None:
        recall = 0.95
    goal = make_goal(objective, recall, accuracy, max_memory, max_build, ndcg, p99, caution=0)
    measured = _measured(results)
    _check_one_question(comparable(measured))
    if found := verdict(measured, goal):
        point = found.winner.point
        ties = f" It ties with {listed([tied.point.name for tied in found.tied], 2)}." if found.tied else ""
        code = code_for(found.winner) if point.workload == "search" else ""
        return Choice(anchored(point.index, Path()), point.settings, f"Best by {objective}: {point.name}.{ties}", code)
    if ranked(measured, goal):
        return Choice(None, {}, "All that meet the limits were timed on a busy machine; run again when it is quiet.")
    if not measured:
        return Choice(None, {}, "No point was measured.")
    closest = goal.closest(measured)
    misses = "; ".join(miss.words for miss in goal.misses(closest))
    return Choice(None, {}, f"Nothing meets the limits. The closest is {closest.point.name}: {misses}.")

"""`nearbench run`: measure the points that the store lacks, then write the results."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nearbench.base.progress import progress
from nearbench.base.record import digest
from nearbench.report.comparison import comparison_html
from nearbench.results.scores import COLUMNS, ScoredRun, score_run, to_csv
from nearbench.results.store import Store
from nearbench.running.executor import Executor, LocalExecutor
from nearbench.running.experiment import load_experiment
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan, Point, make_plan

OUTPUTS = ("results.csv", "report.html")


@dataclass
class Finished:
    scored: ScoredRun
    files: list[Path]


def group_builds(points: Iterable[Point]) -> list[list[Point]]:
    builds: dict[str, list[Point]] = {}
    for point in points:
        builds.setdefault(digest(id(point.problem), asdict(point.job)), []).append(point)
    return list(builds.values())


def _still_to_do(plan: Plan, store: Store, journal: Journal, executor: Executor, force: bool) -> list[Point]:
    pending = dict.fromkeys(point for point in plan.points if not point.refusal)
    for machine in () if force else executor.machines():
        found = []
        for point in pending:
            outcome = store.load("points", point.stored_name(machine))
            if not outcome:
                continue
            facts, limits = outcome.facts, [point.job.timeout, point.job.max_memory]
            # A failure may have a passing cause, and a limit that was hit may have been raised.
            if facts["status"] in ("ok", "unsupported") or (facts["status"] != "failed" and facts["limits"] == limits):
                found.append((point, facts["software"]))
        for (point, _), current in zip(found, executor.still_current(machine, [f for _, f in found]), strict=True):
            if current:
                journal.reuse(point, machine)
                del pending[point]
    return list(pending)


def _effort(points: list[Point]) -> float:
    """Rough seconds for a build and its searches; only the proportions matter, to the progress bar."""
    job = points[0].job
    return 0.5 + 0.3 * len(points) + job.rows * job.columns * 4e-8 * (1 + len(points) / 4)


def _measure(plan: Plan, journal: Journal, executor: Executor, pending: list[Point]) -> None:
    builds = group_builds(pending)
    shares = {point: _effort(points) / len(points) for points in builds for point in points}
    with progress.task(sum(shares.values())) as task:
        for problem in plan.problems:
            if ours := [points for points in builds if points[0].problem is problem]:
                task.begin(f"{problem.source.data.name}: exact neighbours")
            journal.truth(problem)
            if ours:
                with closing(executor.execute(ours, task)) as outcomes:
                    for point, outcome in outcomes:
                        journal.add(point, outcome)
                        task.advance(shares[point])
            problem.release()


def publish_results(store: Store) -> Finished:
    scored = score_run(store.folder)
    contents = to_csv(scored.table[COLUMNS]), comparison_html([scored])
    return Finished(scored, [store.publish(name, content) for name, content in zip(OUTPUTS, contents, strict=True)])


def run_experiment(
    source: Any, out: str | os.PathLike[str] | None, force: bool, scheduler: str | None, **options: Any
) -> Finished:
    experiment = load_experiment(source, options)
    store = Store(experiment.out_folder(out))
    store.check_writable(*OUTPUTS)
    executor: Executor = LocalExecutor()
    if scheduler:
        from nearbench.running.cluster import ClusterExecutor

        executor = ClusterExecutor(scheduler)
    with closing(executor):
        plan = make_plan(experiment)
        with store.writing():
            proposed = plan.experiment.index != experiment.index
            written = [store.publish("experiment.toml", plan.experiment.to_toml(store.folder))] if proposed else []
            journal = Journal(store, plan)
            for point in plan.points:
                if point.refusal:
                    journal.refuse(point)
            pending = _still_to_do(plan, store, journal, executor, force)
            progress.say(f"{len(plan.points)} points, {len(pending)} to measure")
            try:
                _measure(plan, journal, executor, pending)
            finally:
                journal.save()
            finished = publish_results(store)
    finished.files += written
    return finished


def run(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run a matrix, write `results.csv` and `report.html` in `out`, and return the results.

    `source` is an experiment file, a dataset's name, a data file, an array or a DataFrame. `options`
    are keys of the experiment file (`queries`, `label`, `metric`, `k`, `threads`, ...) and override
    it; `index` names the indexes to run. Points that `out` already holds are not measured again.
    """
    return run_experiment(source, out, force, scheduler, **options).scored.table[COLUMNS]

"""`nearbench run` from end to end: plan, measure, publish."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nearbench.base.progress import progress
from nearbench.report.publish import REPORT, RESULTS, Publisher
from nearbench.results.outputs import Outputs
from nearbench.results.scores import ScoredRun, score_manifest
from nearbench.results.store import Store
from nearbench.results.table import run_table
from nearbench.running.journal import Journal
from nearbench.running.launchers import sharing_launchers
from nearbench.running.loading import load_experiment
from nearbench.running.options import OneOrMany, Options
from nearbench.running.plan import make_plan
from nearbench.running.runner import measure_plan, open_executor
from nearbench.running.writing import experiment_toml


@dataclass
class Finished:
    scored: ScoredRun
    files: list[Path]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the report of what had finished was written."""

    def __init__(self, finished: Finished) -> None:
        self.finished = finished


@sharing_launchers()
def run_experiment(
    source: Any, out: str | os.PathLike[str] | None, options: Options, force: bool, scheduler: str | None
) -> Finished:
    experiment = load_experiment(source, options)
    store = Store(experiment.out_folder(out))
    Outputs(store).check_writable(RESULTS, REPORT)
    with closing(open_executor(scheduler)) as executor:
        plan = make_plan(experiment, "shrinking")
        with store.writing():
            journal = Journal(store, plan, "run")
            publisher = Publisher(store, journal.manifest)
            matrix = []
            if plan.experiment.index != experiment.index:
                matrix.append(publisher.publish("experiment.toml", experiment_toml(plan.experiment, store.folder)))

            def publish() -> Finished:
                scored = score_manifest(store, journal.manifest, store.folder.resolve().name)
                return Finished(scored, publisher.publish_results(scored) + matrix)

            try:
                measure_plan(plan, journal, executor, force)
            except KeyboardInterrupt:
                if not journal.manifest.measurements:
                    raise
                executor.close()
                progress.say("interrupted; writing the report of what has finished")
                raise Interrupted(publish()) from None
            return publish()


def run(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    index: OneOrMany[str | dict[str, Any]] | None = None,
    queries: Any = None,
    label: Any = None,
    columns: Sequence[str] | None = None,
    neighbors: str | os.PathLike[str] | None = None,
    attributes: Any = None,
    query_attributes: Any = None,
    where: OneOrMany[str] | None = None,
    keep: OneOrMany[float] | None = None,
    relation: OneOrMany[str] | None = None,
    updates: OneOrMany[str | Path] | None = None,
    clients: OneOrMany[int] | None = None,
    p99: OneOrMany[str] | None = None,
    bits: bool | None = None,
    id: str | None = None,
    qrels: str | os.PathLike[str] | None = None,
    holdout: int | None = None,
    task: str | None = None,
    name: str | None = None,
    metric: OneOrMany[str] | None = None,
    scaling: OneOrMany[str] | None = None,
    k: OneOrMany[int] | None = None,
    threads: OneOrMany[int] | None = None,
    seed: int | None = None,
    timeout: str | float | None = None,
    max_memory: str | float | None = None,
    search_time: str | float | None = None,
    repeat_time: str | float | None = None,
    rounds: int | None = None,
    force: bool = False,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Run a matrix, write `results.csv` and `report.html` in `out`, and return the results.

    `source` is an experiment file, a dataset's name, a data file, an array or a DataFrame. `index` names
    the indexes to run, or gives `[[index]]` tables as dicts. From `queries` to `rounds`, the keywords are keys of an
    experiment file, and override it. Points that `out` already holds are not measured again, unless `force` is set.
    `scheduler` is the address of a Dask scheduler.
    """
    finished = run_experiment(source, out, Options.among(locals()), force, scheduler)
    return run_table(finished.scored)

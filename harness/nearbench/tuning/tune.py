"""`nearbench tune`: the best index and settings within the user's limits."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.progress import progress
from nearbench.base.text import parse_seconds, parsed
from nearbench.index.protocol import Settings
from nearbench.report.advice import answer
from nearbench.report.groups import groups_of
from nearbench.report.notebook import show
from nearbench.report.publish import REPORT, RESULTS, Publisher
from nearbench.report.texts import outline
from nearbench.results.code import library_code
from nearbench.results.goal import Goal, make_goal
from nearbench.results.manifest import Tuning
from nearbench.results.outputs import Outputs
from nearbench.results.ranking import comparable, ranked
from nearbench.results.result import Measured
from nearbench.results.scores import ScoredRun, score_manifest
from nearbench.results.store import Store, latest_shown
from nearbench.results.table import run_table
from nearbench.running.experiment import Experiment, IndexSpec, as_list
from nearbench.running.journal import Journal
from nearbench.running.launchers import sharing_launchers
from nearbench.running.loading import load_experiment
from nearbench.running.machine import machine_lock
from nearbench.running.options import OneOrMany, Options
from nearbench.running.plan import Plan, make_plan
from nearbench.running.writing import experiment_toml
from nearbench.tuning.reasons import NOT_REACHED, TOO_SLOW
from nearbench.tuning.snippet import winner_code
from nearbench.tuning.tuner import Tuner

_BEST = "best.toml"


@dataclass
class Tuned:
    """`nearbench.create(index, **params)` makes the winner. `index` is None if nothing met the limits."""

    index: str | None
    params: Settings
    headline: str
    runners_up: list[str]
    code: str
    library_code: str  # the same without nearbench, or else empty
    results: pd.DataFrame  # every point measured on the confirming queries
    files: list[Path]

    def _repr_html_(self) -> str:
        return show(self.results)._repr_html_()


def tuning_goal(options: Options, objective: str, **limits: Any) -> tuple[Goal, Options]:
    """With no clients, p99 is a limit and no workload. `max_memory` limits the index, and not the worker."""
    if all(limits[name] is None for name in ("recall", "accuracy", "ndcg")):
        raise InputError("tune needs a target; give --recall or --accuracy or --ndcg, such as --recall 0.95")
    options = replace(options, max_memory=None)
    if options.p99 is None or options.clients is not None:
        return make_goal(objective, **limits, p99=None, caution=1), options
    if len(as_list(options.p99)) != 1:
        raise InputError("tune takes one limit on p99")
    return make_goal(objective, **limits, p99=as_list(options.p99)[0], caution=1), replace(options, p99=None)


def _plan(experiment: Experiment, goal: Goal) -> Plan:
    experiment.only_dataset("tune")
    plan = make_plan(experiment, "compact" if goal.counts_memory else None)
    problem = plan.problems[0]
    if goal.objective == "latency" and "latency" not in plan.workloads[0].objectives:
        raise InputError(f"the workload {plan.workloads[0].kind} is tuned for throughput or memory, not latency")
    if max(len(plan.problems), len(plan.ks), len(plan.threads), len(plan.workloads)) > 1:
        raise InputError(f"{experiment.where}tune takes one metric, scaling, k, thread count and workload")
    if len(plan.workloads[0].asked(problem)) < 2:
        raise InputError("tune needs at least 2 queries: some to search with, and others to confirm")
    targets = problem.source.targets
    if goal.accuracy and not (targets and targets.are_classes):
        raise InputError(
            f"--accuracy needs classes for the rows and the queries of {problem.name}; name them with --label"
        )
    if goal.ndcg and not (problem.source.judgements and plan.workloads[0].kind in ("search", "load")):
        raise InputError("--ndcg needs judgements from --qrels, and a search of all the rows with no updates")
    return replace(plan, points=[])  # the tuner chooses its own


def _outdone_by_earlier(store: Store, winner: Measured | None, goal: Goal) -> bool:
    """Whether the folder's results should stay, in place of those of a search that was interrupted."""
    earlier = latest_shown(store, store.run_numbers(), ("run", "tune"))
    if not earlier or not earlier.shown:
        return False
    if not winner:
        return True
    try:
        rivals = score_manifest(store, earlier, "").measured
    except InputError:  # they are damaged
        return False
    rivals = next(group for group in comparable([winner, *rivals]) if winner in group)
    # An earlier winner for another goal may meet this one too, but it would not be the answer to it.
    return earlier.tuning is not None and earlier.tuning.goal == goal and ranked(rivals, goal)[0] is not winner


def _best_toml(plan: Plan, winner: Measured, folder: Path) -> str:
    axes = {name: [value] for name, value in winner.point.settings.items()}
    table = IndexSpec.model_validate({"name": winner.point.index} | axes)
    return experiment_toml(plan.experiment.model_copy(update={"index": [table]}), folder)


def _headline(run: ScoredRun, tuning: Tuning, goal: Goal) -> str:
    if groups := groups_of([run]):
        return answer(groups[0], goal).headline
    first = [f"The first, {name}: {fate}" for name, fate in tuning.fates[:1]]
    return " ".join(["No index could be measured.", *first, *filter(None, [run.shortfall()])])


@sharing_launchers()
def run_tuner(source: Any, out: str | os.PathLike[str] | None, options: Options, goal: Goal, budget: Any) -> Tuned:
    budget_s = parsed("the budget", parse_seconds, budget)
    deadline = time.monotonic() + budget_s
    experiment = load_experiment(source, options)
    store = Store(experiment.out_folder(out))
    Outputs(store).check_writable(RESULTS, REPORT)
    plan = _plan(experiment, goal)
    asked = time.monotonic()
    with store.writing(), machine_lock():
        deadline += time.monotonic() - asked  # waiting for another job does not spend the budget
        journal = Journal(store, plan, "tune")
        manifest = journal.manifest
        manifest.shown = False  # until it has an answer
        journal.save()
        tuner = Tuner(plan, journal, goal, deadline)
        try:
            tuner.search()
            manifest.finished = True
        except KeyboardInterrupt:
            progress.say("interrupted; this is the best so far")
        qualified = tuner.qualified()
        winner = qualified[0] if qualified else None
        code = winner_code(plan, winner) if winner else ""
        untried = sum(fate in (NOT_REACHED, TOO_SLOW) for fate in tuner.fates.values())
        manifest.tuning = Tuning(
            "", code, list(tuner.fates.items()), goal, library_code(winner) if winner else "", budget_s, untried
        )
        journal.save()
        scored = score_manifest(store, manifest, store.folder.resolve().name)
        manifest.tuning.headline = _headline(scored, manifest.tuning, goal)
        manifest.shown = manifest.finished or not _outdone_by_earlier(store, winner, goal)
        journal.save()
        if not manifest.shown:
            progress.say(f"the earlier results in {store.folder} stay, for these are no better")
        publisher = Publisher(store, manifest)
        files = []
        if winner:
            files.append(publisher.publish(_BEST, _best_toml(plan, winner, publisher.folder)))
        else:
            publisher.withdraw(_BEST)
        files += publisher.publish_results(scored)
    return Tuned(
        index=plan.experiment.locate(winner.point.index) if winner else None,
        params=tuner.params_of(winner) if winner else {},
        headline=manifest.tuning.headline,
        runners_up=[f"{result.point.name}: {outline(result)}" for result in qualified[1:4]],
        code=code,
        library_code=manifest.tuning.library_code,
        results=run_table(scored),
        files=files,
    )


def tune(
    source: Any,
    recall: float | None = None,
    *,
    accuracy: float | None = None,
    ndcg: float | None = None,
    max_memory: str | float | None = None,
    max_build: str | float | None = None,
    objective: str = "throughput",
    budget: str | float = 60,
    out: str | os.PathLike[str] | None = None,
    index: OneOrMany[str | dict[str, Any]] | None = None,
    queries: Any = None,
    label: Any = None,
    columns: Sequence[str] | None = None,
    neighbors: str | os.PathLike[str] | None = None,
    attributes: Any = None,
    query_attributes: Any = None,
    where: str | None = None,
    keep: float | None = None,
    relation: str | None = None,
    updates: str | Path | None = None,
    clients: int | None = None,
    p99: str | None = None,
    bits: bool | None = None,
    id: str | None = None,
    qrels: str | os.PathLike[str] | None = None,
    holdout: int | None = None,
    task: str | None = None,
    name: str | None = None,
    metric: str | None = None,
    scaling: str | None = None,
    k: int | None = None,
    threads: int | None = None,
    seed: int | None = None,
    timeout: str | float | None = None,
    search_time: str | float | None = None,
    repeat_time: str | float | None = None,
    rounds: int | None = None,
) -> Tuned:
    """Search the installed indexes for the best `objective` within the limits; write `best.toml` and a report.

    `max_memory` limits `index_bytes`. From `index` on, the keywords are those of `run`, but `p99` without `clients`
    is a limit on single queries. Ctrl-C gives the best so far.
    """
    options = Options.among(locals())
    goal, options = tuning_goal(
        options, objective, recall=recall, accuracy=accuracy, ndcg=ndcg, max_memory=max_memory, max_build=max_build
    )
    return run_tuner(source, out, options, goal, budget)

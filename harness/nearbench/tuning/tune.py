"""`nearbench tune`: the best index and settings within the user's limits."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.progress import progress
from nearbench.base.text import parse_bytes, parse_seconds
from nearbench.data.load import is_file, is_named
from nearbench.index.protocol import Settings
from nearbench.results.ranking import Row
from nearbench.results.scores import COLUMNS
from nearbench.results.store import Store
from nearbench.running.experiment import Experiment, IndexSpec, load_experiment
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan, make_plan
from nearbench.running.runner import OUTPUTS, publish_results
from nearbench.tuning.goal import Goal
from nearbench.tuning.tuner import NOT_REACHED, Tuner, outline


@dataclass
class Tuned:
    """`nearbench.create(index, **params)` makes the winner. `index` is None if nothing met the limits."""

    index: str | None
    params: Settings
    headline: str
    runners_up: list[str]
    code: str
    results: pd.DataFrame  # every point measured on the confirming queries
    files: list[Path]


def _parsed(name: str, parse: Any, value: Any) -> Any:
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise InputError(f"{name} {error}") from None


def _code(plan: Plan, winner: Row) -> str:
    experiment, problem, spec = plan.experiment, plan.problems[0], plan.experiment.dataset[0]

    def literal(name: str, value: Any) -> str:
        if name in spec.path_keys():
            return repr(str(value))
        return repr(value) if isinstance(value, str | int) or name == "columns" else name

    given = {name: getattr(spec, name) for name in ("queries", "label", "columns", "holdout")} | {
        "seed": experiment.seed or None
    }
    loading = [f"{name}={literal(name, value)}" for name, value in given.items() if value is not None]
    source = repr(str(spec.source)) if is_file(spec.source) or is_named(spec.source) else "source"
    settings = [
        repr(experiment.locate(winner["index"])),
        *(f"{name}={value!r}" for name, value in winner["params"].items()),
    ]
    scaling = problem.scaling != "none"
    return "\n".join([
        "import nearbench",
        *["from nearbench.data.scaling import scaled"] * scaling,
        f"data = nearbench.load_dataset({', '.join([source, *loading])})",
        *[f"data.vectors, data.queries = scaled(data.vectors, data.queries, {problem.scaling!r})"] * scaling,
        f"index = nearbench.create({', '.join(settings)})",
        f"index.build(data.vectors, {problem.metric!r}, threads={(experiment.threads or [])[0]})",
        f"ids = index.search(data.queries, k={(experiment.k or [])[0]})",
    ])  # fmt: skip


def _headline(tuner: Tuner, goal: Goal) -> str:
    if qualified := tuner.qualified():
        return f"Best by {goal.objective}: {qualified[0]['name']}, with {outline(qualified[0])}."
    if not tuner.confirmed:
        return (
            "Nothing met the limits: no index could be measured "
            f"({next(iter(tuner.fates.values()), 'stopped too early')})."
        )
    # Prefer one that does the job at too high a cost to one that is cheap and does not.
    closest = min(tuner.confirmed, key=lambda row: (not goal.good_enough(row), sum(goal.misses(row).values())))
    return (
        f"Nothing met the limits. The closest is {closest['name']}, with "
        f"{outline(closest)}; {'; '.join(goal.misses(closest))}."
    )


def _plan(experiment: Experiment, goal: Goal) -> Plan:
    experiment.only_dataset("tune")
    plan = make_plan(experiment)
    problem = plan.problems[0]
    if len(plan.problems) > 1 or len(plan.experiment.k or []) > 1 or len(plan.experiment.threads or []) > 1:
        raise InputError(f"{experiment.where}tune takes one metric, scaling, k and thread count")
    if problem.query_count < 2:
        raise InputError("tune needs at least 2 queries: some to search with, and others to confirm")
    if goal.accuracy and problem.source.targets.get("targets", pd.Series(dtype=float)).dtype.kind == "f":
        raise InputError(
            "--accuracy needs classes for the rows and the queries of "
            f"{problem.source.data.name}; name them with --label"
        )
    plan.points = []
    return plan


def tune(
    source: Any,
    recall: float | None = None,
    *,
    accuracy: float | None = None,
    max_memory: str | float | None = None,
    max_build: str | float | None = None,
    objective: str = "throughput",
    budget: str | float = 60,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Tuned:
    """Search the installed indexes for the best `objective` within the limits; write `best.toml` and a report.

    `max_memory` limits `index_bytes`. `options` are those of `run`. Ctrl-C gives the best so far.
    """
    deadline = time.monotonic() + _parsed("the budget", parse_seconds, budget)
    goal = Goal(
        objective,
        recall,
        accuracy,
        _parsed("max_memory", parse_bytes, max_memory),
        _parsed("max_build", parse_seconds, max_build),
    )
    experiment = load_experiment(source, options)
    store = Store(experiment.out_folder(out))
    store.check_writable(*OUTPUTS)
    plan = _plan(experiment, goal)
    with store.writing():
        journal = Journal(store, plan)
        tuner = Tuner(plan, journal, goal, deadline)
        try:
            with progress.task(max(deadline - time.monotonic(), 0.001)) as task:
                tuner.search(task)
        except KeyboardInterrupt:
            progress.say("interrupted; this is the best so far")
        qualified, headline = tuner.qualified(), _headline(tuner, goal)
        if untried := list(tuner.fates.values()).count(NOT_REACHED):
            headline += f" The budget left {untried} of {len(tuner.fates)} builds untried."
        winner, code, files = qualified[0] if qualified else None, "", []
        store.withdraw("best.toml")
        if winner:
            best = plan.experiment.model_copy()
            best.index = [
                IndexSpec.model_validate(
                    {"name": winner["index"]} | {name: [value] for name, value in winner["params"].items()}
                )
            ]
            code, files = _code(plan, winner), [store.publish("best.toml", best.to_toml(store.folder))]
        journal.header["tuned"] = {"headline": headline, "code": code, "fates": list(tuner.fates.items())}
        journal.save()
        finished = publish_results(store)
    runners_up = [f"{row['name']}: {outline(row)}" for row in qualified[1:4]]
    index, params = (plan.experiment.locate(winner["index"]), winner["params"]) if winner else (None, {})
    return Tuned(index, params, headline, runners_up, code, finished.scored.table[COLUMNS], files + finished.files)

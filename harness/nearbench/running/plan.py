"""From an experiment to its points, with every mistake found before any work."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from nearbench.base.arrays import check_k
from nearbench.base.errors import InputError, Unsupported
from nearbench.base.progress import progress
from nearbench.base.record import digest
from nearbench.base.threads import available_cores
from nearbench.data.problem import Problem, Source
from nearbench.index.facade import check_supported
from nearbench.index.pca import check_components
from nearbench.index.protocol import Settings
from nearbench.index.registry import installed
from nearbench.running.catalog import Description, describe
from nearbench.running.experiment import DatasetSpec, Experiment, IndexSpec
from nearbench.running.session import Job, Search

MOST_POINTS = 10_000
DEFAULT_K = 10


@dataclass(eq=False)
class Point:
    """One row of results.csv."""

    problem: Problem
    index: str
    params: Settings
    job: Job
    search: Search
    refusal: tuple[str, str] | None  # (status, error), where that is known without running
    key: str

    def stored_name(self, machine: str) -> str:
        return f"{self.key}-{machine}"

    def identity(self) -> dict[str, Any]:
        problem = self.problem
        return {
            "dataset": problem.source.data.name, "scaling": problem.scaling, "metric": problem.metric,
            "k": self.search.k, "threads": self.job.threads, "index": self.index,
            "params": json.dumps(self.params, sort_keys=True, ensure_ascii=False),
        }  # fmt: skip


@dataclass
class Plan:
    experiment: Experiment  # with any proposed indexes written out
    problems: list[Problem]
    points: list[Point]
    descriptions: dict[str, Description]


def _metrics(experiment: Experiment, spec: DatasetSpec, own: Any = None) -> list[Any]:
    return list(dict.fromkeys(spec.metric or experiment.metric or [own or "euclidean"]))


def _scalings(experiment: Experiment, spec: DatasetSpec) -> list[Any]:
    return list(dict.fromkeys(spec.scaling or experiment.scaling or ["none"]))


def _problems(experiment: Experiment) -> list[Problem]:
    problems: dict[tuple[str, str, str], Problem] = {}
    for spec in experiment.dataset:
        data = spec.load(experiment.seed)
        if data.labels is not None and data.query_labels is None:
            data.notes.append("the queries have no labels, so there is no accuracy")
        source = Source(data, spec.task, experiment.seed)
        progress.say(data.summary())
        namesakes = {
            (p.source.content, p.source.labelling) for p in problems.values() if p.source.data.name == data.name
        }
        if namesakes - {(source.content, source.labelling)}:
            raise InputError(f'{experiment.where}two datasets are called "{data.name}"; give one a `name`')
        try:
            check_k(max(experiment.k or [1]), len(data.vectors))
        except ValueError as error:
            raise InputError(f"{experiment.where}{data.name}: {error}") from None
        for scaling, metric in product(_scalings(experiment, spec), _metrics(experiment, spec, data.metric)):
            problems[data.name, scaling, metric] = Problem(source, scaling, metric)
    return list(problems.values())


def single_problem(experiment: Experiment, command: str) -> Problem:
    spec = experiment.only_dataset(command)
    if len(_metrics(experiment, spec)) * len(_scalings(experiment, spec)) > 1:
        raise InputError(f"{experiment.where}{command} takes one metric and one scaling")
    return _problems(experiment)[0]


def _check_size(experiment: Experiment) -> None:
    count = len(experiment.k or [1]) * len(experiment.threads or [1]) * sum(
        len(_metrics(experiment, spec)) * len(_scalings(experiment, spec)) * math.prod(map(len, index.axes.values()))
        for spec, index in product(experiment.dataset, experiment.index or [IndexSpec(name="any")])
        if spec.title in (index.datasets or [spec.title])
    )  # fmt: skip
    if count > MOST_POINTS:
        raise InputError(
            f"{experiment.where}the matrix has {count} points, and the limit is {MOST_POINTS}; split it up"
        )


def _describe_tables(experiment: Experiment, tables: list[IndexSpec]) -> dict[str, Description]:
    titles = [spec.title for spec in experiment.dataset]
    values: dict[str, list[Settings]] = {}
    places: dict[str, list[str]] = {}
    for table in tables:
        place = f"{experiment.where}[[index]] {experiment.index.index(table) + 1}: "
        if strangers := set(table.datasets or ()) - set(titles):
            raise InputError(f'{place}there is no dataset "{min(strangers)}"; the file has {", ".join(titles)}')
        if empty := [name for name, axis in table.axes.items() if not axis]:
            raise InputError(f"{place}{empty[0]} is an empty list; give it at least one value")
        singles = [{}, *({name: value} for name, axis in table.axes.items() for value in axis)]
        values.setdefault(experiment.locate(table.name), []).extend(singles)
        places.setdefault(experiment.locate(table.name), []).extend([place] * len(singles))
    descriptions = describe(values)
    for name, description in descriptions.items():
        for position, mistake in [(0, description.unknown)] if description.unknown else description.mistakes:
            raise InputError(f"{places[name][position]}{mistake}")
    return descriptions


def _propose(
    experiment: Experiment, names: list[str], problems: list[Problem]
) -> tuple[list[IndexSpec], dict[str, Description]]:
    """Tables from the indexes' own proposals. An index that was not asked for by name may be passed over."""
    shapes = [(p.rows, p.columns, p.metric, max(experiment.k or [])) for p in problems]
    descriptions, tables = describe({experiment.locate(name): [] for name in names}, shapes), []
    for name in names:
        description, asked = descriptions[experiment.locate(name)], name in experiment.only
        if description.unknown:
            raise InputError(description.unknown)
        if not asked and description.problem and description.problem[0] != "unsupported":
            progress.say(f"leaving out {name}: {description.problem[1]}")
        # Nobody's vectors go to a server unless they ask for that.
        if not asked and (description.problem or description.server):
            continue
        for problem, proposals in zip(problems, description.proposals or [[]] * len(problems), strict=True):
            scope = {"datasets": [problem.source.data.name]} if len(experiment.dataset) > 1 else {}
            for settings in proposals or [{}] * asked:
                if (table := IndexSpec.model_validate({"name": name, **scope, **settings})) not in tables:
                    tables.append(table)
    return tables, descriptions


def make_point(
    experiment: Experiment,
    problem: Problem,
    index: str,
    description: Description,
    params: Settings,
    k: int,
    threads: int,
    span: tuple[int, int] | None = None,
) -> Point:
    searched = {name: value for name, value in params.items() if name in description.search}
    built = {name: value for name, value in params.items() if name not in searched}
    if built.get("rerank"):
        # Any number of candidates shares one build. None at all does not: it keeps no original vectors.
        searched["rerank"], built["rerank"] = built["rerank"], 1
    job = Job(
        experiment.locate(index), built, problem.metric, threads, problem.rows, problem.columns, problem.query_count,
        experiment.timeout, experiment.max_memory, experiment.search_time, experiment.repeat_time,
    )  # fmt: skip
    refusal = description.problem
    try:
        if not refusal:
            check_supported(index, tuple(description.metrics), problem.metric, params.get("pca"))
            check_components(params.get("pca") or 0, problem.rows, problem.columns)
    except Unsupported as error:
        refusal = "unsupported", str(error)
    key = digest(problem.key, job.index, description.source, params, k, threads, job.search_time, job.repeat_time, span)
    return Point(problem, index, params, job, Search(k, searched, span), refusal, key)


def _points(experiment: Experiment, problems: list[Problem], descriptions: dict[str, Description]) -> Iterator[Point]:
    for problem, table in product(problems, experiment.index):
        if problem.source.data.name in (table.datasets or [problem.source.data.name]):
            description, axes = descriptions[experiment.locate(table.name)], table.axes
            for threads, k, *values in product(experiment.threads or [], experiment.k or [], *axes.values()):
                yield make_point(
                    experiment,
                    problem,
                    table.name,
                    description,
                    dict(zip(axes, values, strict=True)),
                    k,
                    threads,
                )


def make_plan(experiment: Experiment) -> Plan:
    _check_size(experiment)
    tables = experiment.chosen_tables
    descriptions = _describe_tables(experiment, tables)
    problems = _problems(experiment)
    experiment = experiment.model_copy()
    experiment.k = experiment.k or [min(DEFAULT_K, *(problem.rows for problem in problems))]
    experiment.threads = experiment.threads or [available_cores()]
    # The exact scan first: it is the baseline, and the tuner's first answer.
    wanted = experiment.only or ([] if tables else sorted(installed(), key=lambda name: (name != "linear", name)))
    proposed, described = _propose(experiment, [n for n in wanted if n not in {t.name for t in tables}], problems)
    experiment.index, descriptions = tables + proposed, descriptions | described
    _check_size(experiment)
    points = {tuple(point.identity().values()): point for point in _points(experiment, problems, descriptions)}
    return Plan(experiment, problems, list(points.values()), descriptions)

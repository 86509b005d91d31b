"""From an experiment to its points, with every mistake found before any work."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import product

from pydantic import ValidationError

from nearbench.base.arrays import check_answers_fit, check_k
from nearbench.base.errors import InputError, Unsupported
from nearbench.base.hashing import digest
from nearbench.base.limits import available_cores
from nearbench.base.metrics import METRICS
from nearbench.base.progress import progress
from nearbench.base.record import typed
from nearbench.base.secrets import HIDDEN, for_hashing, hide_params, secrets_in
from nearbench.data.dataset import Dataset
from nearbench.data.problem import Problem, Source
from nearbench.index.protocol import Settings
from nearbench.index.registry import baseline_name, installed, our_names
from nearbench.index.settings import REQUIRES, IndexSettings
from nearbench.results.point import PointId, as_json
from nearbench.running.catalog import Edition, describe
from nearbench.running.experiment import Experiment, IndexSpec, WorkloadSpec
from nearbench.running.inputs import Inputs
from nearbench.running.rivals import lacks_libraries
from nearbench.worker.describe import Description, Extras, Shape
from nearbench.worker.drivers.saving import SavingStep
from nearbench.worker.job import Job, Limits, Trouble
from nearbench.worker.step import Step
from nearbench.worker.timing import Pace
from nearbench.workloads.filter import Filter
from nearbench.workloads.kinds import workload_kinds
from nearbench.workloads.search import Search
from nearbench.workloads.workload import Workload

MOST_POINTS = 10_000
DEFAULT_K = 10
# Seconds for a glance's batch, for its repeats, and for the repeats in each round of a point that had one.
_GLANCE_SEARCH_S = 0.1
GLANCE_REPEAT_S = 0.01
_GLANCE_ROUND_S = 0.04
_WIDE = 128
# Of the memory. A run holds the truth, the answers and their scores at once.
_SHARE_FOR_ANSWERS = 1 / 8


@dataclass(eq=False)
class Point:
    """One row of results.csv, with all that is needed to measure it."""

    id: PointId
    params: Settings  # with any secrets, which `id` hides
    inputs: Inputs
    workload: Workload
    job: Job
    step: Step  # its first: a glance, or else the full one
    full_step: Step
    round_step: Step  # for timing it again
    saving_step: Step | None  # if its build can be saved
    refusal: Trouble | None  # where it is known without running
    key: str  # a hash of all that decides its outcome, but for the machine and its software
    build_key: str  # the same for all points that one build serves
    is_proposed: bool = False  # it starts with a glance, and its build waits for any rounds

    @property
    def problem(self) -> Problem:
        return self.inputs.problem


@dataclass
class Plan:
    experiment: Experiment  # with its defaults and any proposed indexes written out
    ks: list[int]
    threads: list[int]
    workloads: list[Workload]
    inputs: list[Inputs]  # for each problem
    descriptions: dict[Edition, Description]
    points: list[Point]
    # For each set of parameters as it is shown, the different secrets that have been seen behind it.
    _secrets: dict[str, list[list[str]]] = field(default_factory=dict)

    @property
    def problems(self) -> list[Problem]:
        return [inputs.problem for inputs in self.inputs]

    def edition_of(self, index: str, params: Settings) -> Edition:
        return Edition.of(self.experiment.locate(index), params)

    def description_of(self, index: str, params: Settings) -> Description:
        return self.descriptions[self.edition_of(index, params)]

    def _shown(self, params: Settings) -> str:
        """Points that differ only in a secret are numbered, so that they stay apart."""
        secrets = secrets_in(params)
        seen = self._secrets.setdefault(as_json(hide_params(params)), [])
        if secrets not in seen:
            seen.append(secrets)
        number = seen.index(secrets) + 1
        return as_json(hide_params(params, mark=HIDDEN if number == 1 else f"{HIDDEN}{number}"))

    def point(
        self, inputs: Inputs, workload: Workload, index: str, params: Settings, k: int, threads: int, pace: Pace
    ) -> Point:
        experiment = self.experiment
        problem = inputs.problem
        edition = self.edition_of(index, params)
        description = self.descriptions[edition]
        settings = IndexSettings.split(params, description.search)
        limits = Limits(experiment.timeout, experiment.max_memory)
        environment = edition.environment(description, params)
        changes = workload.changes(problem)
        job = Job(
            edition.name,
            settings.build,
            problem.metric,
            threads,
            inputs.places,
            limits,
            environment,
            changes,
            problem.is_as_given,
        )
        pace = replace(pace, seed=experiment.seed)
        point_id = PointId(
            dataset=problem.name,
            scaling=problem.scaling,
            metric=problem.metric,
            k=k,
            threads=threads,
            index=index,
            params=self._shown(params),
            workload=workload.kind,
            workload_params=as_json(workload.params),
        )
        building = for_hashing(asdict(edition) | asdict(settings.build))
        if description.traits.takes_attributes and inputs.columns_key:
            building = [building, inputs.columns_key]
        if changes:
            building = [building, *inputs.identity_of(workload)]
        build_key = digest(problem.key, description.source, building, threads)
        return Point(
            id=point_id,
            params=params,
            inputs=inputs,
            workload=workload,
            job=job,
            step=workload.step(k, settings.search, pace),
            full_step=workload.step(k, settings.search, pace),
            round_step=workload.round_step(k, settings.search, replace(pace, repeat_time=pace.repeat_time / 3)),
            saving_step=SavingStep(settings.search, pace) if description.traits.saves and not changes else None,
            refusal=description.trouble or _misfit(index, description, settings, problem),
            key=digest(build_key, for_hashing(params), k, *inputs.identity_of(workload), pace),
            build_key=build_key,
        )


def _with_glance(point: Point) -> Point:
    pace = point.step.pace
    brief = replace(pace, search_time=_GLANCE_SEARCH_S, repeat_time=GLANCE_REPEAT_S, is_glance=True)
    step = point.workload.step(point.id.k, point.step.settings, brief)
    round_step = point.workload.round_step(point.id.k, step.settings, replace(pace, repeat_time=_GLANCE_ROUND_S))
    return replace(point, step=step, round_step=round_step, is_proposed=True)


def make_plan(experiment: Experiment, extras: Extras | None = None) -> Plan:
    """`extras` adds to the proposals. Those for shrinking are only for plain search of wide data."""
    _check_size(experiment)
    workloads = _workloads(experiment)
    tables = experiment.chosen_tables
    descriptions = _describe_tables(experiment, tables)
    problems = _problems(experiment)
    datasets = [problem.source.data for problem in problems]
    workloads = list(
        dict.fromkeys(each for workload in workloads or [_usual(datasets)] for each in workload.on(datasets))
    )
    _check_told_apart(experiment, workloads)
    inputs = [_inputs(experiment, problem, workloads) for problem in problems]
    ks = experiment.k or [min(DEFAULT_K, *(problem.rows for problem in problems))]
    threads = experiment.threads or [available_cores()]
    names = _indexes_to_propose(experiment)
    shapes = [_shape(problem, max(ks), workloads, extras) for problem in problems]
    editions = {name: Edition(experiment.locate(name)) for name in names}
    descriptions |= describe({edition: [] for edition in editions.values()}, shapes)
    for name, edition in editions.items():
        tables = tables + _proposed_tables(experiment, name, descriptions[edition], problems)
    resolved = experiment.model_copy(update={"k": ks, "threads": threads, "index": tables})
    count = _check_size(resolved, len(workloads))
    if names and "search_time" not in experiment.model_fields_set:
        wanted = [each.search_time_of_proposals(max(1, count)) for each in workloads if each != Search()]
        resolved.search_time = min(resolved.search_time, round(max(wanted, default=math.inf), 1))
    plan = Plan(resolved, ks, threads, workloads, inputs, descriptions, points=[])
    sets_its_pace = {"search_time", "repeat_time"} & experiment.model_fields_set
    plan.points = _points(plan, glanced=[] if sets_its_pace else names)
    return plan


def single_problem(experiment: Experiment, command: str) -> Problem:
    spec = experiment.only_dataset(command)
    if len(experiment.metrics_of(spec, [])) > 1 or len(experiment.scalings_of(spec, [])) > 1:
        raise InputError(f"{experiment.where}{command} takes one metric and one scaling")
    return _problems(experiment, every_query=True)[0]


def tested_columns(experiment: Experiment) -> tuple[str, ...]:
    """Those that its filters name, and that are therefore no coordinates."""
    return tuple(name for workload in _workloads(experiment) for name in workload.tested_columns)


def _shape(problem: Problem, k: int, workloads: list[Workload], extras: Extras | None) -> Shape:
    may_shrink = workloads == [Search()] and problem.columns >= _WIDE
    if not METRICS[problem.metric].survives_pca or (extras == "shrinking" and not may_shrink):
        extras = None
    return Shape(problem.rows, problem.columns, problem.metric, k, problem.kind, extras)


def _usual(datasets: list[Dataset]) -> Workload:
    """For an experiment that names none."""
    return Filter() if all(data.query_filters for data in datasets) else Search()


def _check_told_apart(experiment: Experiment, workloads: list[Workload]) -> None:
    for name, count in Counter(f"{each.kind} {as_json(each.params)}" for each in workloads).items():
        if count > 1:
            raise InputError(f"{experiment.where}two workloads would both be called {name}; rename one's file")


def _inputs(experiment: Experiment, problem: Problem, workloads: list[Workload]) -> Inputs:
    try:
        return Inputs(problem, workloads)
    except InputError as error:
        raise InputError(f"{experiment.where}{problem.name}: {error}") from None
    finally:
        problem.release()


def _misfit(index: str, description: Description, settings: IndexSettings, problem: Problem) -> Trouble | None:
    try:
        description.traits.check_metric(index, problem.metric, problem.kind, settings.build)
        settings.build.reductions.check(problem.rows, problem.columns)
    except Unsupported as error:
        return Trouble("unsupported", str(error))
    return None


def _check_size(experiment: Experiment, workloads: int = 0) -> int:
    """Returns the number of points."""

    def combinations(table: IndexSpec | WorkloadSpec) -> int:
        return math.prod(len(axis) for axis in table.axes.values())

    count = 0
    for spec in experiment.dataset:
        problems = len(experiment.metrics_of(spec, ["any"])) * len(experiment.scalings_of(spec, ["any"]))
        tables = [table for table in experiment.index if table.runs_on(spec.title)]
        count += problems * (sum(map(combinations, tables)) if experiment.index else 1)
    count *= len(experiment.k or [1]) * len(experiment.threads or [1])
    count *= workloads or sum(map(combinations, experiment.workload)) or 1
    if count > MOST_POINTS:
        raise InputError(
            f"{experiment.where}the matrix has {count} points, and the limit is {MOST_POINTS}; split it up"
        )
    return count


def _check_axes(table: IndexSpec | WorkloadSpec, place: str) -> None:
    for name, axis in table.axes.items():
        if not axis:
            raise InputError(f"{place}{name} is an empty list; give it at least one value")


def _workloads(experiment: Experiment) -> list[Workload]:
    workloads = []
    kinds = workload_kinds()
    for number, table in enumerate(experiment.workload, 1):
        place = f"{experiment.where}[[workload]] {number}: " if experiment.where else ""
        if table.kind not in kinds:
            raise InputError(f'{place}unknown kind "{table.kind}"; choose from {", ".join(kinds)}')
        _check_axes(table, place)
        keys = [field.name for field in fields(kinds[table.kind])]  # type: ignore[arg-type]
        if strangers := [key for key in table.axes if key not in keys]:
            raise InputError(f'{place}{table.kind} has no key "{strangers[0]}"; it takes {", ".join(keys) or "none"}')
        try:
            workloads += [typed(kinds[table.kind], values) for values in table.combinations()]
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem.get("ctx", {}).get("error") or f"{problem['loc'][-1]}: {problem['msg']}"
            raise InputError(f"{place}{cause}") from None
    return workloads


def _problems(experiment: Experiment, every_query: bool = False) -> list[Problem]:
    problems: dict[tuple[str, str, str], Problem] = {}
    sources: dict[str, Source] = {}
    for spec in experiment.dataset:
        data = spec.load(experiment.seed, tested=tested_columns(experiment))
        if data.labels is not None and data.query_labels is None:
            data.notes.append("the queries have no labels, so there is no accuracy")
        source = Source(data, spec.task, experiment.seed, every_query)
        progress.say(data.summary())
        namesake = sources.setdefault(data.name, source)
        if (namesake.content, namesake.labelling) != (source.content, source.labelling):
            raise InputError(f'{experiment.where}two datasets are called "{data.name}"; give one a `name`')
        try:
            k = check_k(max(experiment.k or [1]), data.vectors.shape[0])
            check_answers_fit(data.queries.shape[0], k, _SHARE_FOR_ANSWERS)
        except InputError as error:
            raise InputError(f"{experiment.where}{data.name}: {error}") from None
        for scaling in experiment.scalings_of(spec, ["none"]):
            for metric in experiment.metrics_of(spec, [data.usual_metric]):
                try:
                    problems[data.name, scaling, metric] = Problem(source, scaling, metric)
                except InputError as error:
                    raise InputError(f"{experiment.where}{data.name}: {error}") from None
    return list(problems.values())


def _describe_tables(experiment: Experiment, tables: list[IndexSpec]) -> dict[Edition, Description]:
    """Each value of each axis is checked alone, so the work does not grow with the matrix."""
    titles = [spec.title for spec in experiment.dataset]
    values: dict[Edition, list[Settings]] = {}
    places: dict[Edition, list[str]] = {}
    for table in tables:
        place = f"{experiment.where}[[index]] {experiment.index.index(table) + 1}: "
        if strangers := set(table.datasets or ()) - set(titles):
            raise InputError(f'{place}there is no dataset "{min(strangers)}"; the file has {", ".join(titles)}')
        _check_axes(table, place)
        if hidden := [name for name, axis in table.axes.items() if HIDDEN in secrets_in(axis, name)]:
            raise InputError(f"{place}{hidden[0]} has {HIDDEN} where nearbench left out a secret; put it back")
        singles: list[Settings] = [{}]
        singles += [{name: value} for name, axis in table.axes.items() for value in axis]
        for requires in table.axes.get(REQUIRES, [[]]):
            try:
                edition = Edition.of(experiment.locate(table.name), {REQUIRES: requires})
            except InputError as error:
                raise InputError(f"{place}{error}") from None
            values.setdefault(edition, []).extend(singles)
            places.setdefault(edition, []).extend(place for _ in singles)
    descriptions = describe(values)
    for edition, description in descriptions.items():
        if mistake := description.mistake:
            raise InputError(f"{places[edition][mistake.position]}{mistake.message}")
    return descriptions


def _indexes_to_propose(experiment: Experiment) -> list[str]:
    """Those that are wanted and have no table."""
    if experiment.only:
        listed = {table.name for table in experiment.index}
        return [name for name in dict.fromkeys(experiment.only) if name not in listed]
    if experiment.index:
        return []
    # The likeliest winners go first, so that an early verdict is a good one.
    order = [baseline_name(), *our_names("in_house"), *our_names("strong"), *sorted(installed())]
    return [name for name in dict.fromkeys(order) if name in installed() and not lacks_libraries(name)]


def _proposed_tables(
    experiment: Experiment, name: str, description: Description, problems: list[Problem]
) -> list[IndexSpec]:
    """An index that was not asked for by name may be passed over."""
    if description.mistake:
        raise InputError(description.mistake.message)
    is_asked = name in experiment.only
    if not is_asked:
        if description.trouble and description.trouble.status != "unsupported":
            progress.say(f"leaving out {name}: {description.trouble.error}")
        if description.trouble or description.traits.runs_only_when_named:
            return []
    tables = []
    for number, problem in enumerate(problems):
        proposals = description.proposals[number] if description.proposals else []
        if is_asked and not proposals:
            proposals = [{}]
        scope = {"datasets": [problem.name]} if len(experiment.dataset) > 1 else {}
        for settings in proposals:
            table = IndexSpec.model_validate({"name": name, **scope, **settings})
            if table not in tables:
                tables.append(table)
    return tables


def _points(plan: Plan, glanced: list[str]) -> list[Point]:
    """`glanced` are the indexes whose points are measured in full only if they contend."""
    pace = Pace(plan.experiment.search_time, plan.experiment.repeat_time)
    points = {}
    for inputs, table in product(plan.inputs, plan.experiment.index):
        if not table.runs_on(inputs.problem.name):
            continue
        for threads, workload, k, params in product(plan.threads, plan.workloads, plan.ks, table.combinations()):
            point = plan.point(inputs, workload, table.name, params, k, threads, pace)
            points[point.id] = _with_glance(point) if table.name in glanced and workload.allows_glances else point
    return list(points.values())

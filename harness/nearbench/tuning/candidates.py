"""The builds that the tuner may try: each index's proposals, and other widths of PCA for those that do well."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import chain, pairwise, product, zip_longest
from typing import Any

from nearbench.base.hashing import digest
from nearbench.base.metrics import METRICS
from nearbench.index.pca import metric_after_pca
from nearbench.index.protocol import Settings
from nearbench.index.settings import OVERFETCH, RERANK, IndexSettings, Wrappers, only_requirements, point_name
from nearbench.index.where import fetch_count
from nearbench.running.catalog import describe_one
from nearbench.running.experiment import IndexSpec
from nearbench.running.plan import Plan
from nearbench.worker.describe import Shape
from nearbench.workloads.filter import Filter

# PCA's width, and search parameters other than the knob, move by this ratio.
STEP = 1.5
_WIDTH_UNIT = 8
_FEWEST_ROWS_FOR_PCA = 1000


@dataclass(frozen=True)
class Candidate:
    """One build. `knob` is the search parameter to bisect; `searched` holds the others."""

    index: str
    built: Settings  # the adapter's own build parameters, `requires`, and wrappers that the tuner leaves alone
    searched: Settings
    knob: str | None
    values: tuple[Any, ...]  # the knob's proposed values, in order of rising recall
    pca: int = 0
    listed_only: bool = False  # the index has refused a value that it did not propose

    @property
    def build_params(self) -> Settings:
        return self.built | Wrappers(pca=self.pca).as_params()

    @property
    def reranks(self) -> bool:
        return self.knob == RERANK or RERANK in self.searched

    @property
    def stepped(self) -> list[str]:
        """The search parameters that are tuned beside the knob."""
        return [name for name, value in self.searched.items() if self.knob and type(value) is int]

    @property
    def _fixed(self) -> Settings:
        return {name: value for name, value in self.searched.items() if name not in self.stepped}

    @property
    def name(self) -> str:
        name = point_name(self.index, self.build_params | self._fixed)
        return f"{name}, re-ranked" if self.reranks else name

    @property
    def key(self) -> str:
        return digest(self.index, self.built, self.pca, self._fixed, self.reranks, self.knob)

    @property
    def filled(self) -> bool:
        whole = all(type(value) is int and value > 0 for value in self.values)
        return whole and not self.listed_only and all(low < high for low, high in pairwise(self.values))

    def ladder(self) -> list[Any]:
        """The values to bisect over: rising whole numbers are filled in, 8% apart, and extended both ways."""
        if not self.filled:
            return list(self.values)
        rungs = [self.values[0] if self.knob == RERANK else max(1, self.values[0] // 2)]
        while rungs[-1] < 4 * self.values[-1]:
            rungs.append(max(rungs[-1] + 1, round(rungs[-1] * 1.08)))
        return rungs

    def rung(self, value: Any) -> int:
        """The place of `value` on the ladder, or of the next above it; a fair start for any other value."""
        ladder = self.ladder()
        if value in ladder:
            return ladder.index(value)
        if type(value) is int and replace(self, listed_only=False).filled:
            return min(bisect_left(ladder, value), len(ladder) - 1)
        return len(ladder) // 3

    def without_rerank(self) -> Candidate:
        if self.knob == RERANK:
            return replace(self, knob=None, values=())
        return replace(self, searched={name: value for name, value in self.searched.items() if name != RERANK})

    def joined(self, other: Candidate) -> Candidate:
        """The same build, with the knob's values of both."""
        values = tuple(dict.fromkeys(self.values + other.values))
        return replace(self, values=tuple(sorted(values)) if self.filled and other.filled else values)


def _of_table(table: IndexSpec, plan: Plan, k: int) -> Iterator[Candidate]:
    axes = table.axes
    searched = {name for params in table.combinations() for name in plan.description_of(table.name, params).search}
    knobs = [name for name in axes if name in (*searched, RERANK, OVERFETCH) and len(axes[name]) > 1]
    knob = max(knobs, key=lambda name: (name in searched, len(axes[name])), default=None)
    listed = axes.pop(knob) if knob else []
    values = sorted({k, *(value for value in listed if value > k)}) if knob == RERANK else listed
    for combination in product(*axes.values()):
        params = dict(zip(axes, combination, strict=True))
        settings = IndexSettings.split(params, searched)
        wrappers = Wrappers.among(params)
        built = settings.build.params | only_requirements(params)
        built |= replace(wrappers, pca=0, rerank=0, overfetch=0).as_params()
        candidate = Candidate(table.name, built, settings.search.as_params(), knob, tuple(values), wrappers.pca)
        if not plan.description_of(table.name, params).traits.filters:
            candidate = _overfetching(candidate, plan, k)
        yield candidate
        if knob == RERANK and 0 in listed:
            yield candidate.without_rerank()


def _overfetching(candidate: Candidate, plan: Plan, k: int) -> Candidate:
    """Under a filter, `overfetch` is tuned too, from what a random filter would need."""
    workload = plan.workloads[0]
    if not isinstance(workload, Filter) or OVERFETCH in (candidate.knob, *candidate.searched):
        return candidate
    factor = math.ceil(fetch_count(workload.share_kept(plan.problems[0]), k) / k)
    if candidate.knob:
        return replace(candidate, searched=candidate.searched | {OVERFETCH: factor})
    return replace(candidate, knob=OVERFETCH, values=(factor, 16 * factor))


def _of_tables(tables: list[IndexSpec], plan: Plan) -> list[Candidate]:
    found: dict[str, Candidate] = {}
    for table in tables:
        for candidate in _of_table(table, plan, plan.ks[0]):
            earlier = found.get(candidate.key)
            found[candidate.key] = earlier.joined(candidate) if earlier else candidate
    return list(found.values())


def _in_turns(candidates: list[Candidate]) -> list[Candidate]:
    """One build of each index, then a second of each, and so on."""
    by_index: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        by_index.setdefault(candidate.index, []).append(candidate)
    return [candidate for turn in zip_longest(*by_index.values()) for candidate in turn if candidate]


def proposed(plan: Plan, is_memory_tight: bool = False) -> list[Candidate]:
    """In the order in which to try them. A library's scans come last, and compact builds first if memory is tight."""

    def is_plain_scan(candidate: Candidate) -> bool:
        return not candidate.knob and not plan.description_of(candidate.index, candidate.built).traits.exact

    def is_compact(table: IndexSpec) -> bool:
        return table.model_extra in plan.description_of(table.name, next(table.combinations())).compact

    first = _of_tables(list(filter(is_compact, plan.experiment.index)), plan) if is_memory_tight else []
    others = sorted(_of_tables(plan.experiment.index, plan), key=is_plain_scan)
    return list({candidate.key: candidate for candidate in _in_turns(first) + _in_turns(others)}.values())


def with_other_widths(plan: Plan, candidate: Candidate) -> list[Candidate]:
    """The same kind of build behind PCA: to a third of the columns, or else a step narrower and wider."""
    problem = plan.problems[0]
    if problem.kind != "dense" or not METRICS[problem.metric].survives_pca or problem.rows < _FEWEST_ROWS_FOR_PCA:
        return []
    wanted = [candidate.pca / STEP, candidate.pca * STEP] if candidate.pca else [problem.columns / 3]
    widths = [_WIDTH_UNIT * round(width / _WIDTH_UNIT) for width in wanted]
    widths = [width for width in widths if 0 < width < min(problem.columns, problem.rows) and width != candidate.pca]
    return [other for width in widths for other in _behind_pca(plan, candidate, width)]


def _behind_pca(plan: Plan, candidate: Candidate, width: int) -> list[Candidate]:
    """The index's own proposal for rows of that width, since its parameters may have to fit them."""
    k = plan.ks[0]
    shape = Shape(plan.problems[0].rows, width, metric_after_pca(plan.problems[0].metric), k)
    proposals = describe_one(plan.edition_of(candidate.index, candidate.built), [], [shape]).proposals
    own = only_requirements(candidate.built)
    tables = [IndexSpec.model_validate({"name": candidate.index} | own | each) for each in chain(*proposals) if each]
    knob = None if candidate.knob == RERANK else candidate.knob
    alike = [other for other in _of_tables(tables, plan) if other.knob == knob and not other.pca]
    if not tables or not knob:
        alike = [replace(candidate, pca=0)]
    closest = sorted(alike, key=lambda other: -SequenceMatcher(None, other.name, candidate.name).ratio())[:1]
    if knob:
        return [replace(other, pca=width, searched=other.searched | {RERANK: 4 * k}) for other in closest]
    return [replace(other, pca=width, knob=RERANK, values=(k, 16 * k)) for other in closest]

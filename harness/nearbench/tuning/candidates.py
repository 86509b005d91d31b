"""The builds that the tuner may try: each index's proposals, and variations on those that do well."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

from nearbench.base.hashing import digest
from nearbench.base.metrics import METRICS
from nearbench.data.problem import Problem
from nearbench.index.pca import metric_after_pca
from nearbench.index.protocol import Settings
from nearbench.index.settings import OVERFETCH, RERANK, IndexSettings, Wrappers, only_requirements, point_name
from nearbench.index.where import fetch_count
from nearbench.running.catalog import describe_one
from nearbench.running.experiment import IndexSpec
from nearbench.running.plan import Plan
from nearbench.worker.describe import Shape
from nearbench.workloads.filter import Filter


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
    def _fixed(self) -> Settings:
        """Whole-number search settings are left out where there is a knob, for then they are tuned too."""
        return {name: value for name, value in self.searched.items() if not self.knob or type(value) is not int}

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


def proposed(plan: Plan, k: int) -> list[Candidate]:
    found: dict[str, Candidate] = {}
    for table in plan.experiment.index:
        for candidate in _of_table(table, plan, k):
            earlier = found.get(candidate.key)
            found[candidate.key] = earlier.joined(candidate) if earlier else candidate
    return list(found.values())


def without_pca(candidates: list[Candidate], problem: Problem) -> list[Candidate]:
    """The builds that PCA could serve, and that no proposal tries with it."""
    if (
        problem.kind != "dense"
        or problem.columns < 24
        or problem.rows < 1000
        or not METRICS[problem.metric].survives_pca
    ):
        return []
    swept = [(candidate.index, candidate.built) for candidate in candidates if candidate.pca]
    return [candidate for candidate in candidates if (candidate.index, candidate.built) not in swept]


def reduced(candidate: Candidate, wrappers: Wrappers, k: int) -> Candidate:
    if candidate.knob and candidate.knob != RERANK:
        return replace(candidate, pca=wrappers.pca, searched=candidate.searched | {RERANK: wrappers.rerank})
    return replace(candidate.without_rerank(), pca=wrappers.pca, knob=RERANK, values=(k, 4 * max(wrappers.rerank, k)))


def refitted(plan: Plan, misfit: Candidate, k: int) -> Iterator[Candidate]:
    """What an index proposes for reduced rows, when its proposal for the full ones does not fit them."""
    if not misfit.pca or not plan.description_of(misfit.index, misfit.built).proposals:
        return
    problem = plan.problems[0]
    shape = Shape(problem.rows, misfit.pca, metric_after_pca(problem.metric), k)
    wrappers = Wrappers(misfit.pca, Wrappers.among(misfit.searched).rerank)
    for proposals in describe_one(plan.edition_of(misfit.index, misfit.built), [], [shape]).proposals:
        for settings in proposals:
            table = IndexSpec.model_validate({"name": misfit.index} | settings | wrappers.as_params())
            for candidate in _of_table(table, plan, k):
                if candidate.knob and candidate.knob == misfit.knob:
                    yield candidate


def variations(candidate: Candidate, dimensions: int) -> Iterator[Candidate]:
    """The same index with one whole-number build parameter, or its PCA, a step up or down."""
    for name, value in candidate.built.items():
        if type(value) is int and value > 1 and name != "seed":
            for other in (value * 2, value // 2):
                yield replace(candidate, built=candidate.built | {name: other})
    if candidate.pca > 1:
        step = max(1, candidate.pca // 16 * 4)
        for other in (candidate.pca - step, candidate.pca + step):
            if other < dimensions:
                yield replace(candidate, pca=other)

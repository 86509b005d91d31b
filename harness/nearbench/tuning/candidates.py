"""The builds that the tuner may try: each index's proposals, and variations on those that do well."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

from nearbench.base.metrics import METRICS
from nearbench.base.record import digest
from nearbench.data.problem import Problem
from nearbench.index.facade import searched_metric
from nearbench.index.protocol import Settings
from nearbench.results.ranking import point_name
from nearbench.running.catalog import Description, describe
from nearbench.running.experiment import IndexSpec
from nearbench.running.plan import Plan


@dataclass(frozen=True)
class Candidate:
    """One build. `knob` is the search parameter to bisect; `searched` holds the others."""

    index: str
    built: Settings
    searched: Settings
    knob: str | None
    values: tuple[Any, ...]  # the knob's proposed values, in order of rising recall
    listed_only: bool = False  # the index has refused a value that it did not propose

    @property
    def reranks(self) -> bool:
        return self.knob == "rerank" or "rerank" in self.searched

    @property
    def name(self) -> str:
        """Whole-number search settings are left out where there is a knob, for then they are tuned too."""
        fixed = {name: value for name, value in self.searched.items() if not self.knob or type(value) is not int}
        return point_name(self.index, self.built | fixed) + ", re-ranked" * self.reranks

    @property
    def key(self) -> str:
        return digest(self.name, self.knob)

    @property
    def filled(self) -> bool:
        whole = all(type(value) is int and value > 0 for value in self.values)
        return whole and not self.listed_only and all(low < high for low, high in pairwise(self.values))

    def ladder(self) -> list[Any]:
        """The values to bisect over: rising whole numbers are filled in, 8% apart, and extended both ways."""
        if not self.filled:
            return list(self.values)
        rungs = [self.values[0] if self.knob == "rerank" else max(1, self.values[0] // 2)]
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

    def without_rerank(self) -> "Candidate":
        if self.knob == "rerank":
            return replace(self, knob=None, values=())
        return replace(self, searched={name: value for name, value in self.searched.items() if name != "rerank"})


def description_of(plan: Plan, index: str) -> Description:
    return plan.descriptions[plan.experiment.locate(index)]


def _of_table(table: IndexSpec, description: Description, k: int) -> Iterator[Candidate]:
    searching, axes = {*description.search, "rerank"}, table.axes
    knobs = [name for name in axes if name in searching and len(axes[name]) > 1]
    knob = max(knobs, key=lambda name: (name != "rerank", len(axes[name])), default=None)
    listed = axes.pop(knob) if knob else []
    values = sorted({k, *(value for value in listed if value > k)}) if knob == "rerank" else listed
    for combination in product(*axes.values()):
        # A `pca` or `rerank` of 0 means none.
        params = {n: v for n, v in zip(axes, combination, strict=True) if v or n not in ("pca", "rerank")}
        searched = {name: params.pop(name) for name in list(params) if name in searching}
        yield (candidate := Candidate(table.name, params, searched, knob, tuple(values)))
        if knob == "rerank" and 0 in listed:
            yield candidate.without_rerank()


def proposed(plan: Plan, k: int) -> list[Candidate]:
    every = (c for table in plan.experiment.index for c in _of_table(table, description_of(plan, table.name), k))
    found: dict[str, Candidate] = {}
    for candidate in every:
        found.setdefault(candidate.key, candidate)
    return list(found.values())


def without_pca(candidates: list[Candidate], problem: Problem) -> list[Candidate]:
    """The builds that PCA could serve, and that no proposal tries with it."""
    if problem.columns < 24 or problem.rows < 1000 or not METRICS[problem.metric].survives_pca:
        return []
    swept = [(c.index, {n: v for n, v in c.built.items() if n != "pca"}) for c in candidates if "pca" in c.built]
    return [c for c in candidates if "pca" not in c.built and (c.index, c.built) not in swept]


def reduced(candidate: Candidate, pca: int, rerank: int, k: int) -> Candidate:
    built = candidate.built | {"pca": pca}
    if candidate.knob and candidate.knob != "rerank":
        return replace(candidate, built=built, searched=candidate.searched | {"rerank": rerank})
    return replace(candidate.without_rerank(), built=built, knob="rerank", values=(k, 4 * max(rerank, k)))


def refitted(plan: Plan, misfit: Candidate, k: int) -> Iterator[Candidate]:
    """What an index proposes for reduced rows, when its proposal for the full ones does not fit them."""
    description, problem, pca = description_of(plan, misfit.index), plan.problems[0], misfit.built.get("pca")
    if pca and description.proposals:
        name, shape = plan.experiment.locate(misfit.index), (problem.rows, pca, searched_metric(problem.metric, pca), k)
        wrappers = {"pca": pca, "rerank": misfit.searched.get("rerank", 0)}
        for proposals in describe({name: []}, [shape])[name].proposals:
            for settings in proposals:
                table = IndexSpec.model_validate({"name": misfit.index, **settings, **wrappers})
                yield from (c for c in _of_table(table, description, k) if c.knob and c.knob == misfit.knob)


def variations(candidate: Candidate, dimensions: int) -> Iterator[Candidate]:
    """The same index with one whole-number build parameter a step up or down."""
    for name, value in candidate.built.items():
        if type(value) is int and value > 1 and name != "seed":
            step = max(1, value // 4 // 4 * 4)
            for other in (value - step, value + step) if name == "pca" else (value * 2, value // 2):
                if name != "pca" or other < dimensions:
                    yield replace(candidate, built=candidate.built | {name: other})

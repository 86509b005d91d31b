"""The builds that the tuner may try: each index's proposals, and variations on those that do well."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from nearbench.plan import Plan
from nearbench.problem import Problem
from nearbench.protocol import Settings
from nearbench.record import digest
from nearbench.report.verdict import point_name


@dataclass(frozen=True)
class Candidate:
    """One build. `knob` is the search parameter to bisect; `searched` holds the others."""

    index: str
    built: Settings
    searched: Settings
    knob: str | None
    values: tuple[Any, ...]  # the knob's proposed values, in order of rising recall

    @property
    def key(self) -> str:
        return digest(self.index, self.built, self.knob, {n: v for n, v in self.searched.items() if type(v) is not int})

    @property
    def name(self) -> str:
        return point_name(self.index, self.built)

    def ladder(self) -> list[Any]:
        """The values to bisect over: whole numbers are filled in, 8% apart, and extended both ways."""
        if not all(type(value) is int and value > 0 for value in self.values):
            return list(self.values)
        rungs = [min(self.values) if self.knob == "rerank" else max(1, min(self.values) // 2)]
        while rungs[-1] < 4 * max(self.values):
            rungs.append(max(rungs[-1] + 1, round(rungs[-1] * 1.08)))
        return rungs


def proposed(plan: Plan) -> Iterator[Candidate]:
    for table in plan.experiment.index:
        searching = {*plan.descriptions[plan.experiment.locate(table.name)].search, "rerank"}
        axes = table.axes
        knobs = [name for name in axes if name in searching and len(axes[name]) > 1]
        knob = max(knobs, key=lambda name: (name != "rerank", len(axes[name])), default=None)
        values = tuple(value for value in axes.pop(knob) if knob != "rerank" or value) if knob else ()
        for combination in product(*axes.values()):
            params = dict(zip(axes, combination, strict=True))
            searched = {name: params.pop(name) for name in list(params) if name in searching and params[name]}
            yield Candidate(table.name, params, searched, knob, values)


def without_pca(candidates: list[Candidate], problem: Problem) -> list[Candidate]:
    """The builds that PCA could serve, and that no proposal tries with it."""
    if problem.columns < 24 or problem.metric in ("manhattan", "chebyshev"):
        return []
    swept = [(c.index, {n: v for n, v in c.built.items() if n != "pca"}) for c in candidates if c.built.get("pca")]
    return [c for c in candidates if not c.built.get("pca") and (c.index, c.built) not in swept]


def reduced(candidate: Candidate, pca: int, rerank: int) -> Candidate:
    built = candidate.built | {"pca": pca}
    if candidate.knob:
        return replace(candidate, built=built, searched=candidate.searched | {"rerank": rerank})
    return replace(candidate, built=built, knob="rerank", values=(max(1, rerank // 2), 4 * rerank))


def variations(candidate: Candidate, dimensions: int) -> Iterator[Candidate]:
    """The same index with one whole-number build parameter a step up or down."""
    for name, value in candidate.built.items():
        if type(value) is int and value > 1 and name != "seed":
            step = max(1, value // 4 // 4 * 4)
            for other in (value - step, value + step) if name == "pca" else (value * 2, value // 2):
                if name != "pca" or other < dimensions:
                    yield replace(candidate, built=candidate.built | {name: other})

"""Filtered search: the k nearest of the rows that pass."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.base.errors import InputError
from nearbench.base.hashing import digest
from nearbench.base.limits import available_cores
from nearbench.base.metrics import plain_distances
from nearbench.base.text import percent
from nearbench.data.dataset import Dataset
from nearbench.data.problem import Problem, Targets
from nearbench.index.columns import columns_as_inputs
from nearbench.index.settings import OVERFETCH, SearchSettings
from nearbench.worker.drivers.filter import IS_OVERFETCHED, PREPARING_S, FilterStep, by_filter
from nearbench.worker.job import Phase
from nearbench.worker.timing import Pace
from nearbench.workloads.filters.grammar import Name, columns_named, parse
from nearbench.workloads.search import score_phase
from nearbench.workloads.truth import SPOT_CHECKS, Truth, disagreement, spot_check, true_distances
from nearbench.workloads.workload import Answers, Calls, Workload, once

if TYPE_CHECKING:
    from nearbench.workloads.filters.choosing import Chosen

RELATIONS = ("random", "near", "far")
# Its columns of results.csv. The truth also has the first, for each query.
SHARE_KEPT = "share_kept"
SHARE_SHORT = "share_short"
FILTER_METHOD = "filter_method"
FILTER_MS = "filter_ms"
N_FILTERS = "n_filters"


def _as_share(keep: Any) -> float:
    share = keep
    if isinstance(keep, str) and keep.removesuffix("%").replace(".", "", 1).isdecimal() and keep.endswith("%"):
        share = float(f"{keep.removesuffix('%')}e-2")
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 < share <= 1:
        raise InputError(f"keep should be a share above 0 and at most 1, such as 0.01 or 1%, not {keep!r}")
    return float(share)


@dataclass(frozen=True)
class Filter(Workload):
    """With neither `where` nor `keep`, the dataset's own filters."""

    where: str | None = None
    keep: Any = None
    relation: str | None = None
    kind = "filter"
    subject = "filters"
    columns = (SHARE_KEPT, SHARE_SHORT, FILTER_METHOD, FILTER_MS, N_FILTERS)
    text_columns = (FILTER_METHOD,)

    def __post_init__(self) -> None:
        if self.where is not None:
            parse(self.where)
        if self.keep is None:
            if self.relation is not None:
                raise InputError("relation goes with keep; give the share of the rows to keep too")
            return
        if self.where is not None:
            raise InputError("a workload takes either where or keep; give each a table of its own")
        if self.relation not in (None, *RELATIONS):
            raise InputError(f"relation should be one of {', '.join(RELATIONS)}, not {self.relation!r}")
        # The same filter must have the same parameters, however it was written.
        object.__setattr__(self, "keep", _as_share(self.keep))
        object.__setattr__(self, "relation", self.relation or RELATIONS[0])

    @property
    def tested_columns(self) -> tuple[str, ...]:
        return columns_named(parse(self.where)) if self.where else ()

    @property
    def depends_on_query(self) -> bool:
        return self.where is not None and any(isinstance(clause.operand, Name) for clause in parse(self.where))

    @property
    def circumstance(self) -> str:
        if self.keep:
            rows = {"random": "at random", "near": "near the query", "far": "far from the query"}[str(self.relation)]
            return f"under a filter that keeps {percent(self.keep)} of the rows, {rows}"
        return f'under the filter "{self.where}"' if self.where else "under each query's own filter"

    def calls(self, k: int, answers: Answers) -> Calls:
        return Calls(
            f"index.search_where(queries, {k}, prepared)",
            after_build=(
                "# where is a boolean for each row, or the numbers of the rows that pass.",
                "prepared = index.prepare_filter(where)  # keep it for every search under this filter",
            ),
        )

    @property
    def _name(self) -> str:
        return f"filter {digest(self.params)}"

    def on(self, datasets: list[Dataset]) -> list[Workload]:
        texts = [] if self.params else [where for data in datasets for where in data.filters]
        return [Filter(where) for where in texts] or [self]

    def _chosen(self, problem: Problem) -> Chosen:
        return once(problem, self, self._choose)

    def _choose(self, problem: Problem) -> Chosen:
        from nearbench.workloads.filters import choosing, shares

        if self.where:
            return choosing.by_text(problem, self.where)
        if not self.keep:
            return choosing.by_dataset(problem)
        if self.relation != "random" and problem.kind != "dense":
            raise InputError(f"the relation {self.relation} is for dense rows, not {problem.kind_in_words}")
        rank = shares.random_ranking if self.relation == "random" else shares.rankings_by_distance
        return choosing.by_share(problem, self.keep, once(problem, rank, rank), keeps_last=self.relation == "far")

    def _shares(self, problem: Problem) -> Array:
        filters = self._chosen(problem).filters
        return filters.sizes[filters.filter_of] / problem.rows

    def search_time_of_proposals(self, points: int) -> float:
        """Under a filter, many are a hundred times slower than the best, and each workload has them all."""
        return 1.0

    def share_kept(self, problem: Problem) -> float:
        return float(self._shares(problem).mean())

    def asked(self, problem: Problem) -> Array:
        return self._chosen(problem).filters.asked

    def inputs(self, problem: Problem) -> dict[str, Array]:
        chosen = self._chosen(problem)
        return chosen.filters.as_inputs(self._name) | columns_as_inputs(chosen.columns)

    def step(self, k: int, settings: SearchSettings, pace: Pace) -> FilterStep:
        return FilterStep(k, settings, pace, self._name)

    def truth(self, problem: Problem, k: int) -> Truth:
        from nearbench.kernels.any_kind import exact_scan

        filters = self._chosen(problem).filters
        queries = problem.queries[filters.asked]
        scan = exact_scan(problem.vectors, problem.metric, available_cores(), keep=False)
        ids = np.full((queries.shape[0], k), -1)
        for number, places in by_filter(filters.filter_of):
            found, _ = scan.among(filters.ids_of(number), keep=False).search(queries[places], k)
            ids[places, : found.shape[1]] = found
        distances = true_distances(problem, ids, filters.asked)
        for query, plain in enumerate(plain_distances(problem.vectors, queries[:SPOT_CHECKS], problem.metric)):
            passing = filters.ids_of(filters.filter_of[query])
            spot_check(problem.metric, plain, passing, ids[query, : len(passing)], distances[query, : len(passing)])
        targets = problem.source.targets
        targets = targets and Targets(targets.of_rows, targets.of_queries[filters.asked])
        narrow_ids = ids.astype(np.min_scalar_type(-problem.rows))
        return Truth(problem.metric, narrow_ids, distances, targets, {SHARE_KEPT: self._shares(problem)})

    def remarks(self, problem: Problem, truth: Truth) -> list[str]:
        chosen = self._chosen(problem)
        about = f'{problem.name}: under the filter "{self.where}",' if self.where else f"{problem.name}:"
        remarks = []
        if chosen.without_rows:
            remarks.append(
                f"{about} {chosen.without_rows:,} of {problem.query_count:,} queries have no row that passes, "
                "and are left out"
            )
        if chosen.beyond_limit:
            remarks.append(
                f"{about} so many rows pass so many different filters that only a random "
                f"{len(truth.ids):,} of the {problem.query_count:,} queries are asked"
            )
        if not self.params and (remark := disagreement(problem, truth.distances, chosen.filters.asked)):
            remarks.append(remark)
        return remarks

    def score(self, phases: list[Phase], truth: Truth, exact: bool) -> Answers:
        (phase,) = phases
        count, k = phase.ids.shape
        asked = slice(phase.first_query, phase.first_query + count)
        is_overfetched = bool(phase.own[IS_OVERFETCHED].any())
        is_short = counted(phase.ids).sum(axis=1) < (truth.ids[asked, :k] >= 0).sum(axis=1)
        own = {
            SHARE_KEPT: float(truth.own[SHARE_KEPT].mean()),
            SHARE_SHORT: float(is_short.mean()),
            FILTER_METHOD: OVERFETCH if is_overfetched else "native",
            FILTER_MS: 1000 * float(phase.own[PREPARING_S].mean()),
            N_FILTERS: len(phase.own[PREPARING_S]),
        }
        return replace(score_phase(phase, truth, exact and not is_overfetched), own=own)

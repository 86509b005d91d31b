"""The queries that an index served worst, with the neighbours that it lost."""

from dataclasses import dataclass

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.data.naming import Names
from nearbench.worker.job import Phase
from nearbench.workloads.truth import Truth, as_near_as

_QUERIES_KEPT = 3
_ROWS_KEPT = 10


@dataclass(frozen=True)
class Row:
    id: str  # as the source has it
    distance: float


@dataclass(frozen=True)
class BadQuery:
    id: str
    found: int  # of its true neighbours
    wanted: int
    lost: list[Row]  # the nearest of them
    instead: list[Row]  # the nearest of the rows that were returned and are no true neighbours


def _rows(names: Names, ids: Array, distances: Array) -> list[Row]:
    nearest = np.argsort(distances, kind="stable")[:_ROWS_KEPT]
    return list(map(Row, names.rows.texts(ids[nearest]), distances[nearest].tolist(), strict=True))


def worst_queries(phase: Phase, truth: Truth, names: Names, recalls: Array) -> list[BadQuery]:
    k = phase.ids.shape[1]
    worst = []
    for number in np.argsort(recalls, kind="stable")[:_QUERIES_KEPT]:
        if recalls[number] == 1:
            break
        query = phase.first_query + number
        exists = np.isfinite(truth.distances[query, :k])
        true_ids = truth.ids[query, :k][exists]
        true_distances = truth.distances[query, :k][exists]
        ids = phase.ids[number]
        distances = phase.distances[number]
        found = round(recalls[number] * len(true_ids))
        # A row that ties with the last neighbour stands in for it, so the farthest absent ones may not be lost.
        lost = np.flatnonzero(~np.isin(true_ids, ids))[: len(true_ids) - found]
        is_wrong = counted(ids[None])[0] & ~as_near_as(distances, true_distances.max(), truth.metric)
        worst.append(
            BadQuery(
                id=names.queries.texts(np.array([query]))[0],
                found=found,
                wanted=len(true_ids),
                lost=_rows(names, true_ids[lost], true_distances[lost]),
                instead=_rows(names, ids[is_wrong], distances[is_wrong]),
            )
        )
    return worst

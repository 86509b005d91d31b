"""The layers that the facade puts around an adapter's `search`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nearbench.base.arrays import Array, Vectors, check_ids
from nearbench.index.changes import LiveIds
from nearbench.index.helpers import padded
from nearbench.index.reducing import Reducer
from nearbench.index.where import Where

if TYPE_CHECKING:
    from nearbench.kernels.changing import ChangingRescorer

Searcher = Callable[[Vectors, int], Any]


def find_nothing(queries: Vectors, k: int) -> Array:
    return np.full((queries.shape[0], k), -1)


def search_among(search_where: Callable[[Vectors, int, Where], Any], where: Where, queries: Vectors, k: int) -> Any:
    return search_where(queries, k, where)


def search_live(search: Searcher, live: LiveIds, queries: Vectors, k: int) -> Any:
    """No adapter is asked for more rows than it holds."""
    if k <= live.count:
        return search(queries, k)
    return padded(check_ids(search(queries, live.count), queries.shape[0], live.count, live.issued), k)


def search_reduced(search: Searcher, reduce: Reducer, queries: Vectors, k: int) -> Any:
    return search(reduce(queries), k)


def search_and_rerank(
    search: Searcher, rescorer: "ChangingRescorer", rerank: int, live: LiveIds, queries: Vectors, k: int
) -> Array:
    wanted = min(max(rerank, k), live.issued)
    candidates = check_ids(search(queries, wanted), queries.shape[0], wanted, live.issued)
    if live.has_gaps:
        live.check_answer(candidates)
    return rescorer.nearest(queries, candidates, k)

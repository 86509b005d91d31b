"""The layers that the facade puts around an adapter's `search`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nearbench.base.arrays import Array, Vectors, check_ids
from nearbench.index.changes import LiveIds
from nearbench.index.helpers import padded
from nearbench.index.pca import Projection
from nearbench.index.where import Where

if TYPE_CHECKING:
    from nearbench.kernels.changing import ChangingRescorer

Searcher = Callable[[Vectors, int], Any]


def find_nothing(queries: Vectors, k: int) -> Array:
    return np.full((len(queries), k), -1)


def search_among(search_where: Callable[[Vectors, int, Where], Any], where: Where, queries: Vectors, k: int) -> Any:
    return search_where(queries, k, where)


def search_live(search: Searcher, live: LiveIds, queries: Vectors, k: int) -> Any:
    """No adapter is asked for more rows than it holds."""
    if k <= live.count:
        return search(queries, k)
    return padded(check_ids(search(queries, live.count), len(queries), live.count, live.issued), k)


def search_reduced(search: Searcher, project: Projection, queries: Vectors, k: int) -> Any:
    return search(project(queries), k)


def search_and_rerank(
    search: Searcher, rescorer: "ChangingRescorer", rerank: int, live: LiveIds, queries: Vectors, k: int
) -> Array:
    wanted = min(max(rerank, k), live.issued)
    candidates = check_ids(search(queries, wanted), len(queries), wanted, live.issued)
    if live.has_gaps:
        live.check_answer(candidates)
    return rescorer.nearest(queries, candidates, k)

"""Made-up filters that keep a given share of the rows. Each tests a column that ranks the rows."""

from dataclasses import dataclass

import numpy as np

from nearbench.base.arrays import Array, row_blocks, unit_rows
from nearbench.base.limits import available_cores
from nearbench.base.metrics import METRICS
from nearbench.data.problem import Problem
from nearbench.index.columns import Column

# Queries share a filter with those near them, so that they can still be sent in batches.
_GROUPS = 8
_ROUNDS = 10


@dataclass(frozen=True)
class Rankings:
    columns: dict[str, Column]  # each row's rank, from 0
    of_query: Array  # the number of the column that each query's filter tests, in the problem's order


def _ranks(keys: Array) -> Column:
    codes = np.empty(len(keys), np.int32)
    codes[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return Column(np.arange(len(keys), dtype=np.int32), codes)


def random_ranking(problem: Problem) -> Rankings:
    keys = np.random.default_rng([problem.source.seed, 2]).permutation(problem.rows)
    return Rankings({"random rank": _ranks(keys)}, np.zeros(problem.query_count, int))


def _query_groups(problem: Problem) -> tuple[Array, Array]:
    """The centres of k-means, and each query's. The queries come in seeded order, so the first are a fair start."""
    from nearbench.kernels.exact import ExactScan

    queries = unit_rows(problem.queries) if METRICS[problem.metric].ignores_length else problem.queries
    centres = queries[:_GROUPS].astype(np.float64)
    for _ in range(_ROUNDS):
        nearest = ExactScan(centres, "euclidean", available_cores()).search(queries, 1)[0][:, 0]
        used, groups = np.unique(nearest, return_inverse=True)
        centres = np.array([queries[groups == group].mean(axis=0, dtype=np.float64) for group in range(len(used))])
    return centres, groups


def rankings_by_distance(problem: Problem) -> Rankings:
    """From the centre of each group of queries, nearest first."""
    from nearbench.kernels.exact import Rescorer

    centres, groups = _query_groups(problem)
    distances = np.empty((len(centres), problem.rows))
    for block in row_blocks(problem.vectors, 1 << 20):
        rows = problem.vectors[block]
        every_row = np.tile(np.arange(len(rows)), (len(centres), 1))
        distances[:, block] = Rescorer(rows, problem.metric, 1).distances(centres, every_row)
    return Rankings({f"rank from group {group}": _ranks(keys) for group, keys in enumerate(distances)}, groups)

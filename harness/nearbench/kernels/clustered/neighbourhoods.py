"""The true neighbours of a sample of the rows. They show how much precision the data needs."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors, spaced_sample
from nearbench.kernels.exact import ExactScan

_SAMPLED_ROWS = 200
_NEIGHBOURS = 20
# Neighbours whose distances differ by less than this share are as good as tied.
_TIE = 1e-5


class Neighbourhoods(NamedTuple):
    rows: Vectors
    ids: Array  # (rows, neighbours), without the nearest, which is mostly the row itself
    distances: Array  # in the units of the columns, so that an error in a column compares with them


def sample_neighbourhoods(vectors: Vectors, metric: str, threads: int) -> Neighbourhoods:
    rows = spaced_sample(vectors, _SAMPLED_ROWS)
    ids, distances = ExactScan(vectors, metric, threads, keep=False).search(rows, min(1 + _NEIGHBOURS, len(vectors)))
    if metric == "cosine":
        distances = np.sqrt(2 * distances)
    elif metric == "inner_product":
        distances /= np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True).clip(1e-300)
    return Neighbourhoods(rows, ids[:, 1:], distances[:, 1:])


def narrow_gap(neighbourhoods: Neighbourhoods) -> float:
    """A gap between one neighbour and the next that only one row in twenty has less of. 0 if all are tied.

    A swap after the k-th neighbour costs 1 / k of an answer, so the gap there counts k times.
    """
    distances = neighbourhoods.distances
    narrowest = []
    for k in range(1, distances.shape[1]):
        gaps = distances[:, k] - distances[:, k - 1]
        gaps = gaps[gaps > _TIE * np.abs(distances[:, k])]
        if len(gaps):
            narrowest.append(k * np.quantile(gaps, 0.05))
    return float(min(narrowest, default=0.0))

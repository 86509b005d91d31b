"""From neighbours to predictions: the one vote behind `accuracy`, the study and the estimators."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.base.errors import InputError
from nearbench.base.metrics import METRICS

WEIGHTS = ("uniform", "distance")
NO_VOTE = -1
# Added to the second, the first is lost in rounding. Powers of two, so that dividing by them is exact.
_HEAVIEST = 2.0**300
_OVERWHELMING = 2.0**400


def check_weights(weights: str, metric: str) -> None:
    if weights not in WEIGHTS:
        raise InputError(f"weights must be {' or '.join(WEIGHTS)}, not {weights!r}")
    if weights == "distance" and METRICS[metric].signed:
        raise InputError(f"a distance vote needs distances of at least 0, so {metric} takes uniform weights only")


def neighbor_weights(ids: Array, distances: Array | None = None) -> Array:
    """1 each, or with `distances`, 1 / distance; neighbours at distance zero then take the whole vote."""
    counts = counted(ids)
    if distances is None:
        return counts.astype(np.float64)
    touching = counts & (distances == 0)
    with np.errstate(divide="ignore", over="ignore"):
        weights = np.where(counts, np.minimum(1 / distances, _HEAVIEST), 0.0)
    # A neighbour's weight must not depend on later ones, for a vote may stop before them.
    weights[np.logical_or.accumulate(touching, axis=1)] = 0
    weights[touching] = _OVERWHELMING
    return weights


def tallies(classes: Array, weights: Array, class_count: int, ks: Sequence[int]) -> Iterator[Array]:
    """For each of the ascending `ks`, the (queries, class_count) votes of the first k neighbours."""
    totals = np.zeros((len(classes), class_count))
    done = 0
    slots = classes + class_count * np.arange(len(classes))[:, None]
    for k in ks:
        totals += np.bincount(slots[:, done:k].ravel(), weights[:, done:k].ravel(), totals.size).reshape(totals.shape)
        done = k
        yield totals


def predict(ids: Array, weights: Array, targets: Array, ks: Sequence[int]) -> Array:
    """(len(ks), queries) predictions from the first k neighbours, for ascending `ks`.

    Integer targets are classes from 0: a tie goes to the lowest, and no neighbour gives NO_VOTE.
    Float targets give the weighted mean, or with no neighbour the mean of all targets.
    """
    found = targets[ids]
    last = np.asarray(ks) - 1
    support = np.cumsum(weights, axis=1)[:, last].T
    if targets.dtype.kind == "f":
        sums = np.cumsum(weights * found, axis=1)[:, last].T
        return np.divide(sums, support, out=np.full(sums.shape, targets.mean()), where=support > 0)
    class_count = int(targets.max()) + 1
    winners = np.empty(support.shape, np.int64)
    step = max(1, 200_000 // class_count)
    for start in range(0, len(ids), step):
        rows = slice(start, start + step)
        for position, totals in enumerate(tallies(found[rows], weights[rows], class_count, ks)):
            winners[position, rows] = totals.argmax(axis=1)
    return np.where(support > 0, winners, NO_VOTE)


class Errors(NamedTuple):
    rmse: Array
    mae: Array
    r2: Array


def regression_errors(predicted: Array, actual: Array) -> Errors:
    """Along the last axis."""
    squared = np.square(predicted - actual).mean(axis=-1)
    explained = 1 - squared / actual.var() if actual.var() else squared * np.nan
    return Errors(np.sqrt(squared), np.abs(predicted - actual).mean(axis=-1), explained)

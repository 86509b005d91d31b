"""The runbooks that are sized to the data."""

from collections.abc import Callable

import numpy as np

from nearbench.base.arrays import Array, spaced_sample, unit_rows
from nearbench.base.errors import InputError
from nearbench.base.limits import available_cores
from nearbench.base.metrics import METRICS
from nearbench.data.problem import Problem
from nearbench.worker.drivers.runbook import Runbook
from nearbench.workloads.runbooks.writer import RunbookWriter

_BATCHES = 10
_CLUSTERS = 2 * _BATCHES
_CLUSTERING_ROWS = 20_000
_CLUSTERING_ROUNDS = 10


class _Steps(RunbookWriter):
    """It counts its own steps."""

    def then(self, action: Callable[..., None], *arguments: Array) -> None:
        self.step += 1
        action(*arguments)


def _growing(steps: _Steps, order: Array) -> None:
    for batch in np.array_split(order, _BATCHES):
        steps.then(steps.insert, batch)
        steps.then(steps.search)


def _first_half(steps: _Steps, order: Array) -> list[tuple[Array, Array]]:
    """Inserts it, and pairs each of its batches with one of the other half."""
    first, later = np.array_split(order, 2)
    steps.then(steps.insert, first)
    steps.then(steps.search)
    return list(zip(np.array_split(first, _BATCHES), np.array_split(later, _BATCHES), strict=True))


def _sliding(steps: _Steps, order: Array) -> None:
    for oldest, newest in _first_half(steps, order):
        steps.then(steps.delete, oldest)
        steps.then(steps.insert, newest)
        steps.then(steps.search)


def _replacing(steps: _Steps, order: Array) -> None:
    """A row may be replaced again and again, or never."""
    tags = np.array_split(order, 2)[0]
    random = np.random.default_rng(order[:8])
    for _, newest in _first_half(steps, order):
        steps.then(steps.replace, random.choice(tags, len(newest), replace=False), newest)
        steps.then(steps.search)


def _clusters(problem: Problem, order: Array) -> Array:
    """Each row's, by k-means. The exact scan assigns them, so they are the same on every machine."""
    from nearbench.kernels.exact import ExactScan

    by_angle = METRICS[problem.metric].ignores_length
    sample = problem.vectors[spaced_sample(order, _CLUSTERING_ROWS)]
    sample = unit_rows(sample) if by_angle else sample
    centres = sample[:_CLUSTERS].astype(np.float64)

    def nearest(rows: Array) -> Array:
        return ExactScan(centres, "cosine" if by_angle else "euclidean", available_cores()).search(rows, 1)[0][:, 0]

    for _ in range(_CLUSTERING_ROUNDS):
        homes = nearest(sample)
        centres = np.array([sample[homes == home].mean(axis=0, dtype=np.float64) for home in np.unique(homes)])
    return nearest(problem.vectors)


_SHAPES = {"growing": _growing, "sliding_window": _sliding, "clustered": _sliding, "replace": _replacing}
BUILT_IN = tuple(_SHAPES)


def built_in_runbook(name: str, problem: Problem) -> Runbook:
    if problem.rows < _CLUSTERS:
        raise InputError(f"the runbook {name} needs at least {_CLUSTERS} rows, and there are {problem.rows}")
    order = np.random.default_rng(problem.source.seed).permutation(problem.rows)
    if name == "clustered":
        if problem.kind != "dense":
            raise InputError(f"the runbook clustered is for dense rows, not {problem.kind_in_words}")
        order = order[np.argsort(_clusters(problem, order)[order], kind="stable")]
    steps = _Steps(problem.rows)
    _SHAPES[name](steps, order)
    return steps.finish()

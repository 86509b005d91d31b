"""The promises on bits and on sparse rows."""

from typing import Any

import numpy as np

from nearbench.base.arrays import counted
from nearbench.base.errors import Unsupported
from nearbench.base.kinds import as_given, as_kind
from nearbench.base.metrics import plain_distances
from nearbench.index.conformance.subject import K, Subject, expect

_ROWS = 1200
_QUERIES = 30


def _around_centres(columns: int, share: float) -> Any:
    """Booleans, with that share of them true."""
    random = np.random.default_rng(0)
    centres = random.random((20, columns)) < share
    return centres[random.integers(0, 20, _ROWS + _QUERIES)] ^ (random.random((_ROWS + _QUERIES, columns)) < share / 3)


def _expect_neighbours(subject: Subject, values: Any, metric: str) -> None:
    rows = as_given(as_kind(values, metric, "rows"), "rows")
    try:
        index = subject.built(rows[:_ROWS], metric)
    except Unsupported:
        return
    every = plain_distances(rows[:_ROWS], rows[_ROWS:], metric)
    for count in (_QUERIES, 1):
        ids = index.search(rows[_ROWS : _ROWS + count], K)
        distances = np.take_along_axis(every[:count], ids, axis=1)
        is_near = counted(ids) & (distances <= np.sort(every[:count])[:, 3 * K, None])
        expect(is_near.mean() >= 0.5, f"near rows by {metric} for {count} queries", f"{is_near.mean():.0%} such rows")
        is_falling = (np.diff(distances) < -0.05 * every.std()) & (ids[:, 1:] >= 0)
        expect(not is_falling.any(), f"rising {metric} distances", distances[is_falling.any(axis=1).argmax()].tolist())


def _bits(subject: Subject) -> None:
    _expect_neighbours(subject, _around_centres(104, 0.5), "hamming")


def _sparse_rows(subject: Subject) -> None:
    from scipy.sparse import csr_array

    is_set = _around_centres(300, 0.06)
    values = csr_array(is_set * np.random.default_rng(1).uniform(0.5, 2, is_set.shape))
    for metric in subject.signature.traits.sparse_metrics:
        _expect_neighbours(subject, values, metric)


PROMISES = (_bits, _sparse_rows)

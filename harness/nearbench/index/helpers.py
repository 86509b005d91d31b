"""Chores that several adapters share, and the shift that the facade applies for all of them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, Ids, Vectors, is_sparse, spaced_sample
from nearbench.base.errors import InputError, Unsupported
from nearbench.base.metrics import METRICS


def padded(answers: Iterable[Any], k: int) -> Ids:
    """From a list of up to k ids for each query, the array that `search` returns."""
    if isinstance(answers, np.ndarray) and answers.ndim == 2:
        missing = k - answers.shape[1]
        return np.pad(answers.astype(np.int64), ((0, 0), (0, missing)), constant_values=-1) if missing else answers
    answers = list(answers)
    ids = np.full((len(answers), k), -1)
    for row, found in zip(ids, answers, strict=True):
        row[: len(found)] = found
    return ids


def as_many_as_found(search: Callable[[Vectors, int], Any], queries: Vectors, k: int, refusal: type[Exception]) -> Ids:
    """For a library whose `search` raises `refusal` for the whole batch when one query reaches fewer than k rows."""
    try:
        return search(queries, k).astype(np.int64)
    except refusal:
        return padded((_longest_answer(search, query[None], k, refusal) for query in queries), k)


def _longest_answer(search: Callable[[Vectors, int], Any], query: Vectors, k: int, refusal: type[Exception]) -> Any:
    found: Any = []
    refused = k + 1
    asked = k
    while asked > len(found):
        try:
            found = search(query, asked)[0]
        except refusal:
            refused = asked
        asked = (len(found) + refused) // 2
    return found


def check_expected(is_expected: bool, library: str) -> None:
    """For a library whose index can change only if `expect_updates` came before its build."""
    if not is_expected:
        raise Unsupported(f"{library} built an index that cannot change; call expect_updates(rows) before build")


def widened(rows: Vectors, columns: int) -> Vectors:
    """With columns of zeros, which change no distance, up to at least `columns`."""
    if rows.shape[1] >= columns:
        return rows
    wide = np.zeros((len(rows), columns), np.float32)
    wide[:, : rows.shape[1]] = rows
    return wide


def writable(rows: Vectors) -> Vectors:
    """For a library that refuses read-only arrays, though it writes nothing."""
    return rows.copy() if is_sparse(rows) or not rows.flags.writeable else rows


def check_fits_half(rows: Array) -> None:
    """Decline rows that half precision would turn into infinities."""
    largest = max(float(rows.max()), -float(rows.min()))
    if largest > float(np.finfo(np.float16).max):
        raise Unsupported(f"half precision holds values up to 65,504, and these reach {largest:g}; scale them")


@contextmanager
def pool_size(threads: int, *variables: str) -> Iterator[None]:
    """For a library that sizes its thread pool from these environment variables, once, at first use."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(dict.fromkeys(variables, str(threads)))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def far_from_zero(vectors: Array, metric: str, spreads: float, distinct: bool = False) -> Array | None:
    """The middle of each column that lies that many spreads from zero, if shifting keeps the metric.

    With `distinct`, a repeated value counts once.
    """
    if not METRICS[metric].survives_shift:
        return None
    sample = np.sort(spaced_sample(vectors, 255), axis=0).astype(np.float64)
    if distinct:
        sample[1:][sample[1:] == sample[:-1]] = np.inf
        sample.sort(axis=0)
    # Quartiles that are values of the data: whole numbers stay whole, and outliers have no say.
    places = np.isfinite(sample).sum(axis=0) * np.array([[1], [2], [3]]) // 4
    low, middle, high = np.take_along_axis(sample, places, axis=0)
    shift = np.where(np.abs(middle) > spreads * (high - low), middle, 0.0)
    return shift if shift.any() else None


def shift_for(vectors: Array, metric: str) -> Array | None:
    """What to subtract so that float32 keeps the detail of wider values, such as timestamps."""
    if np.can_cast(vectors.dtype, np.float32):
        return None
    if 0 < np.abs(spaced_sample(vectors, 255)).max() < 1e-33:
        raise InputError("the values are all within ±1e-33, too small for the float32 that indexes take; scale them")
    # A repeated value, such as a filler of 0 or 1e9, has no detail to lose.
    return far_from_zero(vectors, metric, spreads=64, distinct=True)


def keywords(settings: Mapping[str, object]) -> str:
    """As the keyword arguments of a call in Python."""
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())

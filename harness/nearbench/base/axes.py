"""Principal axes, and control of the threads with which BLAS finds and applies them."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from nearbench.base.arrays import Array


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@dataclass
class _Limiting:
    """BLAS has one limit for the whole process, so only the last thread to finish may restore it."""

    lock: Lock = field(default_factory=Lock)
    users: int = 0
    first: Any = None


_limiting = _Limiting()


@contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    with _limiting.lock:
        limit = _blas().limit(limits=threads)
        if not _limiting.users:
            _limiting.first = limit
        _limiting.users += 1
    try:
        yield
    finally:
        with _limiting.lock:
            _limiting.users -= 1
            if not _limiting.users:
                _limiting.first.restore_original_limits()


def one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS's own threads spin on after a product and slow what follows, and their number can change its rounding."""
    return blas_threads(1)


def _scatter(rows: Array, mean: Array) -> Array:
    """Centred first and brought near 1, rows multiply safely in float32, at twice the speed."""
    centred = rows - mean.astype(np.float32)
    extent = float(max(centred.max(), -centred.min())) or 1.0
    centred /= np.float32(extent)
    return (centred.T @ centred).astype(np.float64) * extent**2


def principal_axes(blocks: Iterable[Array], mean: Array, shape: tuple[int, ...]) -> Array:
    """Of the rows of all the blocks, which together have this shape. As columns, the one of most variance first."""
    rows, columns = shape
    if rows < columns:
        return np.linalg.svd(np.concatenate(list(blocks)) - mean, full_matrices=False).Vh.T
    scatter = np.zeros((columns, columns))
    for block in blocks:
        scatter += _scatter(block, mean)
    return np.linalg.eigh(scatter).eigenvectors[:, ::-1]

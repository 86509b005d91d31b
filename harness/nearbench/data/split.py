"""Seeded, stratified splits."""

import mmap
import tempfile

import numpy as np

from nearbench.base.arrays import Array, row_blocks
from nearbench.base.cache import cache_folder


def stratified_order(rows: int, labels: Array | None, seed: int) -> Array:
    """Rows shuffled, then grouped by label, so that every n-th row is a stratified sample.

    This also serves a continuous target, and classes too small to appear on both sides.
    """
    order = np.random.default_rng(seed).permutation(rows)
    return order if labels is None else order[np.argsort(labels[order], kind="stable")]


def default_holdout(rows: int) -> int:
    return max(1, min(round(0.3 * rows), max(1000, min(10_000, rows // 50))))


def hold_out(rows: int, labels: Array | None, count: int, seed: int) -> tuple[Array, Array]:
    """Ascending row numbers of (base, queries)."""
    held = np.zeros(rows, bool)
    held[stratified_order(rows, labels, seed)[(2 * np.arange(count) + 1) * rows // (2 * count)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def _mapping(array: Array) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None


def take_rows(matrix: Array, rows: Array, ours: bool) -> Array:
    """`matrix[rows]` for ascending rows. A matrix that a reader made is never resident twice."""
    if not ours or matrix.nbytes < 64 << 20:
        return matrix[rows]
    shape, mapping = (len(rows), matrix.shape[1]), _mapping(matrix)
    if matrix.flags.writeable:
        taken = matrix[: len(rows)]
    else:
        with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
            for block in row_blocks(matrix, 1 << 22):
                file.write(np.ascontiguousarray(matrix[rows[block]]).data)
            file.flush()
            if mapping:
                mapping.madvise(mmap.MADV_DONTNEED)
            return np.memmap(file, matrix.dtype, "r", shape=shape)
    for block in row_blocks(taken):
        taken[block] = matrix[rows[block]]
    return taken

"""Seeded, stratified splits."""

import mmap
import tempfile

import numpy as np

from nearbench.base.arrays import Array, is_sparse, row_blocks
from nearbench.base.cache import cache_folder
from nearbench.data.copies import Copies


def stratified_order(rows: int, labels: Array | None, seed: int) -> Array:
    """Rows shuffled, then grouped by label, so that every n-th row is a stratified sample.

    This also serves a continuous target, and classes too small to appear on both sides.
    """
    order = np.random.default_rng(seed).permutation(rows)
    return order if labels is None else order[np.argsort(labels[order], kind="stable")]


def default_holdout(rows: int) -> int:
    return max(1, min(round(0.3 * rows), max(1000, min(10_000, rows // 50))))


def hold_out(copies: Copies, labels: Array | None, count: int, seed: int) -> tuple[Array, Array]:
    """Ascending row numbers of (base, queries). There are `count` queries, as nearly as copies allow."""
    rows = len(copies.group_of)
    held = np.zeros(rows, bool)
    held[stratified_order(rows, labels, seed)[(2 * np.arange(count) + 1) * rows // (2 * count)]] = True
    if copies.stay_together:
        held = _whole_groups(copies, held, np.random.default_rng([seed, 1]).permutation(rows))
    return np.flatnonzero(~held), np.flatnonzero(held)


def _whole_groups(copies: Copies, held: Array, shuffled: Array) -> Array:
    """Each group follows its first row, while there is room. Other groups fill what room is left."""
    firsts = copies.firsts(shuffled)
    groups = copies.group_of[np.concatenate([firsts[held[firsts]], firsts[~held[firsts]]])]
    smallest = int(copies.sizes.min())
    room = max(int(held.sum()), smallest)
    is_taken = np.zeros(len(copies.sizes), bool)
    for group in groups:
        if room < smallest:
            break
        if copies.sizes[group] <= room:
            is_taken[group] = True
            room -= copies.sizes[group]
    return is_taken[copies.group_of]


def assign_folds(copies: Copies, labels: Array, folds: int, seed: int) -> Array:
    """The fold of each row. Rows are dealt out in stratified order, and each takes its copies along."""
    rows = len(labels)
    order = stratified_order(rows, labels, seed)
    if not copies.stay_together or len(copies.sizes) < folds:
        fold_of = np.empty(rows, np.int64)
        fold_of[order] = np.arange(rows) % folds
        return fold_of
    fold_of_group = np.empty(len(copies.sizes), np.int64)
    filled = [0 for _ in range(folds)]
    for group in copies.group_of[copies.firsts(order)].tolist():
        emptiest = filled.index(min(filled))
        fold_of_group[group] = emptiest
        filled[emptiest] += copies.sizes[group]
    return fold_of_group[copies.group_of]


def _mapping(array: Array) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None


def take_rows(matrix: Array, rows: Array, ours: bool) -> Array:
    """`matrix[rows]` for ascending rows. A matrix that a reader made is never resident twice."""
    if not ours or is_sparse(matrix) or matrix.nbytes < 64 << 20:
        return matrix[rows]
    shape = (len(rows), matrix.shape[1])
    mapping = _mapping(matrix)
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

"""Rows that are copies of each other. Split between two sides, one would give away the other's answer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, is_sparse, row_blocks

# With fewer distinct rows than this, copies are the nature of the data, and new rows will be copies too.
FEWEST_DISTINCT = 20


@dataclass(frozen=True)
class Copies:
    group_of: Array  # for each row, a number from 0 that it shares with its copies
    sizes: Array  # of each group

    @property
    def count(self) -> int:
        """The rows that repeat another."""
        return len(self.group_of) - len(self.sizes)

    @property
    def stay_together(self) -> bool:
        distinct = len(self.sizes)
        return self.count > 0 and (distinct >= FEWEST_DISTINCT or distinct > self.count)

    @property
    def narrowing(self) -> float:
        """How many times too narrow an interval would be that took the rows for independent (Kish's design effect)."""
        return math.sqrt(np.square(self.sizes).sum() / len(self.group_of))

    def firsts(self, order: Array) -> Array:
        """The first row of each group in `order`, in that order."""
        return order[np.sort(np.unique(self.group_of[order], return_index=True)[1])]

    def remark(self, place: str) -> str:
        copies = "1 row is a copy of another" if self.count == 1 else f"{self.count:,} rows are copies of others"
        if self.stay_together:
            return f"{copies}, and copies stay on one side of {place}"
        return f"{copies}, with too few distinct rows to keep copies on one side of {place}"


def find_copies(matrix: Array) -> Copies:
    """By a 64-bit hash of each row. Two rows that only share a hash would just stay together too."""
    hashes = _sparse_hashes(matrix) if is_sparse(matrix) else _dense_hashes(matrix)
    _, group_of, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    return Copies(group_of, sizes)


def _sparse_hashes(rows: Any) -> Array:
    first, second = np.random.default_rng(0).integers(0, 2**64, 2, np.uint64) | np.uint64(1)
    entries = rows.data.astype(np.float64).view(np.uint64) + rows.indices.astype(np.uint64) * first
    for _ in range(2):  # so that no two entries can make up for each other in the sum
        entries = (entries ^ (entries >> np.uint64(32))) * second
    return np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[rows.indptr])


def _dense_hashes(matrix: Array) -> Array:
    hashes = np.empty(len(matrix), np.uint64)
    word = np.dtype(f"u{min(matrix.itemsize, 4)}")
    words_in_row = matrix.shape[1] * matrix.itemsize // word.itemsize
    multipliers = np.random.default_rng(0).integers(0, 2**64, words_in_row, np.uint64) | np.uint64(1)
    for block in row_blocks(matrix):
        rows = matrix[block] + 0 if matrix.dtype.kind == "f" else matrix[block]  # adding 0 makes -0.0 into 0.0
        hashes[block] = np.einsum("ij,j->i", np.ascontiguousarray(rows).view(word), multipliers)
    return hashes

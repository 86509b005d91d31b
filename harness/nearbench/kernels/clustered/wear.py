"""When changes have made the cells worth fitting again.

Rows that are like the old ones do no harm: after all have been replaced, recall is within 0.005 of a fresh fit's.
Rows of a new kind crowd into a few cells, or lie off the axes that were kept.
"""

import numpy as np

from nearbench.base.arrays import Array

# Like rows moved either sign by under 4% on sentences and digits, and a tenth of unlike rows by over 10%.
_MOST_WORSENING = 1.2
# So a fit costs each change that of 20 rows at most.
_LEAST_CHANGED = 0.05
# Cells and their memory should follow the rows.
_MOST_GROWTH = 2
_MOST_SHRINKING = 1.5
# Some drift shows in neither sign, so the rows may be replaced only this many times.
_MOST_TURNOVER = 3
# A bias under this, in typical squared lengths, is rounding.
_NO_BIAS = 1e-6


def _unevenness(sizes: Array) -> float:
    return float(np.square(sizes).mean() / sizes.mean() ** 2)


class Wear:
    """`sizes` are the cells', and `mean_bias` stands for what the axes leave out of a typical row."""

    _rows: int
    _unevenness: float
    _mean_bias: float
    _inserted: int
    _excess_bias: float

    def __init__(self, rows: int, sizes: Array, mean_bias: float) -> None:
        self._rows = rows
        self._unevenness = _unevenness(sizes)
        self._mean_bias = mean_bias + _NO_BIAS
        self._inserted = 0
        self._excess_bias = 0.0

    def add(self, biases: Array) -> None:
        self._inserted += len(biases)
        self._excess_bias += float(biases.sum(dtype=np.float64)) - len(biases) * self._mean_bias

    def is_outgrown(self, rows: int) -> bool:
        is_resized = not self._rows / _MOST_SHRINKING <= rows <= self._rows * _MOST_GROWTH
        return is_resized or self._inserted > _MOST_TURNOVER * rows

    def has_drifted(self, rows: int, sizes: Array) -> bool:
        deleted = self._rows + self._inserted - rows
        if self._inserted + deleted < _LEAST_CHANGED * rows:
            return False
        worsening = max(_unevenness(sizes) / self._unevenness, 1 + self._excess_bias / (rows * self._mean_bias))
        return worsening > _MOST_WORSENING

"""Checks and conversions of the arrays that cross nearbench's surface. None changes its input."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from nearbench.index.protocol import METRICS, Array, Vectors

# Squares and their sums must stay finite in float64.
LARGEST_VALUE = 1e150
SHIFT_INVARIANT = ("euclidean", "manhattan", "chebyshev")


def row_blocks(matrix: Array, values: int = 1 << 17) -> Iterator[slice]:
    """Slices of about `values` cells each, so that temporaries stay in the CPU's cache."""
    step = max(1, values // max(1, matrix.shape[1]))
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def spaced_sample(matrix: Array, rows: int) -> Array:
    return matrix[np.linspace(0, len(matrix) - 1, min(rows, len(matrix))).astype(np.intp)]


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Starting on a cache line: a SIMD load that straddles two costs two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def read_only(array: Array) -> Array:
    if not array.flags.writeable:
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def as_matrix(values: Any, name: str, width: int | None = None) -> Array:
    """A real, finite 2-D array. With `width`, these are queries, and there may be none."""
    try:
        matrix = np.asarray(values)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a 2-D array of real numbers: {error}") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} must be a 2-D array of real numbers, one row for each vector; "
            f"got shape {matrix.shape} of {matrix.dtype}"
        )
    if width is None and matrix.size == 0:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}")
    if width is not None and matrix.shape[1] != width:
        raise ValueError(f"{name}: the queries have {matrix.shape[1]} columns, but the vectors have {width}")
    if unusable := first_unusable(matrix):
        raise ValueError("{}: row {}, column {} (counting from 0) is {}".format(name, *unusable))
    return matrix


def first_unusable(matrix: Array) -> tuple[int, int, str] | None:
    """The row, column and description of the first value that is not finite or is too large."""
    for block in row_blocks(matrix) if matrix.dtype.kind == "f" else ():
        part = matrix[block]
        if matrix.itemsize > 4:
            fine = not part.size or -LARGEST_VALUE <= part.min() <= part.max() <= LARGEST_VALUE
        else:
            fine = bool(np.isfinite(part).all())
        if not fine:
            row, column = np.argwhere(~(np.abs(part.astype(np.float64)) <= LARGEST_VALUE))[0]
            value = "NaN" if np.isnan(part[row, column]) else part[row, column]
            return (
                block.start + int(row),
                int(column),
                f"{value}; values must be finite and within ±{LARGEST_VALUE:g}",
            )
    return None


def check_count(value: Any, name: str) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def check_k(k: Any, rows: int) -> int:
    if check_count(k, "k") > rows:
        raise ValueError(f"k = {k} is more than the {rows} rows to search; k can be at most {rows}")
    return int(k)


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise ValueError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")


def far_from_zero(vectors: Array, metric: str, spreads: float, distinct: bool = False) -> Array | None:
    """The middle of each column that lies that many spreads from zero, if shifting keeps the metric."""
    if metric not in SHIFT_INVARIANT:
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
        raise ValueError("the values are all within ±1e-33, too small for the float32 that indexes take; scale them")
    # A repeated value, such as a filler of 0 or 1e9, has no detail to lose, so it counts once.
    return far_from_zero(vectors, metric, spreads=64, distinct=True)


def as_float32(matrix: Array, shift: Array | None, name: str) -> Vectors:
    """The form that indexes get. No copy is made of an array that has it already."""
    if shift is None and np.can_cast(matrix.dtype, np.float32):
        return read_only(np.ascontiguousarray(matrix, dtype=np.float32))
    narrow = np.empty(matrix.shape, np.float32)
    try:
        with np.errstate(over="raise", under="ignore"):
            for block in row_blocks(matrix):
                narrow[block] = matrix[block] if shift is None else matrix[block] - shift
    except FloatingPointError:
        raise ValueError(f"{name} holds values beyond ±3.4e38, and indexes take float32; scale it") from None
    return read_only(narrow)


def unit_rows(matrix: Array) -> Vectors:
    """A float32 copy with rows of length 1. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))
    lengths[lengths == 0] = 1
    return np.divide(matrix, lengths[:, None], out=np.empty(matrix.shape, np.float32))


def check_ids(answer: Any, queries: int, k: int, rows: int) -> Array:
    """An adapter's answer as int64, if it keeps to the protocol."""
    ids = np.asarray(answer)
    if ids.shape != (queries, k):
        raise RuntimeError(f"search must return ids of shape {(queries, k)}, but returned shape {ids.shape}")
    if ids.dtype.kind not in "iu":
        raise RuntimeError(f"search must return integer ids, but returned {ids.dtype}")
    if ids.size and (ids.min() < -1 or ids.max() >= rows):
        stray = ids.min() if ids.min() < -1 else ids.max()
        raise RuntimeError(f"search must return ids in the range -1..{rows - 1}, but returned {stray}")
    return ids.astype(np.int64, copy=False)

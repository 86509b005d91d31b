"""Checks and conversions of the arrays that cross nearbench's surface. None changes its input."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearbench.base.errors import Failure, InputError
from nearbench.base.limits import memory_limit
from nearbench.base.text import size

Array: TypeAlias = NDArray[Any]
Vectors: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.integer[Any]]

# Squares and their sums must stay finite in float64.
LARGEST_VALUE = 1e150
# Finding the machine's memory takes longer than a small search.
_SURELY_FITS = 1 << 24
FLOAT32 = np.dtype(np.float32)
_INT64 = np.dtype(np.int64)


def row_blocks(matrix: Array, values: int = 1 << 17) -> Iterator[slice]:
    """Slices of about `values` cells each, so that temporaries stay in the CPU's cache."""
    step = max(1, values // max(1, matrix.shape[1]))
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def spaced_rows(rows: int, most: int) -> Array:
    return np.linspace(0, rows - 1, min(most, rows)).astype(np.intp)


def spaced_sample(matrix: Array, rows: int) -> Array:
    return matrix[spaced_rows(matrix.shape[0], rows)]


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Starting on a cache line: a SIMD load that straddles two costs two."""
    length = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(length + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + length].view(dtype).reshape(shape)


def is_sparse(rows: Any) -> bool:
    """Without importing SciPy."""
    return hasattr(rows, "tocsr")


def read_only(array: Array) -> Array:
    """Sparse rows stay as they are."""
    if type(array) is not np.ndarray and is_sparse(array) or not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def _from_bfloat16(halves: Array) -> Array:
    """It is the upper half of a float32. NumPy lacks the type, and saves it as two raw bytes."""
    return np.left_shift(halves.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def as_matrix(
    values: Any, name: str, width: int | None = None, allows_gaps: bool = False, who: str = "the queries"
) -> Array:
    """A real, finite 2-D array. With `width`, these are queries or new rows, and there may be none. A gap is NaN."""
    if is_sparse(values):
        raise InputError(f"{name}: this is a sparse matrix, and dense rows are needed here")
    try:
        matrix = np.asarray(values)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
        elif matrix.dtype.kind == "V" and matrix.dtype.name in ("bfloat16", "void16") and not matrix.dtype.names:
            matrix = _from_bfloat16(matrix)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a 2-D array of real numbers: {error}") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise InputError(
            f"{name} must be a 2-D array of real numbers, one row for each vector; "
            f"got shape {matrix.shape} of {matrix.dtype}"
        )
    if width is None and matrix.size == 0:
        raise InputError(f"{name} is empty: its shape is {matrix.shape}")
    if width is not None and matrix.shape[1] != width:
        raise InputError(f"{name}: {who} have {matrix.shape[1]} columns, but the vectors have {width}")
    if bad := first_unusable(matrix, allows_gaps):
        raise InputError(f"{name}: row {bad.row}, column {bad.column} (counting from 0) is {bad.problem}")
    return matrix


class Unusable(NamedTuple):
    row: int
    column: int
    problem: str


def _all_usable(part: Array) -> bool:
    if part.itemsize <= 4:
        return bool(np.isfinite(part).all())
    return not part.size or bool(-LARGEST_VALUE <= part.min() <= part.max() <= LARGEST_VALUE)


def first_unusable(matrix: Array, allows_gaps: bool = False) -> Unusable | None:
    """The first value that is not finite or is too large."""
    if matrix.dtype.kind != "f":
        return None
    for block in row_blocks(matrix):
        part = matrix[block]
        if allows_gaps:
            part = np.where(np.isnan(part), 0, part)
        if not _all_usable(part):
            row, column = np.argwhere(~(np.abs(part.astype(np.float64)) <= LARGEST_VALUE))[0]
            value = "NaN" if np.isnan(part[row, column]) else part[row, column]
            problem = f"{value}; values must be finite and within ±{LARGEST_VALUE:g}"
            return Unusable(block.start + int(row), int(column), problem)
    return None


def check_count(value: Any, name: str) -> int:
    # The plain type is tried first, because `isinstance` of an abstract class is slow beside one query.
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_whole or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def check_k(k: Any, rows: int) -> int:
    if check_count(k, "k") > rows:
        raise InputError(f"k = {k} is more than the {rows} rows to search; k can be at most {rows}")
    return int(k)


def check_answers_fit(queries: int, k: int, share: float = 0.5) -> None:
    """An id and a distance for each neighbour of each query may take this share of the memory."""
    needed = 16 * queries * k
    if needed > _SURELY_FITS and needed > share * memory_limit():
        raise InputError(
            f"{queries:,} queries at k = {k:,} need {size(needed)} for their answers alone, and the limit on "
            f"this machine is {size(share * memory_limit())}; ask for fewer of either"
        )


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
        raise InputError(f"{name} holds values beyond ±3.4e38, and indexes take float32; scale it") from None
    return read_only(narrow)


def is_ready(queries: Any, width: int) -> bool:
    """Whether `as_matrix` and `as_float32` would pass these queries unchanged. It takes a tenth of their time."""
    return (
        type(queries) is np.ndarray
        and queries.dtype is FLOAT32
        and queries.shape[1:] == (width,)
        and queries.flags.c_contiguous
        and math.isfinite(np.vdot(queries, queries))
    )


def unit_rows(matrix: Array) -> Vectors:
    """A float32 copy with rows of length 1. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))
    lengths[lengths == 0] = 1
    return np.divide(matrix, lengths[:, None], out=np.empty(matrix.shape, np.float32))


def check_ids(answer: Any, queries: int, k: int, rows: int) -> Array:
    """An adapter's answer as int64, if it keeps to the protocol."""
    ids = np.asarray(answer)
    if ids.shape != (queries, k):
        raise Failure(f"search must return ids of shape {(queries, k)}, but returned shape {ids.shape}")
    is_int64 = ids.dtype is _INT64
    if not is_int64 and ids.dtype.kind not in "iu":
        raise Failure(f"search must return integer ids, but returned {ids.dtype}")
    if ids.size:
        # On one answer, `min` and `max` would take five times as long.
        lowest = ids.item(ids.argmin())
        highest = ids.item(ids.argmax())
        if lowest < -1 or highest >= rows:
            stray = lowest if lowest < -1 else highest
            raise Failure(f"search must return ids in the range -1..{rows - 1}, but returned {stray}")
    return ids if is_int64 else ids.astype(np.int64)


def counted(ids: Array) -> Array:
    """Which ids count: not -1, and not a repeat of an earlier one in their row."""
    counts = ids >= 0
    ordered = np.sort(ids, axis=1)
    repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    rows = np.flatnonzero(repeats.any(axis=1))
    places = np.argsort(ids[rows], axis=1, kind="stable")
    counts[rows[:, None], places[:, 1:]] &= ~repeats[rows]
    return counts

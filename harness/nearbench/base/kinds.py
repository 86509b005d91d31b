"""The three kinds of vector, and the form in which each crosses nearbench's surface.

dense    a 2-D array of numbers
bits     a uint8 array with eight columns in each byte, the first in the highest bit
sparse   a SciPy CSR array with sorted columns, no repeats and no stored zeros
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, as_matrix, first_unusable, is_sparse, read_only, row_blocks
from nearbench.base.errors import InputError
from nearbench.base.metrics import METRICS, SPARSE_METRICS, Kind, squared_lengths

_SPARSE_PARTS = ("values", "columns", "starts", "shape")


def kind_of(rows: Any, metric: str) -> Kind:
    """The kind that these rows are searched as."""
    if not is_sparse(rows):
        return METRICS[metric].kinds[0]
    if metric not in SPARSE_METRICS:
        raise InputError(f"sparse rows take the metrics {', '.join(SPARSE_METRICS)}, not {metric}")
    return "sparse"


def as_kind(values: Any, metric: str, name: str, like: Any = None) -> Any:
    """Checked rows of their kind. With `like`, these are queries for those rows, and there may be none."""
    kind = kind_of(values if like is None else like, metric)
    return as_known_kind(values, kind, metric, name, None if like is None else like.shape[1])


def as_known_kind(values: Any, kind: Kind, metric: str, name: str, width: int | None) -> Any:
    if kind == "bits":
        return as_bits(values, name, width)
    if kind == "sparse":
        rows = as_sparse(values, name, width)
        return with_values(rows, np.ones(rows.nnz, np.float32)) if METRICS[metric].is_of_sets else rows
    return as_matrix(values, name, width)


def as_bits(values: Any, name: str, width: int | None = None) -> Array:
    """uint8 is taken as packed. If it holds only 0 and 1, that gives the same distances as packing it."""
    matrix = as_matrix(values, name, np.shape(values)[-1] if width and np.ndim(values) else None)
    packed = matrix if matrix.dtype == np.uint8 else pack_bits(matrix, name)
    if width and packed.shape[1] != width:
        advice = "; uint8 is taken as packed, so give single bits as booleans" if matrix.dtype == np.uint8 else ""
        raise InputError(f"{name}: a query has {packed.shape[1]} bytes of bits, but a vector has {width}{advice}")
    return read_only(np.ascontiguousarray(packed))


def single_bits(values: Any, metric: str) -> int:
    """The bits in a row that is given unpacked, or else 0. Packing rounds that number up to whole bytes."""
    if kind_of(values, metric) != "bits":
        return 0
    matrix = np.asarray(values)
    return 0 if matrix.dtype == np.uint8 else matrix.shape[-1]


def check_same_bits(of_vectors: int, of_queries: int, name: str) -> None:
    if of_vectors and of_queries and of_vectors != of_queries:
        raise InputError(f"{name} have {of_queries} bits in a row, but the vectors have {of_vectors}")


def pack_bits(matrix: Array, name: str) -> Array:
    """From a 0 or 1 in each column."""
    packed = np.empty((len(matrix), -(-matrix.shape[1] // 8)), np.uint8)
    for block in row_blocks(matrix):
        bits = matrix[block].astype(bool)
        if not np.array_equal(bits, matrix[block]):
            raise InputError(
                f"{name} has values other than 0 and 1, and hamming counts bits. For a dataset of packed bytes, "
                "set `bits` (--bits); to make bits of other vectors, set `binary` on an index"
            )
        packed[block] = np.packbits(bits, axis=1)
    return packed


def with_values(rows: Any, values: Array) -> Any:
    return sparse_rows(values, rows.indices, rows.indptr, rows.shape)


def sparse_rows(values: Array, columns: Array, starts: Array, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import csr_array

    return csr_array((values, columns, starts), shape)


def as_sparse(values: Any, name: str, width: int | None = None) -> Any:
    from scipy.sparse import csr_array

    given = values if is_sparse(values) else as_matrix(values, name, width)
    if given.ndim != 2 or given.dtype.kind not in "fiub":
        raise InputError(f"{name} must be a 2-D matrix of real numbers; got shape {given.shape} of {given.dtype}")
    if width is None and 0 in given.shape:
        raise InputError(f"{name} is empty: its shape is {given.shape}")
    if width is not None and given.shape[1] != width:
        raise InputError(f"{name}: the queries have {given.shape[1]} columns, but the vectors have {width}")
    try:
        rows = csr_array(given, dtype=np.result_type(given.dtype, np.float32))
        rows.check_format()
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}") from None
    if not rows.has_canonical_format or not rows.data.all():
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    if bad := first_unusable(rows.data[:, None]):
        row = np.searchsorted(rows.indptr, bad.row, "right") - 1
        raise InputError(f"{name}: row {row}, column {rows.indices[bad.row]} (counting from 0) is {bad.problem}")
    return rows


def as_given(rows: Any, name: str) -> Any:
    """Bits or sparse rows in the form that indexes get."""
    if not is_sparse(rows):
        return read_only(rows)
    if np.abs(rows.data).max(initial=0) > np.finfo(np.float32).max:
        raise InputError(f"{name} holds values beyond ±3.4e38, and indexes take float32; scale it")
    return with_values(rows, read_only(rows.data.astype(np.float32, copy=False)))


def unit_sparse_rows(rows: Any) -> Any:
    """A float32 copy of sparse rows, each of length 1 unless it is empty."""
    lengths = np.repeat(np.sqrt(squared_lengths(rows)), np.diff(rows.indptr))
    return with_values(rows, (rows.data / lengths).astype(np.float32))


def stacked(parts: list[Any]) -> Any:
    if not is_sparse(parts[0]):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


def as_arrays(rows: Any, name: str) -> dict[str, Array]:
    """Rows of any kind as plain arrays, to pass to another process."""
    if not is_sparse(rows):
        return {name: rows}
    parts = rows.data, rows.indices, rows.indptr, np.array(rows.shape)
    return {f"{name} {part}": array for part, array in zip(_SPARSE_PARTS, parts, strict=True)}


def rows_among(arrays: Mapping[str, Array], name: str) -> Any:
    if name in arrays:
        return arrays[name]
    values, columns, starts, shape = (arrays[f"{name} {part}"] for part in _SPARSE_PARTS)
    return sparse_rows(values, columns, starts, tuple(shape.tolist()))

"""The coordinates of a table as a matrix, or the cell that is wrong."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.arrays import Array, first_unusable
from nearbench.data.tables import cells
from nearbench.data.tables.cells import BadCell, first_true
from nearbench.data.tables.kinds import is_list, is_number_type
from nearbench.data.tables.table import Table, is_text

_BATCH_BYTES = 1 << 22


def filled(column: Any) -> Any:
    if column.null_count:
        raise BadCell(first_true(column.is_null()) or 0, "the cell is empty")
    return column


def as_numbers(column: Any, mark: str | None, allows_gaps: bool) -> Any:
    """Where gaps are allowed, they become NaN."""
    if is_text(column):
        column = cells.parse_numbers(cells.without_missing(column) if allows_gaps else column, mark)
    if allows_gaps and column.null_count:
        is_castable = is_number_type(column.type) or column.null_count == len(column)
        column = pc.fill_null(column.cast(pa.float64(), safe=False), np.nan) if is_castable else column
    if not is_number_type(filled(column).type):
        raise BadCell(0, f"it holds {column.type}, not numbers")
    return column


def _rows_of(lists: Any, width: int | None) -> Array:
    """Lists inside lists, as in an image or a batch of one, are laid end to end."""
    values = cells.parse_vectors(lists) if is_text(lists) else lists
    lengths = np.asarray(values.value_lengths())
    values = values.flatten()
    while is_list(values) and not values.null_count:
        ends = np.r_[0, np.cumsum(np.asarray(pc.list_value_length(values)))][np.cumsum(lengths)]
        lengths = np.diff(ends, prepend=0)
        values = values.flatten()
    if values.null_count:
        place = first_true(values.is_null()) or 0
        raise BadCell(int(np.searchsorted(np.cumsum(lengths), place, "right")), "the vector has an empty value")
    if width is None:
        width = int(np.bincount(lengths[:99]).argmax())
    if (ragged := np.flatnonzero(lengths != width)).size:
        raise BadCell(int(ragged[0]), f"the vector has {lengths[ragged[0]]} values, and the others have {width}")
    try:
        values = cells.parse_numbers(values, ".") if is_text(values) else values
    except BadCell as bad:
        raise BadCell(bad.row // width, bad.problem) from None
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    rows = values.to_numpy(zero_copy_only=False).reshape(len(lists), width)
    if bad_value := first_unusable(rows):
        raise BadCell(bad_value.row, f"item {bad_value.column + 1} of the vector is {bad_value.problem}")
    return rows


def vectors_in_column(table: Table, column: int) -> Array:
    matrix = None
    done = 0
    with table.blaming(column):
        whole = filled(table.columns[column])
        # Parsing text takes several times its size, so it is done a batch at a time.
        step = max(100, int(_BATCH_BYTES * len(whole) / max(1, whole.nbytes)))
        batches = (chunk[start : start + step] for chunk in whole.chunks for start in range(0, len(chunk), step))
        for batch in batches:
            try:
                rows = _rows_of(batch, None if matrix is None else matrix.shape[1])
            except BadCell as bad:
                raise BadCell(done + bad.row, bad.problem) from None
            if matrix is None:
                matrix = np.empty((len(whole), rows.shape[1]), rows.dtype)
            matrix[done : done + len(rows)] = rows
            done += len(rows)
    assert matrix is not None
    return matrix


def vectors_across_columns(table: Table, chosen: list[int], allows_gaps: bool, advice: str) -> Array:
    texts = [table.columns[column] for column in chosen if is_text(table.columns[column])]
    mark = table.mark or cells.decimal_mark(cell for text in texts for cell in text[:200].drop_null().to_pylist())
    columns = []
    for column in chosen:
        with table.blaming(column, advice):
            columns.append(as_numbers(table.columns[column], mark, allows_gaps))
    matrix = table.matrix_of(chosen)
    if matrix is None:
        matrix = _side_by_side(columns)
    is_by_column = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    if first_unusable(matrix.T if is_by_column else matrix, allows_gaps):
        bad = first_unusable(matrix, allows_gaps)
        assert bad is not None
        with table.blaming(chosen[bad.column]):
            raise BadCell(bad.row, f"it is {bad.problem}")
    return matrix


def _side_by_side(columns: list[Any]) -> Array:
    dtype = np.result_type(np.uint8, *{kind.to_pandas_dtype() for kind in {column.type for column in columns}})
    kind = pa.from_numpy_dtype(dtype)
    columns = [column if column.type == kind else column.cast(kind, safe=False) for column in columns]
    matrix = np.empty((len(columns[0]), len(columns)), dtype)
    done = 0
    # Turning columns into rows is quick only a cache-full at a time.
    for batch in pa.table(columns, names=[""] * len(columns)).to_batches(max(256, (1 << 18) // len(columns))):
        if len(batch):
            matrix[done : done + len(batch)] = batch.to_tensor().to_numpy()
        done += len(batch)
    return matrix

"""From a table to a dataset."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.tables.coordinates import vectors_across_columns, vectors_in_column
from nearbench.data.tables.labels import extract_category, extract_labels
from nearbench.data.tables.layout import NO_HEADER, Layout, choose_layout, measurements_beside
from nearbench.data.tables.table import Table

_UNNAMED = "(unnamed)"


def read_table(table: Table, request: Request) -> Dataset:
    pa.default_memory_pool().release_unused()  # the reader's buffers, before the matrix is made
    layout = choose_layout(table, request)
    data = Dataset(
        _coordinates(table, layout, request),
        columns=[table.titles[column] for column in layout.coordinates + layout.categories],
        attributes=as_frame(table, layout.attributes),
        left_out=[table.titles[column] or _UNNAMED for column in layout.attributes],
        mark=table.mark,
        notes=[*_header_notes(table), *table.notes],
    )
    codes = []
    for number, column in enumerate(layout.categories):
        known = request.base.categories[number] if request.base else None
        names, places = extract_category(table.columns[column], known)
        data.categories.append(names)
        codes.append(places)
    if codes:
        data.vectors = np.column_stack([data.vectors, *codes])
    if layout.label is not None:
        data.label = table.titles[layout.label]
        data.labels = extract_labels(table, layout.label, request.for_study)
    return data


def _coordinates(table: Table, layout: Layout, request: Request) -> Array:
    if not layout.coordinates:
        return np.empty((table.rows, 0))
    is_chosen = request.columns or request.base
    if not layout.is_vector:
        advice = "" if is_chosen else "; mend it, or choose the coordinates with --columns"
        return vectors_across_columns(table, layout.coordinates, request.for_study, advice)
    vectors = vectors_in_column(table, layout.coordinates[0])
    # A few numbers beside an embedding describe it. A pair of numbers beside many others is no embedding.
    numbers = [] if is_chosen else measurements_beside(table, layout, request)
    # Nor are a few bare whole numbers, such as a telephone's.
    first_cell = str(table.columns[layout.coordinates[0]][0])
    if len(numbers) >= vectors.shape[1] or (numbers and re.fullmatch(r"\+?\d+( \d+){1,5}", first_cell)):
        raise InputError(
            f"{table.source}: the coordinates could be the {vectors.shape[1]} numbers in each cell of "
            f'"{table.titles[layout.coordinates[0]]}", or {listed([table.titles[column] for column in numbers])}; '
            "choose with --columns"
        )
    return vectors


def as_frame(table: Table, columns: list[int]) -> Any:
    if not columns:
        return None
    import pandas as pd

    # pandas would make floats of whole numbers with gaps, and so change long identifiers.
    with_gaps = {table.columns[column].type for column in columns if table.columns[column].null_count}

    def stays_in_arrow(kind: Any) -> Any:
        """Lists would become a Python object for each row, and dates may be beyond Python's range."""
        is_whole_with_gaps = pa.types.is_integer(kind) and kind in with_gaps
        return pd.ArrowDtype(kind) if pa.types.is_nested(kind) or pa.types.is_date(kind) or is_whole_with_gaps else None

    names = [table.titles[column] or _UNNAMED for column in columns]
    return pa.table([table.columns[column] for column in columns], names=names).to_pandas(types_mapper=stays_in_arrow)


def _header_notes(table: Table) -> list[str]:
    if not table.names:
        return [NO_HEADER]
    return ["numbers serve as column names"] if any(map(str.isdigit, table.titles)) else []

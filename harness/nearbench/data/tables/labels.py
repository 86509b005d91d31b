"""Columns of names: the label, and categories."""

import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.arrays import Array, first_unusable
from nearbench.data.tables import cells
from nearbench.data.tables.cells import BadCell, first_true
from nearbench.data.tables.coordinates import as_numbers, filled
from nearbench.data.tables.kinds import Kind, is_number_type, kind_of
from nearbench.data.tables.table import Table, cell_text, name_key

_MOST_NUMBERED_CLASSES = 20
# Fewer marks than for a number, because "none" and "unknown" are common names of classes.
_MISSING_CLASS = r"\?|N/A|n/a|#N/A|<NA>|NaN|nan|null|NULL"


def extract_labels(table: Table, column: int, allows_gaps: bool) -> Array:
    """Where gaps are allowed, they become NaN among numbers and None among names."""
    with table.blaming(column):
        values = table.columns[column] if allows_gaps else filled(table.columns[column])
        if pa.types.is_nested(values.type):
            raise BadCell(0, f"a label must be one value, not {values.type}")
        if is_number_type(values.type) and not (pa.types.is_boolean(values.type) and values.null_count):
            return _quantities(values, table, allows_gaps)
        if pa.types.is_boolean(values.type):
            return np.array(values.to_pylist(), object)
        values = values.cast(pa.large_string())
        is_numeric = kind_of(values) == Kind.NUMBER
        # A quantity with a bad cell must not pass as so many classes.
        if is_numeric and pc.count_distinct(values).as_py() > _MOST_NUMBERED_CLASSES and _has_numbers(values):
            return _quantities(values, table, allows_gaps)
        if is_numeric and (row := first_true(cells.matches(values, cells.MISSING))) is not None:
            if not allows_gaps:
                raise BadCell(row, f'"{values[row]}" marks a missing label')
            values = cells.without_missing(values)
            if cells.count(cells.matches(values, cells.NUMBER)) == len(values) - values.null_count:
                return _quantities(values, table, allows_gaps)
        if allows_gaps:
            # R writes NA for a gap, but among codes such as EU and AS it is one of them.
            are_codes = cells.count(cells.matches(values, "[A-Z]{2}")) == len(values) - values.null_count
            values = cells.without_missing(values, _MISSING_CLASS if are_codes else f"NA|{_MISSING_CLASS}")
        return _classes(values)


def _has_numbers(texts: Any) -> bool:
    """As opposed to names such as 1a, 1b and 2a."""
    return 2 * cells.count(cells.matches(texts, "[0-9]+[A-Za-z]+")) < len(texts)


def _quantities(values: Any, table: Table, allows_gaps: bool) -> Array:
    numbers = as_numbers(values, table.mark, allows_gaps).to_numpy()
    if bad := first_unusable(numbers[:, None], allows_gaps):
        raise BadCell(bad.row, f"it is {bad.problem}")
    return numbers


def _spellings(texts: Any) -> tuple[list[str], Array]:
    """The distinct texts, and each row's place among them: -1 for a gap."""
    encoded = texts.combine_chunks().dictionary_encode()
    spellings = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
    distinct, places = np.unique(np.array(spellings, object), return_inverse=True)
    return distinct.tolist(), np.append(places, -1)[pc.fill_null(encoded.indices, -1).to_numpy()]


def _classes(texts: Any) -> Array:
    classes, codes = _spellings(texts)
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    # A rare twin of a class is a slip. Twins of like size, as with the letters a and A, are meant.
    commonest: dict[str, int] = {}
    for code in np.argsort(-counts, kind="stable").tolist():
        twin = commonest.setdefault(name_key(classes[code]).rstrip("."), code)
        if 5 * counts[code] <= counts[twin] and len(classes[code]) > 2:
            problem = f'the label "{classes[code]}" looks like "{classes[twin]}"; spell them alike, or clearly apart'
            raise BadCell(int(np.argmax(codes == code)), problem)
    return np.array([*classes, None], object)[codes]


def _category_key(name: str) -> str:
    """Male and male are one category, but a and A are two."""
    return name_key(name) if len(name) > 1 else name


def extract_category(column: Any, known: list[str] | None) -> tuple[list[str], Array]:
    """The names of its values, and each row's place among them: NaN for a gap, and -1 for one not `known`."""
    if is_number_type(column.type):
        texts = [None if value is None else cell_text(value) for value in column.to_pylist()]
        column = pa.chunked_array([pa.array(texts, pa.string())])
    spellings, codes = _spellings(cells.without_missing(column.cast(pa.large_string())))
    if known is None:
        commonest: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes[codes >= 0], minlength=len(spellings)), kind="stable"):
            commonest.setdefault(_category_key(spellings[code]), spellings[code])
        known = sorted(commonest.values())
    place_of = {_category_key(name): place for place, name in enumerate(known)}
    places = [place_of.get(_category_key(spelling), -1) for spelling in spellings]
    return known, np.array([*places, np.nan])[codes]

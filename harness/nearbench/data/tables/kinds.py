"""What a column holds."""

import re
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.arrays import Array
from nearbench.data.tables import cells
from nearbench.data.tables.table import is_text, name_key

# These name things, so their values may repeat.
_IDENTIFIER_NAME = re.compile(r"|id|.* id|unnamed: \d+|index level \d+")
_ROW_NUMBER_NAME = re.compile(r"idx|index|#|no\.?|row|row ?(id|no|num|number|names?)")
_FEWEST_COUNTED_ROWS = 10
_MOST_CATEGORIES = 100
# Fewer cells than this that are not numbers are slips in a column of numbers.
_SHARE_OF_CODES = 0.05


class Kind(Enum):
    NUMBER = auto()  # mostly numbers. Any other cell in it is refused.
    VECTOR = auto()  # mostly several numbers to a cell
    TEXT = auto()
    EMPTY = auto()
    OTHER = auto()  # dates, lists of words and the like


def is_number_type(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_list(column: Any) -> bool:
    return pa.types.is_nested(column.type) and hasattr(column.type, "value_type")


def kind_of(column: Any) -> Kind:
    if is_number_type(column.type):
        return Kind.NUMBER
    if column.null_count == len(column):
        return Kind.EMPTY
    if is_list(column):
        holds_numbers = pa.types.is_decimal(column.type.value_type) or is_number_type(column.type.value_type)
        if holds_numbers or kind_of(pc.list_flatten(column)) in (Kind.NUMBER, Kind.VECTOR):
            return Kind.VECTOR
    if not is_text(column):
        return Kind.OTHER
    filled = len(column) - column.null_count - cells.count(cells.matches(column, cells.MISSING))
    if not filled:
        return Kind.EMPTY
    is_number = cells.matches(column, cells.DECORATED)
    vectors = cells.count(pc.and_not(cells.starts_with(column, cells.VECTOR_START), is_number))
    numbers = cells.count(is_number)
    if 2 * (vectors + numbers) < filled:
        return Kind.TEXT
    return Kind.VECTOR if vectors > numbers else Kind.NUMBER


def _whole_numbers(column: Any) -> Array | None:
    """None if it holds anything else. Empty cells are passed over."""
    if is_text(column):
        filled = column.drop_null()
        is_whole = cells.count(cells.matches(filled, r"-?[0-9]{1,18}")) == len(filled)
        return filled.cast(pa.int64()).to_numpy() if is_whole else None
    if pa.types.is_boolean(column.type) or not is_number_type(column.type):
        return None
    values = column.drop_null().to_numpy()
    return values if (values == values.round()).all() else None


def counts_rows(column: Any) -> bool:
    """Whether it goes up by one from each row to the next."""
    if len(column) < _FEWEST_COUNTED_ROWS or column.null_count:
        return False
    if not is_text(column) and column[1].as_py() != column[0].as_py() + 1:
        return False
    values = _whole_numbers(column)
    return values is not None and bool((np.diff(values.astype(np.int64)) == 1).all())


def is_identifier(title: str, column: Any) -> bool:
    """By its name, if its values bear that out. Fractions are a measurement, whatever their name."""
    name = name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", title))
    names_things = _IDENTIFIER_NAME.fullmatch(name) is not None
    if not names_things and not _ROW_NUMBER_NAME.fullmatch(name):
        return False
    if is_text(column):
        if cells.count(cells.matches(column, r"-?[0-9]*[.,][0-9]+")) * 2 >= len(column):
            return False
    elif _whole_numbers(column) is None:
        return False
    return names_things or pc.count_distinct(column).as_py() == len(column)


def holds_codes(column: Any) -> bool:
    """For a column of mostly numbers: whether they are names, like tickets, or steps, like 1, 2 and "3+"."""
    if not is_text(column):
        return False
    filled = cells.without_missing(column).drop_null()
    numbers = cells.count(cells.matches(filled, cells.NUMBER))
    are_whole = numbers == cells.count(cells.matches(filled, "[0-9]+"))
    names = cells.count(cells.starts_with(filled, r"\pL")) if are_whole else 0
    steps = len(filled) - numbers if pc.count_distinct(filled).as_py() <= _FEWEST_COUNTED_ROWS else 0
    return max(names, steps) > max(1, _SHARE_OF_CODES * len(filled))


def is_category(column: Any) -> bool:
    """Text of a few values that repeat, unlike free text and names."""
    filled = cells.without_missing(column).drop_null()
    distinct = pc.count_distinct(filled).as_py()
    has_gaps = len(filled) < len(column)
    return distinct + has_gaps >= 2 and distinct <= min(_MOST_CATEGORIES, len(filled) / 2)

"""What the reader of any table format returns: Arrow columns, and a way to name a cell."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.tables import cells
from nearbench.data.tables.cells import BadCell

LABEL_NAMES = ("label", "labels", "class", "target")
_TOTAL = r"(?i:(?:grand )?totals?:?|sum:?)"


def name_key(name: str) -> str:
    """Column names match whatever their letter case, spaces and underscores, and a comment's # before them."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(re.split(r"[\s_]+", re.sub(r"^#(?=.)", "", plain))).strip()


def is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


@dataclass
class Table:
    columns: list[Any]  # Arrow chunked arrays
    names: list[str] | None  # None without a header: the columns then go by their number, from 1
    source: str
    locate: Callable[[int], str]  # the user's name for a row, such as "line 12"
    mark: str | None = None  # the decimal mark
    index: Sequence[str] = ()  # columns that pandas saved as its index
    inner: Collection[str] = ()  # columns that were fields of a nested record
    notes: list[str] = field(default_factory=list)
    # For a source that may hold some columns as one matrix already.
    matrix_of: Callable[[list[int]], Array | None] = lambda columns: None
    titles: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.titles = [name.strip() for name in self.names or map(str, range(1, len(self.columns) + 1))]
        self.columns = [tidied(column) for column in self.columns]

    @property
    def rows(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def without_empty_rows(self, only_last: bool = False) -> Table:
        """For sheets, where an empty row is layout. Anywhere else it is missing data."""
        if not self.columns or not all(column.null_count for column in self.columns):
            return self
        kept = np.flatnonzero(np.any([column.is_valid().to_numpy() for column in self.columns], axis=0))
        if only_last and len(kept):
            kept = np.arange(kept[-1] + 1)
        columns = [column.take(kept) for column in self.columns]
        return replace(self, columns=columns, locate=lambda row: self.locate(int(kept[row])))

    def without_totals(self) -> Table:
        """For sheets, whose last row may add up the others."""
        for column in self.columns:
            ends_in_total = is_text(column) and cells.count(cells.matches(column[-1:], _TOTAL))
            if ends_in_total and self.rows > 2 and cells.count(cells.matches(column, _TOTAL)) == 1:
                columns = [column[:-1] for column in self.columns]
                return replace(self, columns=columns, notes=[*self.notes, "the row of totals is left out"])
        return self

    def find(self, name: str) -> list[int]:
        exact = [column for column, title in enumerate(self.titles) if title == name]
        return exact or [column for column, title in enumerate(self.titles) if name_key(title) == name_key(name)]

    def position(self, name: str) -> int:
        found = self.find(name)
        if len(found) == 1:
            return found[0]
        likeliest = difflib.get_close_matches(name, self.titles, 3, 0.5)
        titles = likeliest + [title for title in self.titles if title not in likeliest]
        has = listed(titles) if self.names else f"no header, so its columns are 1 to {len(self.titles)}"
        columns = f"{len(found)} columns" if found else "no column"
        raise InputError(f'{self.source} has {columns} "{name}"; it has {has}')

    @contextmanager
    def blaming(self, column: int, advice: str = "") -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            title = f'"{self.titles[column]}"' if self.names and self.titles[column] else column + 1
            raise InputError(f"{self.source}: {self.locate(bad.row)}, column {title}: {bad.problem}{advice}") from None


def tidied(column: Any) -> Any:
    """The same values have the same type, whatever the format that they came in."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if pa.types.is_decimal(column.type):
        return column.cast(pa.float64())
    if not is_text(column):
        return column
    column = pc.utf8_trim_whitespace(column)
    is_blank = pc.equal(column, "")
    if cells.count(is_blank):
        column = pc.if_else(is_blank, None, column)
    filled = len(column) - column.null_count
    if filled and cells.count(cells.matches(column, "(?i:true|false)")) == filled:
        return pc.equal(pc.ascii_lower(column), "true")
    return column


def from_arrow(table: Any, source: str, locate: Callable[[int], str]) -> Table:
    """The fields of nested records become columns, named as `outer.inner`."""
    index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    outer = set(table.column_names)
    while any(pa.types.is_struct(column.type) for column in table.columns):
        table = table.flatten()
    return Table(table.columns, table.column_names, source, locate, index=index, inner=set(table.column_names) - outer)


def cell_text(cell: Any) -> str:
    if isinstance(cell, np.ndarray):
        return str(cell.tolist())
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def column_of(values: Any) -> Any:
    """Python values as an Arrow column; mixed types become text, to be judged cell by cell."""
    with suppress(pa.ArrowException, OverflowError):
        return pa.chunked_array(pa.array(values))
    # Arrow takes neither arrays of several dimensions nor the tensors of other libraries.
    plain = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    with suppress(pa.ArrowException, OverflowError):
        return pa.chunked_array(pa.array(plain, from_pandas=True))
    texts = [None if value is None or str(value) in ("nan", "<NA>") else cell_text(value) for value in plain]
    return pa.chunked_array([pa.array(texts, pa.string())])


def typed_column(texts: Sequence[str]) -> Any:
    """Numbers if all the texts are."""
    column = pa.chunked_array([pa.array([text.strip() or None for text in texts], pa.string())])
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return column.cast(kind)
    return column

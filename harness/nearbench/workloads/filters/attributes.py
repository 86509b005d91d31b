"""A dataset's columns, as filters compare them: numbers, text or times, alone or in lists."""

import difflib
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset
from nearbench.data.tables import cells
from nearbench.data.tables.kinds import Kind, is_list, is_number_type, kind_of
from nearbench.data.tables.table import column_of, is_text, name_key, tidied
from nearbench.index.columns import EMPTY, Column
from nearbench.workloads.filters.grammar import unquoted

_LABEL = "label"
_LONG_ID = r"[-+]?\d{16,}"
_PRINTED_LIST = r"(?s)\[.*\]"
_PRINTED_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|[^\s,\[\]]+""")

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# Such as 31/01/2026, 2026.1.31, 31 Jan 2026 and January 31, 2026.
_ANY_DATE = rf"\d{{1,4}}[/.-]\d\d?[/.-]\d{{1,4}}\b|\d\d?[ -]{_MONTH},?[ -]\d\d|{_MONTH} \d\d?,? \d\d"


@dataclass(frozen=True, eq=False)
class Attribute:
    """One column of the rows or of the queries."""

    name: str
    items: Any  # an Arrow column: the cells, or the items of their lists
    lengths: Any = None  # of those lists
    mark: str | None = None
    reading: str = ""  # how it was converted from text, if it was

    @classmethod
    def of(cls, name: str, values: Any, mark: str | None, reading: str = "") -> Attribute:
        if not is_list(values):
            return cls(name, _composed(tidied(values)), None, mark, reading)
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        return cls(name, _composed(tidied(pc.list_flatten(values))), lengths, mark, reading)

    @property
    def key(self) -> str:
        """Its name among the columns that an index is given."""
        return f"{self.name} as {self.reading}" if self.reading else self.name

    @cached_property
    def kind(self) -> Literal["numbers", "text", "times", "nothing"]:
        kind = self.items.type
        if self.items.null_count == len(self.items):
            return "nothing"
        if is_number_type(kind):
            return "numbers"
        if is_text(self.items):
            return "text"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return "times"
        raise InputError(
            f'the column "{self.name}" holds {kind}; a filter takes numbers, text, dates and lists of those'
        )

    @cached_property
    def as_numbers(self) -> Attribute:
        """Text that is mostly numbers, as where a file marks its gaps with NA. Any other column stays as it is."""
        if self.kind != "text" or kind_of(self.items) != Kind.NUMBER:
            return self
        texts = cells.without_missing(self.items)
        for whole in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return Attribute(self.name, texts.cast(whole), self.lengths, reading="numbers")
        if cells.count(cells.matches(texts, _LONG_ID)):  # as floats, neighbouring ids would be one
            return self
        try:
            return Attribute(self.name, cells.parse_numbers(texts, self.mark), self.lengths, reading="numbers")
        except cells.BadCell as bad:
            raise InputError(f'in the column "{self.name}", {bad.problem}') from None

    @cached_property
    def as_lists(self) -> Attribute:
        """Text such as `['a', 'b']`, which is how a CSV file holds lists. Any other column stays as it is."""
        if self.lengths is not None or self.kind != "text" or not cells.count(cells.matches(self.items, _PRINTED_LIST)):
            return self
        texts = pc.unique(self.items).drop_null()
        lists = pa.array([_printed_items(text) for text in texts.to_pylist()], pa.list_(pa.string()))
        return Attribute.of(self.name, pa.chunked_array([lists]).take(pc.index_in(self.items, texts)), ".", "lists")

    @cached_property
    def column(self) -> Column:
        items = self.items
        if self.kind == "nothing":
            items = pa.chunked_array([pa.nulls(len(items), pa.int64())])
        elif self.kind == "times":
            items = items.cast(pa.timestamp("us", getattr(items.type, "tz", None)), safe=False).cast(pa.timestamp("us"))
        elif pa.types.is_floating(items.type):
            items = items.cast(pa.float32()) if pa.types.is_float16(items.type) else items
            items = pc.if_else(pc.is_nan(items), None, pc.add(items, pa.scalar(0, items.type)))  # -0.0 becomes 0.0
        distinct = pc.unique(items).drop_null().sort()
        codes = pc.index_in(items, distinct).fill_null(EMPTY).to_numpy()
        values = distinct.to_numpy(zero_copy_only=False)
        if self.lengths is None:
            return Column(values, codes)
        filled_before = np.concatenate([[0], np.cumsum(codes != EMPTY)])
        return Column(values, codes[codes != EMPTY], filled_before[np.concatenate([[0], np.cumsum(self.lengths)])])

    def values(self) -> list[Any]:
        """For each row its Python value, or a tuple of them, or None if it is empty."""
        distinct = self.column.distinct.tolist()
        if self.lengths is None:
            return [None if code is None else distinct[code] for code in self.column.cells()]
        return [codes and tuple(distinct[code] for code in codes) for codes in self.column.cells()]

    def check_dates(self, operand: Any, is_ordering: bool) -> None:
        """Dates in text compare rightly only as 2026-01-31, and 01/02/2026 could be either of two days."""
        operands = [each for each in (operand if isinstance(operand, tuple) else [operand]) if isinstance(each, str)]
        if self.kind != "text" or not (is_ordering or any(re.match(_ISO_DATE, each) for each in operands)):
            return
        for text in [*self.column.distinct.tolist(), *operands]:
            if re.match(_ANY_DATE, text) and not re.match(_ISO_DATE, text):
                raise InputError(
                    f'the column "{self.name}" is compared as text, which gives wrong answers for {text!r}; '
                    "write dates as 2026-01-31, in the file and in the filter"
                )

    def comparable(self, value: Any) -> Any:
        """`value` in the type of the cells."""
        if isinstance(value, str):
            value = unicodedata.normalize("NFC", value.strip())  # as the cells are
            if pa.types.is_boolean(self.items.type) and value.lower() in ("true", "false"):
                return value.lower() == "true"
            if self.kind == "times":
                return self._time(value)
        kind = "text" if isinstance(value, str) else "numbers" if isinstance(value, int | float) else "times"
        if self.kind not in (kind, "nothing"):
            examples = listed([repr(each)[:40] for each in self.column.distinct[:3].tolist()])
            raise InputError(
                f'the column "{self.name}" holds {self.kind}, such as {examples}, so it cannot be compared with '
                f"{value!r}. Text and dates have quotes around them, and numbers have none"
            )
        return value

    def _time(self, text: str) -> Any:
        """A time with no zone is in the column's."""
        try:
            time = pd.to_datetime(text, format="ISO8601")
            if time.tz is None:
                time = time.tz_localize(getattr(self.items.type, "tz", None))
        except ValueError:
            time = pd.NaT
        if time is pd.NaT:
            raise InputError(f"the column \"{self.name}\" holds times, and {text!r} is not one such as '2026-01-31'")
        return (time.tz_convert(None) if time.tz else time).to_pydatetime(warn=False)


def _composed(items: Any) -> Any:
    """An accented letter may be saved as one character or as two."""
    if not is_text(items) or pc.all(pc.string_is_ascii(items)).as_py():
        return items
    texts = pc.unique(items).drop_null()
    composed = pa.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()], items.type)
    return pa.chunked_array([composed]).take(pc.index_in(items, texts))


def _printed_items(text: str) -> list[str]:
    if not re.fullmatch(_PRINTED_LIST, text):
        return [text]
    try:
        return [unquoted(item) if item[0] in "'\"" else item for item in _PRINTED_ITEM.findall(text)]
    except SyntaxError, ValueError:
        raise InputError(f"the cell {text[:60]} is not a list such as ['a', 'b']") from None


class Attributes:
    """The columns of a dataset's rows, or of its queries."""

    def __init__(self, data: Dataset, of_queries: bool) -> None:
        self._mark = data.mark
        self._of_queries = of_queries
        self._sources: dict[str, Any] = {}
        matrix = data.queries if of_queries else data.vectors
        if data.columns and len(data.columns) == matrix.shape[1] and isinstance(matrix, np.ndarray):
            self._sources |= dict(zip(data.columns, matrix.T, strict=True))
        labels = data.query_labels if of_queries else data.labels
        if labels is not None:
            self._sources = {_LABEL: labels, data.label or _LABEL: labels} | self._sources
        frame = data.query_attributes if of_queries else data.attributes
        self._repeated = set() if frame is None else set(map(str, frame.columns[frame.columns.duplicated()]))
        if frame is not None:
            columns = {str(name): series for name, series in frame.items()}
            self._sources = columns | {name: each for name, each in self._sources.items() if name not in columns}
        self._found: dict[str, Attribute] = {}

    def __getitem__(self, name: str) -> Attribute:
        if name not in self._found:
            title = self._title(name)
            self._found[name] = self._found.get(title) or Attribute.of(
                title, column_of(self._sources[title]), self._mark
            )
            self._found[title] = self._found[name]
        return self._found[name]

    def _title(self, name: str) -> str:
        titles = list(self._sources)
        found = [name] if name in titles else [title for title in titles if name_key(title) == name_key(name)]
        if len(found) == 1 and found[0] not in self._repeated:
            return found[0]
        whose = "the queries have" if self._of_queries else "there is"
        if found:
            raise InputError(f'{whose} more than one column "{name}"')
        if not titles:
            flag = "--query-attributes" if self._of_queries else "--attributes"
            raise InputError(
                f'{whose} no column "{name}", nor any other to filter on; give a table of them with {flag}'
            )
        likeliest = difflib.get_close_matches(name, titles, 3, 0.5)
        raise InputError(
            f'{whose} no column "{name}"; filters can test {listed(list(dict.fromkeys(likeliest + titles)))}'
        )

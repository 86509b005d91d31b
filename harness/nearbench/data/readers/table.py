"""From a table of any origin to vectors and labels: which columns count, and which cells are wrong."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.arrays import Array, first_unusable
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers import cells
from nearbench.data.readers.cells import BadCell, first_true

NO_HEADER = "no header"
LABEL_NAMES = ("label", "labels", "class", "target")
_ROW_NUMBER_NAME = re.compile(
    r"|id|idx|index|#|no\.?|row|row ?(id|no|num|number|names?)|unnamed: \d+|index level \d+|.* id"
)


def name_key(name: str) -> str:
    """Column names match whatever their letter case, spaces and underscores."""
    return " ".join(re.split(r"[\s_]+", unicodedata.normalize("NFKC", name).casefold())).strip()


@dataclass
class Table:
    columns: list[Any]  # Arrow chunked arrays
    names: list[str] | None  # None without a header: the columns then go by their number, from 1
    source: str
    locate: Callable[[int], str]  # the user's name for a row, such as "line 12"
    mark: str | None = None
    index: Sequence[str] = ()  # columns that pandas saved as its index
    titles: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.titles = [name.strip() for name in self.names or map(str, range(1, len(self.columns) + 1))]
        self.columns = [_tidy(column) for column in self.columns]

    def without_empty_rows(self) -> "Table":
        """For sheets, where an empty row is layout. Anywhere else it is missing data."""
        if not self.columns or not all(column.null_count for column in self.columns):
            return self
        kept = np.flatnonzero(np.any([column.is_valid().to_numpy() for column in self.columns], axis=0))
        columns = [column.take(kept) for column in self.columns]
        return replace(self, columns=columns, locate=lambda row: self.locate(int(kept[row])))

    def find(self, name: str) -> list[int]:
        exact = [n for n, title in enumerate(self.titles) if title == name]
        return exact or [n for n, title in enumerate(self.titles) if name_key(title) == name_key(name)]

    def position(self, name: str) -> int:
        if len(found := self.find(name)) != 1:
            likeliest = difflib.get_close_matches(name, self.titles, 3, 0.5)
            titles = likeliest + [title for title in self.titles if title not in likeliest]
            has = listed(titles) if self.names else f"no header, so its columns are 1 to {len(self.titles)}"
            raise InputError(f'{self.source} has {len(found) or "no"} column{"s" * bool(found)} "{name}"; it has {has}')
        return found[0]

    @contextmanager
    def blaming(self, column: int) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            title = f'"{self.titles[column]}"' if self.names and self.titles[column] else column + 1
            raise InputError(f"{self.source}: {self.locate(bad.row)}, column {title}: {bad.problem}") from None


@dataclass(frozen=True)
class Layout:
    features: list[int]
    is_vector: bool
    label: int | None
    left_out: list[str]


def _is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _is_number(kind: Any) -> bool:
    types = pa.types
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind)


def _tidy(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):
        return column.cast(pa.float64())
    if not _is_text(column):
        return column
    trimmed = pc.utf8_trim_whitespace(column)
    blank = pc.equal(trimmed, "")
    return pc.if_else(blank, None, trimmed) if pc.any(blank).as_py() else trimmed


def _kind(column: Any) -> str:
    if _is_number(column.type):
        return "number"
    if _is_number(getattr(column.type, "value_type", pa.null())):
        return "vector"
    if column.null_count == len(column):
        return "empty"
    if not _is_text(column):
        return "other"
    for sample in (column.drop_null()[:1000], column.drop_null()):
        if words := len(sample) - pc.sum(cells.matches(sample, cells.MISSING)).as_py():
            break
    vectors = pc.sum(pc.match_substring_regex(sample, f"^{cells.VECTOR_LIKE}[^a-df-zA-DF-Z]*$")).as_py()
    numbers = pc.sum(cells.matches(sample, cells.NUMBER_LIKE)).as_py()
    return "vector" if 2 * vectors >= words > 0 else "number" if 2 * numbers >= words > 0 else "text"


def _counts_rows(column: Any) -> bool:
    if len(column) < 10 or column.null_count or _is_text(column):
        return False
    return column[1].as_py() == column[0].as_py() + 1 and bool((np.diff(column.to_numpy()) == 1).all())


def choose_layout(table: Table, request: Request) -> Layout:
    if not table.columns or not len(table.columns[0]):
        raise InputError(f"{table.source} has no data rows")
    base, kind = request.base, cache(lambda column: _kind(table.columns[column]))
    chosen = [table.position(name) for name in request.columns or ()]
    label = _label_column(table, request, chosen)
    if label in chosen:
        raise InputError(f'{table.source}: "{request.label}" cannot be both the label and one of the columns')
    others = [column for column in range(len(table.columns)) if column != label]
    vectors = [column for column in chosen or others if kind(column) == "vector"]
    if len(vectors) > 1 or (vectors and len(chosen) > 1):
        both = listed([table.titles[column] for column in chosen or vectors])
        raise InputError(f"{table.source}: more than one column could be the vectors ({both}); choose with --columns")

    def numbers_rows(column: int) -> bool:
        title = table.titles[column]
        if title in table.index:
            return True
        if table.names and _ROW_NUMBER_NAME.fullmatch(name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", title))):
            return True
        if base:
            return name_key(title) in map(name_key, base.left_out)
        return len(others) > 1 and _counts_rows(table.columns[column])

    features = chosen or vectors or [c for c in others if kind(c) == "number" and not numbers_rows(c)]
    if not features:
        raise InputError(f"{table.source} has no column of numbers or vectors; it has {listed(table.titles)}")
    names = base.columns if base and table.names and NO_HEADER not in base.notes else None
    if names and not vectors and len(features) == len(names) > 1:
        features = [table.position(name) for name in names]
    unused = sorted(set(others) - set(features))
    left_out = [table.titles[c] or "(unnamed)" for c in unused if table.titles[c] or kind(c) != "empty"]
    return Layout(features, bool(vectors), label, left_out)


def _label_column(table: Table, request: Request, chosen: list[int]) -> int | None:
    if request.base:
        return next(iter(table.find(request.base.label)), None) if request.base.label else None
    if request.label is not None:
        return table.position(request.label)
    usual = [c for c, title in enumerate(table.titles) if name_key(title) in LABEL_NAMES and c not in chosen]
    usual = [column for column in usual if _kind(table.columns[column]) in ("number", "text")]
    if len(usual) > 1:
        names = listed([table.titles[column] for column in usual])
        raise InputError(f"{table.source}: more than one column could be the label ({names}); choose with --label")
    return next(iter(usual), None)


def _filled(column: Any) -> Any:
    if column.null_count:
        raise BadCell(first_true(column.is_null()) or 0, "the cell is empty")
    return column


def _finite(matrix: Array) -> Array:
    if unusable := first_unusable(matrix):
        row, place, value = unusable
        raise BadCell(row, f"{f'item {place + 1} of the vector' if matrix.shape[1] > 1 else 'it'} is {value}")
    return matrix


def _numbers(column: Any, mark: str | None) -> Any:
    if not _is_text(column) and not _is_number(_filled(column).type):
        raise BadCell(0, f"it holds {column.type}, not numbers")
    return cells.parse_numbers(column, mark) if _is_text(column) else column


def _vectors(column: Any, width: int | None) -> Array:
    lists = cells.parse_vectors(_filled(column)) if _is_text(column) else _filled(column)
    lengths = np.asarray(pc.list_value_length(lists))
    width = width or int(np.bincount(lengths[:99]).argmax())
    if (ragged := np.flatnonzero(lengths != width)).size:
        raise BadCell(int(ragged[0]), f"the vector has {lengths[ragged[0]]} values, and the others have {width}")
    values = pc.list_flatten(lists)
    if values.null_count:
        raise BadCell((first_true(values.is_null()) or 0) // width, "the vector has an empty value")
    return _finite(np.asarray(values).reshape(len(lists), width))


def extract_vectors(table: Table, layout: Layout, width: int | None = None) -> Array:
    if layout.is_vector:
        with table.blaming(layout.features[0]):
            return _vectors(table.columns[layout.features[0]], width)
    texts = [table.columns[column] for column in layout.features if _is_text(table.columns[column])]
    mark = table.mark or cells.decimal_mark(cell for text in texts for cell in text[:200].drop_null().to_pylist())
    columns = []
    for column in layout.features:
        with table.blaming(column):
            columns.append(_numbers(table.columns[column], mark))
    dtype = np.result_type(np.uint8, *{kind.to_pandas_dtype() for kind in {column.type for column in columns}})
    kind = pa.from_numpy_dtype(dtype)
    columns = [column if column.type == kind else column.cast(kind, safe=False) for column in columns]
    matrix, filled = np.empty((len(columns[0]), len(columns)), dtype), 0
    # Turning columns into rows is quick only a cache-full at a time.
    for batch in pa.table(columns, names=[""] * len(columns)).to_batches(max(256, (1 << 18) // len(columns))):
        if len(batch):
            matrix[filled : filled + len(batch)] = batch.to_tensor().to_numpy()
        filled += len(batch)
    if unusable := first_unusable(matrix):
        with table.blaming(layout.features[unusable[1]]):
            raise BadCell(unusable[0], f"it is {unusable[2]}")
    return matrix


def extract_labels(table: Table, column: int) -> Array:
    with table.blaming(column):
        values = _filled(table.columns[column])
        if _is_number(values.type):
            return _finite(values.to_numpy()[:, None])[:, 0]
        if pa.types.is_nested(values.type):
            raise BadCell(0, f"a label must be one value, not {values.type}")
        values = values.cast(pa.large_string())
        # A quantity with a bad cell must not pass as so many classes.
        if _kind(values) == "number":
            if pc.count_distinct(values).as_py() > 20:
                return _numbers(values, table.mark).to_numpy()
            if (row := first_true(cells.matches(values, cells.MISSING))) is not None:
                raise BadCell(row, f'"{values[row]}" marks a missing label')
        encoded = values.combine_chunks().dictionary_encode()
        spellings = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
        distinct, class_of_spelling = np.unique(np.array(spellings, object), return_inverse=True)
        classes = distinct.tolist()
        codes = class_of_spelling[encoded.indices.to_numpy()]
        _refuse_misspelt(classes, codes)
        return np.array(classes, object)[codes]


def _refuse_misspelt(classes: list[str], codes: Array) -> None:
    """A rare twin of a class is a slip. Twins of like size, as with the letters a and A, are meant."""
    counts = np.bincount(codes)
    commonest: dict[str, int] = {}
    for code in np.argsort(-counts, kind="stable"):
        twin = commonest.setdefault(name_key(classes[code]).rstrip("."), code)
        if 5 * counts[code] <= counts[twin] and len(classes[code]) > 2:
            problem = f'the label "{classes[code]}" looks like "{classes[twin]}"; spell them alike, or clearly apart'
            raise BadCell(int(np.argmax(codes == code)), problem)


def _header_notes(table: Table) -> list[str]:
    if not table.names:
        return [NO_HEADER]
    return ["numbers serve as column names"] * any(map(str.isdigit, table.titles))


def as_dataset(table: Table, layout: Layout, vectors: Array, labels: Array | None) -> Dataset:
    return Dataset(
        vectors,
        labels=labels,
        label=None if layout.label is None else table.titles[layout.label],
        columns=[table.titles[column] for column in layout.features],
        left_out=layout.left_out,
        mark=table.mark,
        notes=_header_notes(table),
    )


def read_table(table: Table, request: Request) -> Dataset:
    layout = choose_layout(table, request)
    vectors = extract_vectors(table, layout)
    return as_dataset(table, layout, vectors, None if layout.label is None else extract_labels(table, layout.label))


def cell_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def column_of(values: Any) -> Any:
    """Python values as an Arrow column; mixed types become text, to be judged cell by cell."""
    try:
        return pa.chunked_array(pa.array(values))
    except (pa.ArrowException, OverflowError):
        texts = [None if value is None else cell_text(value) for value in values]
        return pa.chunked_array([pa.array(texts, pa.string())])

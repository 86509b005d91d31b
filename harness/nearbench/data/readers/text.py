"""Text files: tables in any dialect, word vectors, and libsvm's rows."""

import csv
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearbench.base.arrays import row_blocks
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.dialects import ALIGNED, WORDS, Reading, Record, choose_reading
from nearbench.data.readers.files import check_expansion, open_text, scratch_copy
from nearbench.data.readers.libsvm import is_libsvm, read_libsvm
from nearbench.data.readers.words import announced_shape, read_words
from nearbench.data.tables.cells import decimal_mark
from nearbench.data.tables.reading import read_table
from nearbench.data.tables.table import LABEL_NAMES, Table, name_key

_FIRST_LINES = 12
_LONGEST_LINE = 1 << 27
_CODE = re.compile(r"0\d+|-?\d{19,}")  # as a number, it would lose zeros or digits
_WHOLE = re.compile(r"-?\d{0,18}")


def read_text(path: Path, request: Request) -> Dataset:
    with open_text(path) as file:
        lines = [file.readline(_LONGEST_LINE) for _ in range(_FIRST_LINES)]
    if max(map(len, lines)) == _LONGEST_LINE:
        raise InputError(f"{path} has a line of over {_LONGEST_LINE:,} characters, which is the most")
    if is_libsvm(lines):
        return read_libsvm(path, request)
    if announced_shape(lines):
        return read_words(path, request)
    reading = choose_reading(path, request)
    if reading.dialect is WORDS:
        return read_words(path, request)
    return read_table(delimited_table(path, reading, request), request)


def delimited_table(path: Path, reading: Reading, request: Request) -> Table:
    def locate(row: int) -> str:
        records = _data_records(path, reading)
        fitting = (record for record in records if any(record.cells) or (request.keeps_rows and record.cells))
        return f"line {next(islice(fitting, row, None)).lines_before + 1}"

    values_in_row = reading.width + sum(cell.count(",") for cell in reading.cells_of(reading.vector_columns)[:1])
    check_expansion(path, path.stat().st_size * max(1 / 3, 8 * values_in_row / reading.row_bytes))
    mark = _decimal_mark(path, reading, request)
    types = _likely_types(reading, mark, request)
    columns = _aligned_fractions(path, reading, types) or _parse(path, reading, mark, types).columns[: reading.needed]
    # Arrow takes bytes that are not UTF-8, and lets a stray quote swallow lines. Python's reader refuses both.
    texts = [column for column in columns if column.type in (pa.string(), pa.binary())]
    if any(column.type == pa.binary() or pc.any(pc.match_substring(column, "\n")).as_py() for column in texts):
        reading.dialect.check_quotes(path)
    names = reading.names and reading.names[: reading.needed]
    table = Table(columns, names, str(path), locate, mark).without_empty_rows(request.keeps_rows)
    table.locate = locate  # which passes over empty rows itself
    return table.without_totals()


def _data_records(path: Path, reading: Reading) -> Iterator[Record]:
    return islice(reading.dialect.records(path), reading.start, None)


def _decimal_mark(path: Path, reading: Reading, request: Request) -> str | None:
    mark = decimal_mark(cell for row in reading.rows for cell in row[:40])
    if mark is None and request.base:
        mark = request.base.mark
    if mark or reading.dialect.separator != ";":
        return mark
    # Semicolons suggest a locale where 1.250 beside 950 is a thousand and more.
    for column in reading.numeric:
        cells = reading.cells_of([column])
        grouped = next((cell for cell in cells if re.fullmatch(r"-?\d+\.\d{3}", cell)), None)
        if grouped and any(cell.isdigit() for cell in cells):
            raise InputError(
                f'{path}: in column {column + 1}, the point in "{grouped}" may mark decimals or thousands; '
                "save it without grouped thousands, or with commas between the cells"
            )
    return None


def _stays_as_written(reading: Reading, column: int, request: Request) -> bool:
    """Ids and codes such as 007 do, and so do the columns of new rows that their base does not take for numbers."""
    names = reading.names or []
    name = name_key(names[column]) if column < len(names) else str(column + 1)
    base = request.base
    if name in (*LABEL_NAMES, name_key((base.label if base else request.label) or "")):
        return False
    if name in map(name_key, request.keys):
        return True
    if base and names and request.for_study:
        categories = (base.columns or [])[base.number_count :]
        if name in map(name_key, categories + base.left_out):
            return True
    return any(map(_CODE.fullmatch, reading.cells_of([column])))


def _likely_types(reading: Reading, mark: str | None, request: Request) -> dict[str, Any]:
    """From the first rows. Without them, Arrow keeps all the text in memory in case a type must change."""
    fraction = re.compile(rf"([-+]?\d*{re.escape(mark or '.')}?\d+([eE][-+]?\d+)?|[-+]?(?i:nan|inf))?")
    types = {}
    for column in range(reading.width):
        cells = reading.cells_of([column])
        if not any(cells) or not all(map(fraction.fullmatch, cells)) or _stays_as_written(reading, column, request):
            types[str(column)] = pa.string()
        else:
            types[str(column)] = pa.int64() if all(map(_WHOLE.fullmatch, cells)) else pa.float64()
    return types


def _aligned_fractions(path: Path, reading: Reading, types: dict[str, Any]) -> list[Any] | None:
    """NumPy reads such columns as they stand, where Arrow needs the spaces evened out first."""
    if reading.dialect is not ALIGNED or set(types.values()) != {pa.float64()}:
        return None
    try:
        matrix = np.loadtxt(path, comments=None, skiprows=reading.lines_before, ndmin=2, encoding="utf-8-sig")
    except ValueError:
        return None
    if matrix.shape[1] != reading.needed:
        return None
    blocks = [matrix[block].T.copy() for block in row_blocks(matrix, 1 << 19)]
    return [pa.chunked_array([block[column] for block in blocks]) for column in range(reading.needed)]


def _parse(path: Path, reading: Reading, mark: str | None, types: dict[str, Any]) -> Any:
    separator = reading.dialect.separator

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.strip(separator + ' \t"') else "skip"

    def read(source: Path, skipped: int, types: dict[str, Any]) -> Any:
        names = [str(column) for column in range(reading.width)]
        # Arrow cannot join a row across more than two of its blocks.
        block_bytes = min(max(4 << 20, int(200 * reading.row_bytes)), 1 << 30)
        return pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=skipped, block_size=block_bytes),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=[""], strings_can_be_null=True, decimal_point=mark or "."
            ),
        )

    def read_inferring(source: Path, skipped: int) -> Any:
        """For a file whose later rows differ from the first. An id past int64 would make floats of its column."""
        texts = {name: kind for name, kind in types.items() if kind == pa.string()}
        table = read(source, skipped, texts)
        rounded = [name for name, kind in types.items() if kind == pa.int64() and _may_be_rounded(table[name])]
        return read(source, skipped, texts | dict.fromkeys(rounded, pa.string())) if rounded else table

    with ExitStack() as stack:
        source = path
        if reading.dialect is ALIGNED:
            source = stack.enter_context(scratch_copy(path, "spaced.csv"))
            with source.open("w", encoding="utf-8") as file:
                file.writelines(reading.dialect.lines(path))
        for attempt in (partial(read, types=types), read_inferring):
            with suppress(pa.ArrowInvalid):
                table = attempt(source, reading.lines_before)
                if all(column.null_count == len(column) for column in table.columns[reading.needed :]):
                    return table
        source = stack.enter_context(scratch_copy(path, "even.csv"))
        _write_even_rows(path, reading, source)
        return read_inferring(source, 0)


def _may_be_rounded(whole_numbers: Any) -> bool:
    return whole_numbers.type == pa.float64() and pc.max(pc.abs(whole_numbers)).as_py() >= 2**53


def _write_even_rows(path: Path, reading: Reading, target: Path) -> None:
    """Arrow needs the same number of cells in every row, and cannot say which row has another."""
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=reading.dialect.separator)
        padding = [""] * (reading.width - reading.needed)
        for before, cells in _data_records(path, reading):
            if reading.fits(cells):
                writer.writerow(cells[: reading.needed] + padding)
            elif any(cells):
                if any("\n" in cell for cell in cells):
                    reading.dialect.check_quotes(path)
                others = "header has" if reading.names else "others have"
                hint = "; a [vector] needs quotes around it" if any(cell.startswith("[") for cell in cells) else ""
                raise InputError(
                    f"{path}: line {before + 1} has {len(cells)} columns, and the {others} {reading.needed}{hint}"
                )

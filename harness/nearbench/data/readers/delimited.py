"""CSV and TSV, plain or gzipped."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.cells import decimal_mark
from nearbench.data.readers.files import is_gzipped, open_text
from nearbench.data.readers.header import HEAD_ROWS, find_header
from nearbench.data.readers.table import Table, read_table

# Commas come late: with decimal commas, they are as regular as the real separator.
_SEPARATORS = ["\t", ";", ",", "|", " "]


def _separator(lines: list[str]) -> str:
    bare = [re.sub(r'"[^"]*"|\[[^\]]*\]', "x", line).strip(" \r\n") for line in lines if line.strip()]
    body = bare[len(bare) // 2 :]
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    try:
        return sniffer.sniff(
            "\n".join(line.replace("'", "") for line in body[-10:]), "".join(_SEPARATORS[:-1])
        ).delimiter
    except csv.Error:  # a ragged row, one column, or spaces
        return next((mark for mark in _SEPARATORS if 2 * sum(mark in line for line in body) > len(body)), ",")


def _records(path: Path, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of lines before it."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    with open_text(path, newline="") as file:
        reader, before = csv.reader(file, delimiter=separator, strict=strict), 0
        try:
            for record in reader:
                yield before, [cell.strip() for cell in record]
                before = reader.line_num
        except csv.Error:
            raise InputError(f"{path}: line {before + 1} opens a quote that does not close at a cell's end") from None


def _decimal_mark(path: Path, separator: str, rows: list[list[str]], request: Request) -> str | None:
    mark = decimal_mark(cell for row in rows for cell in row[:40]) or (request.base.mark if request.base else None)
    # Semicolons suggest a locale where 1.250 beside 950 is a thousand and more.
    for number, column in enumerate(zip(*filter(any, rows), strict=False) if not mark and separator == ";" else (), 1):
        grouped = next((cell for cell in column if re.fullmatch(r"-?\d+\.\d{3}", cell)), None)
        if grouped and any(cell.isdigit() for cell in column):
            raise InputError(
                f'{path}: in column {number}, the point in "{grouped}" may mark decimals or thousands; '
                "save it without grouped thousands, or with commas between the cells"
            )
    return mark


def read_delimited(path: Path, request: Request) -> Dataset:
    with open_text(path) as file:
        lines = list(islice(file, HEAD_ROWS))
    separator = _separator(lines)
    head = list(islice(_records(path, separator), HEAD_ROWS))
    rows = [record for _, record in head]
    if not any(map(any, rows)):
        raise InputError(f"{path} has no data rows")
    first, has_header = find_header(rows, request)
    start = first + has_header
    if not any(map(any, rows[start:])):
        raise InputError(f"{path} has no data rows")
    if has_header and separator == " " and rows[first][0] == "#":  # as numpy.savetxt writes a header
        del rows[first][0]
    width = len(rows[first]) if has_header else Counter(map(len, filter(any, rows[start:]))).most_common(1)[0][0]
    mark = _decimal_mark(path, separator, rows[start:], request)

    def data_records() -> Iterator[tuple[int, list[str]]]:
        return ((before + 1, record) for before, record in islice(_records(path, separator), start, None))

    def locate(row: int) -> str:
        return f"line {next(islice((n for n, record in data_records() if len(record) == width), row, None))}"

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.strip(separator + ' \t"') else "skip"

    names = [str(number) for number in range(width)]
    # Arrow cannot join a row across more than two of its blocks.
    block_bytes = max(4 << 20, 200 * max(map(len, lines)))
    try:
        with pa.input_stream(path, compression="gzip" if is_gzipped(path) else None) as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=head[start][0], block_size=block_bytes),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
                ),
                pyarrow.csv.ConvertOptions(null_values=[""], strings_can_be_null=True, decimal_point=mark or "."),
            )
    except pa.ArrowInvalid:
        for line, record in data_records():
            if any(record) and len(record) != width:
                hint = "; a [vector] needs quotes around it" if any(c.startswith("[") for c in record) else ""
                raise InputError(
                    f"{path}: line {line} has {len(record)} columns, and the "
                    f"{'header has' if has_header else 'others have'} {width}{hint}"
                ) from None
        raise
    # Arrow takes bytes that are not UTF-8, and lets a stray quote swallow lines. Python's reader refuses both.
    texts = [column for column in table.columns if column.type in (pa.string(), pa.binary())]
    if any(column.type == pa.binary() or pc.any(pc.match_substring(column, "\n")).as_py() for column in texts):
        deque(_records(path, separator, strict=True), maxlen=0)
    sheet = Table(table.columns, rows[first] if has_header else None, str(path), locate, mark)
    return read_table(sheet.without_empty_rows(), request)

"""JSON Lines: an object, or a bare array of numbers, on each line."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import is_gzipped, open_text
from nearbench.data.readers.table import Table, column_of, read_table


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_text(path) as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())


def _records(path: Path) -> Iterator[dict[str, Any]]:
    for number, line in _lines(path):
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}: line {number}, character {error.pos + 1} is not JSON: {error.msg}") from None
        if not isinstance(record, dict | list) or (isinstance(record, list) and dict in map(type, record)):
            raise InputError(f"{path}: line {number} must be one object, or one array of numbers")
        yield record if isinstance(record, dict) else {"vector": record}


def read_jsonl(path: Path, request: Request) -> Dataset:
    try:
        with pa.input_stream(path, compression="gzip" if is_gzipped(path) else None) as stream:
            table = pyarrow.json.read_json(stream, pyarrow.json.ReadOptions(block_size=4 << 20))
        names, columns = table.column_names, table.columns
    except pa.ArrowInvalid:
        # Arrow takes neither bare arrays nor mixed types, and cannot say on which line it stopped.
        records = list(_records(path))
        names = list({name: None for record in records for name in record})
        columns = [column_of([record.get(name) for record in records]) for name in names]

    def locate(row: int) -> str:
        return f"line {next(islice(_lines(path), row, None))[0]}"

    return read_table(Table(columns, names, str(path), locate), request)

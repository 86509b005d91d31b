"""JSON, and JSON Lines."""

import json
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Request
from nearbench.data.readers.files import check_expansion, open_text
from nearbench.data.tables.table import LABEL_NAMES, Table, column_of, from_arrow, name_key

_BARE_ARRAY = "vector"


def _packed(value: Any) -> Any:
    """A list of Python floats takes four times the memory of an array."""
    if isinstance(value, list) and value and isinstance(value[0], float):
        try:
            return np.frombuffer(array("d", value))
        except TypeError, OverflowError:
            return value
    return value


def _packed_values(record: dict[str, Any]) -> dict[str, Any]:
    return {name: _packed(value) for name, value in record.items()}


def _is_array(value: Any) -> bool:
    return isinstance(value, list | np.ndarray)


def _from_columns(path: Path, columns: dict[str, Any], locate: Callable[[int], str]) -> Table:
    arrays = [column_of(values) for values in columns.values()]
    return from_arrow(pa.table(arrays, names=list(columns)), str(path), locate)


def _from_records(path: Path, records: list[Any], locate: Callable[[int], str]) -> Table:
    for row, record in enumerate(records):
        if not isinstance(record, dict) and (not _is_array(record) or any(isinstance(v, dict) for v in record[:1])):
            raise InputError(f"{path}: {locate(row)} must be one object, or one array of numbers")
    are_arrays = bool(records) and all(map(_is_array, records))
    if are_arrays and any(isinstance(cell, str) for cell in records[0]) and len(set(map(len, records))) == 1:
        return Table([column_of(cells) for cells in zip(*records, strict=True)], None, str(path), locate)
    objects = [record if isinstance(record, dict) else {_BARE_ARRAY: record} for record in records]
    names = dict.fromkeys(name for record in objects for name in record)
    check_expansion(path, 8 * len(names) * len(objects))
    return _from_columns(path, {name: [record.get(name) for record in objects] for name in names}, locate)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_text(path) as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())


def _not_json(path: Path, line: int, error: json.JSONDecodeError) -> InputError:
    return InputError(f"{path}: line {line}, character {error.colno} is not JSON: {error.msg}")


def _parse_lines(path: Path) -> Any:
    options = pyarrow.json.ReadOptions(block_size=1 << 20)
    # The stream takes its types from the first block, and so need not keep all the text in memory.
    with suppress(pa.ArrowInvalid):
        return pyarrow.json.open_json(path, options).read_all()
    return pyarrow.json.read_json(path, options)


def read_json_lines(path: Path, request: Request) -> Table:
    def locate(row: int) -> str:
        return f"line {next(islice(_lines(path), row, None))[0]}"

    check_expansion(path, path.stat().st_size, "it holds")
    try:
        table = _parse_lines(path)
    except pa.ArrowInvalid:
        # Arrow takes neither bare arrays nor mixed types, and cannot say on which line it stopped.
        records = []
        for number, line in _lines(path):
            try:
                records.append(_packed(json.loads(line.rstrip(), object_hook=_packed_values)))
            except json.JSONDecodeError as error:
                raise _not_json(path, number, error) from None
        return _from_records(path, records, locate)
    return from_arrow(table, str(path), locate)


def _item(row: int) -> str:
    return f"item {row} (counting from 0)"


def _from_object(path: Path, document: dict[str, Any], request: Request) -> Table:
    """The layouts that pandas writes, a list of records under one key, or a list for each column."""
    if _is_array(document.get("columns")) and _is_array(document.get("data")):
        names = [str(name) for name in document["columns"]]
        return _from_records(path, [dict(zip(names, row, strict=True)) for row in document["data"]], _item)
    lists = {name: value for name, value in document.items() if _is_array(value) and len(value)}
    of_records = [value for value in lists.values() if isinstance(value[0], dict)]
    if len(of_records) == 1 and len(lists) == 1:
        return _from_records(path, of_records[0], _item)
    if document and all(isinstance(value, dict) for value in document.values()):
        rows = dict.fromkeys(key for column in document.values() for key in column)
        if all(key.isdigit() for key in rows):
            return _from_columns(path, {name: list(map(cells.get, rows)) for name, cells in document.items()}, _item)
        if all(key.isdigit() for key in document):
            return _from_records(path, list(document.values()), _item)
    elif len({len(value) for value in lists.values()}) == 1 and not of_records:
        # Lists of plain numbers alone may as well be rows, each under its name.
        has_other_cells = any(not isinstance(value[0], int | float) for value in lists.values())
        names_columns = request.label or request.columns or request.base
        if has_other_cells or names_columns or any(name_key(name) in LABEL_NAMES for name in lists):
            return _from_columns(path, lists, _item)
    raise InputError(
        f"{path}: its keys ({listed(list(document), 5)}) could be columns or rows; save a list with an object "
        "or an array for each row"
    )


def read_json(path: Path, request: Request) -> Table:
    check_expansion(path, 2 * path.stat().st_size)
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"), object_hook=_packed_values)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # Hugging Face and Spark call JSON Lines .json
            return read_json_lines(path, request)
        raise _not_json(path, error.lineno, error) from None
    if isinstance(document, dict):
        return _from_object(path, document, request)
    return _from_records(path, document if isinstance(document, list) else [document], _item)

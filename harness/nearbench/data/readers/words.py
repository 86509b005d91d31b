"""word2vec and GloVe text: a token, which may hold spaces, and then the values."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_expansion, check_fits_memory

_VALUE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|[-+]?inf)")
_FIRST_LINES = 12
_BATCH_VALUES = 500_000


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not empty, with their numbers. Tokens are often cut inside a character."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(file, 1):
            if stripped := line.rstrip("\r\n "):
                yield number, stripped


def _first_lines(path: Path) -> list[str]:
    return [line for _, line in islice(_lines(path), _FIRST_LINES)]


def _values_at_end(line: str) -> int:
    """The first field is a token, even if it is a number."""
    return sum(1 for _ in takewhile(_VALUE.fullmatch, reversed(line.rstrip().split(" ")[1:])))


def values_in_row(path: Path) -> int:
    counts = Counter(map(_values_at_end, _first_lines(path)))
    return counts.most_common(1)[0][0] if counts else 0


def split_token(line: str, width: int) -> list[str]:
    return line.rstrip("\r\n ").rsplit(" ", width)


def _two_numbers(line: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"(\d+) (\d+)\s*", line)
    return (int(found[1]), int(found[2])) if found else None


def announced_shape(lines: list[str]) -> tuple[int, int] | None:
    """The `rows width` line of word2vec, if the next line bears it out."""
    shape = _two_numbers(lines[0]) if len(lines) > 1 else None
    if shape and shape[1] == _values_at_end(lines[1]) and not _two_numbers(lines[1]) and shape[1] > 1:
        return shape
    return None


def _parse(path: Path, lines: list[tuple[int, str]], width: int) -> Array:
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO("\n".join(values for _, values in lines).encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2 << 20, 200 * len(lines[0][1]))),
            pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float32()), null_values=[]),
        )
        matrix = np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])
        if np.isfinite(matrix).all():
            return matrix
    except pa.ArrowInvalid:
        pass
    for number, values in lines:
        for column, field in enumerate(values.split(" "), 1):
            if not _VALUE.fullmatch(field) or not abs(float(field)) <= float(np.finfo(np.float32).max):
                raise InputError(f'{path}: line {number}, column {column}: "{field[:60]}" is not a finite number')
    raise InputError(f"{path}: lines {lines[0][0]} to {lines[-1][0]} cannot be read as numbers")


def read_words(path: Path, request: Request) -> Dataset:
    first_lines = _first_lines(path)
    announced = _two_numbers(first_lines[0]) if first_lines else None
    width = announced[1] if announced else values_in_row(path)
    if not width:
        raise InputError(f"{path} has no lines of a token followed by numbers")
    check_fits_memory(path, announced or (1, width), 4)
    check_expansion(path, path.stat().st_size * 4 * width / len(first_lines[-1]))
    lines = islice(_lines(path), 1 if announced else 0, None)
    tokens = []
    parts = []
    while batch := list(islice(lines, 1 + _BATCH_VALUES // width)):
        rows = []
        for number, line in batch:
            spaces = line.count(" ")
            *words, values = line.split(" ", max(1, spaces - width + 1))
            if spaces < width or (len(words) > 1 and "." in words[-1] and _VALUE.fullmatch(words[-1])):
                raise InputError(f"{path}: line {number} has {spaces} values, and the others have {width}")
            tokens.append(" ".join(words))
            rows.append((number, values))
        parts.append(_parse(path, rows, width))
    if announced and announced[0] != len(tokens):
        raise InputError(f"{path}: its header claims {announced[0]} rows, but it holds {len(tokens)}; is it cut off?")
    attributes = pa.table({"token": tokens}).to_pandas()
    return Dataset(np.concatenate(parts), attributes=attributes, left_out=["the tokens"])

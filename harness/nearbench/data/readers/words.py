"""word2vec and GloVe text: a token, which may hold spaces, and then the values."""

import io
import re
from collections import Counter
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset
from nearbench.data.readers.files import check_fits_memory, open_bytes

_VALUE = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|[-+]?inf)")


def _head(path: Path) -> list[list[bytes]]:
    with open_bytes(path) as file:
        lines = [line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n ") for line in islice(file, 100)]
    return [line.split(b" ") for line in lines if line]


def _trailing_values(fields: list[bytes]) -> int:
    return sum(1 for _ in takewhile(_VALUE.fullmatch, reversed(fields)))


def _announced(head: list[list[bytes]]) -> tuple[int, int] | None:
    """The `n d` line of word2vec."""
    if len(head) > 1 and len(head[0]) == 2 and all(field.isdigit() for field in head[0]):
        rows, width = map(int, head[0])
        if len(head[1]) > 2 or not _VALUE.fullmatch(head[1][0]):
            return rows, width
    return None


def holds_words(path: Path) -> bool:
    """Whether a .txt file is word vectors and not a table."""
    head = _head(path)
    if _announced(head):
        return True
    tokens = 2 * sum(0 < _trailing_values(fields) < len(fields) for fields in head) >= len(head) > 0
    separated = sum(re.search(rb"[\t,;|]", fields[0][1:]) is not None for fields in head)
    return tokens and _trailing_values(head[0]) > 0 and 2 * separated <= len(head)


def _parse(path: Path, lines: list[tuple[int, bytes]], width: int) -> Array:
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(b"\n".join(values for _, values in lines)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=4 << 20),
            pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float32()), null_values=[]),
        )
        matrix = np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])
        if np.isfinite(matrix).all():
            return matrix
    except pa.ArrowInvalid:
        pass
    for number, values in lines:
        for column, field in enumerate(values.split(b" "), 1):
            if not _VALUE.fullmatch(field) or not abs(float(field)) <= float(np.finfo(np.float32).max):
                shown = field.decode(errors="replace")[:60]
                raise InputError(f'{path}: line {number}, column {column}: "{shown}" is not a finite number')
    raise InputError(f"{path}: lines {lines[0][0]} to {lines[-1][0]} cannot be read as numbers")


def read_words(path: Path) -> Dataset:
    head = _head(path)
    announced = _announced(head)
    widths = Counter(min(_trailing_values(fields), len(fields) - 1) for fields in head)
    width = announced[1] if announced else max(widths, key=lambda n: widths[n], default=0)
    if not width:
        raise InputError(f"{path} has no lines of a token followed by numbers")
    check_fits_memory(path, announced or (1, width), 4)

    def values_of(number: int, line: bytes) -> bytes:
        spaces = line.count(b" ")
        *token, values = line.split(b" ", max(1, spaces - width + 1))
        if spaces < width or (len(token) > 1 and b"." in token[-1] and _VALUE.fullmatch(token[-1])):
            raise InputError(f"{path}: line {number} has {spaces} values, and the others have {width}")
        return values

    with open_bytes(path) as file:
        lines = ((number, line.rstrip(b"\r\n ")) for number, line in enumerate(file, 1))
        filled = islice(((number, line) for number, line in lines if line), bool(announced), None)
        rows = ((number, values_of(number, line)) for number, line in filled)
        parts = [_parse(path, part, width) for part in iter(lambda: list(islice(rows, 1 + 4_000_000 // width)), [])]
    vectors = np.concatenate(parts)
    if announced and announced[0] != len(vectors):
        raise InputError(f"{path}: its header claims {announced[0]} rows, but it holds {len(vectors)}; is it cut off?")
    return Dataset(vectors, left_out=["the tokens"])

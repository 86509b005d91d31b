"""The few ways in which people write a table as text, and which of them explains a file.

The first rows are parsed under each. The reading that leaves the fewest lines outside its table wins, and
then the one that finds the most digits in numbers. If that leaves two with different numbers, neither does.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Request
from nearbench.data.readers.files import open_text
from nearbench.data.readers.words import split_token, values_in_row
from nearbench.data.tables.cells import looks_numeric, looks_vector
from nearbench.data.tables.header import HEAD_ROWS, find_header, numeric_columns

_LONGEST_CELL = 1 << 26
# Wide rows are slow to judge, and a few of them show as much as many narrow ones.
_ENOUGH_CELLS = 2000
_FEWEST_ROWS = 12
_SPACED_CELL = re.compile(r'(?:"[^"]*"|\S)+')


class Record(NamedTuple):
    lines_before: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    name: str
    separator: str

    def lines(self, path: Path) -> Iterator[str]:
        with open_text(path, newline="") as file:
            yield from file

    def records(self, path: Path, strict: bool = False) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        reader = csv.reader(self.lines(path), delimiter=self.separator, strict=strict, skipinitialspace=True)
        before = 0
        try:
            for cells in reader:
                yield Record(before, [cell.strip() for cell in cells])
                before = reader.line_num
        except csv.Error:
            raise InputError(f"{path}: line {before + 1} opens a quote that does not close at a cell's end") from None

    def check_quotes(self, path: Path) -> None:
        """It reads the whole file, so it also refuses bytes that are not UTF-8."""
        for _ in self.records(path, strict=True):
            pass


class _Aligned(Dialect):
    """Any run of spaces and tabs is one separator."""

    def lines(self, path: Path) -> Iterator[str]:
        for line in super().lines(path):
            yield " ".join(_SPACED_CELL.findall(line) if '"' in line else line.split()) + "\n"


class _Words(Dialect):
    """A token of any characters, and then the values."""

    def records(self, path: Path, strict: bool = False) -> Iterator[Record]:
        width = values_in_row(path)
        for before, line in enumerate(self.lines(path) if width else ()):
            yield Record(before, split_token(line, width))


COMMAS = Dialect("commas", ",")
TABS = Dialect("tabs", "\t")
ALIGNED = _Aligned("spaces", " ")
WORDS = _Words("a token and spaces", " ")
_PUNCTUATED = (COMMAS, Dialect("semicolons", ";"), TABS, Dialect("bars", "|"))


def filled_length(cells: list[str]) -> int:
    """Without the empty cells that a trailing separator leaves."""
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


class Reading:
    """The first rows of a file under one dialect."""

    def __init__(self, dialect: Dialect, head: list[Record], request: Request) -> None:
        self.dialect = dialect
        rows = [record.cells for record in head]
        first, has_header = find_header(rows, request)
        self.start = first + has_header  # among the records
        self.lines_before = head[self.start].lines_before if self.start < len(head) else 0
        self.titles = sum(map(any, rows[:first]))
        self.rows = [row for row in rows[self.start :] if any(row)]
        usual = Counter(map(len, self.rows)).most_common(1)[0][0] if self.rows else 0
        self.names = self._names(rows[first], usual) if has_header else None
        filled = max(map(filled_length, [self.names or [], *self.rows]))
        # A row may have more cells than it needs, if they are empty.
        self.needed = min(filled, len(self.names) if self.names else usual)
        self.width = max(self.needed, usual)

    def _names(self, header: list[str], usual: int) -> list[str]:
        if header[0] == "#" and len(header) == usual + 1:  # as numpy.savetxt writes it, between spaces
            return header[1:]
        if len(header) == usual - 1 and len(header) > 1 and self._starts_with_row_names():  # as R writes it
            return ["", *header]
        return [header[0].removeprefix("# "), *header[1:]]

    def _starts_with_row_names(self) -> bool:
        firsts = [row[0] for row in self.rows]
        if len(set(firsts)) < max(3, len(firsts)) or not all(row[-1] for row in self.rows):
            return False
        if all(cell.isdecimal() for cell in firsts):
            # Between commas, any other whole numbers may be the first half of 1,5.
            return self.dialect is not COMMAS or all(int(b) == int(a) + 1 for a, b in pairwise(firsts))
        return not any(map(looks_numeric, firsts))

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.needed and not any(cells[self.needed :])

    @cached_property
    def ragged(self) -> int:
        return sum(not self.fits(row) for row in self.rows)

    @cached_property
    def row_bytes(self) -> float:
        return sum(len(cell) + 1 for row in self.rows for cell in row) / len(self.rows)

    @property
    def misfits(self) -> int:
        return self.titles + self.ragged

    @cached_property
    def numeric(self) -> list[int]:
        return numeric_columns(self.rows)

    def cells_of(self, columns: list[int]) -> list[str]:
        return [row[column] for row in self.rows for column in columns if column < len(row)]

    @cached_property
    def vector_columns(self) -> list[int]:
        return [column for column in self.numeric if any(map(looks_vector, self.cells_of([column])))]

    @cached_property
    def digits(self) -> int:
        return sum(len(re.findall(r"\d", cell)) for cell in self.cells_of(self.numeric) if looks_numeric(cell))

    @property
    def coordinates(self) -> list[str]:
        return " ".join(self.cells_of(self.vector_columns or self.numeric)).split()


def _head(path: Path, dialect: Dialect) -> list[Record]:
    head = []
    cells = 0
    for record in dialect.records(path):
        head.append(record)
        cells += sum(1 + len(cell) // 20 for cell in record.cells)
        if len(head) == HEAD_ROWS or (cells > _ENOUGH_CELLS and len(head) >= _FEWEST_ROWS):
            break
    return head


def _readings(path: Path, request: Request) -> dict[Dialect, Reading]:
    """Those under which the file has data rows."""
    readings = {}
    for dialect in (*_PUNCTUATED, WORDS, ALIGNED):
        head = _head(path, dialect)
        if any(any(record.cells) for record in head):
            reading = Reading(dialect, head, request)
            if reading.rows:
                readings[dialect] = reading
    return readings


def _has_tokens(reading: Reading) -> bool:
    """Word vectors have no header, and few of their tokens are numbers or hold a space."""
    odd = sum(looks_numeric(token) or " " in token for token in reading.cells_of([0]))
    return not reading.names and not reading.titles and (3 * odd <= 2 * len(reading.rows))


def _rivals(readings: dict[Dialect, Reading], request: Request) -> list[Reading]:
    rivals = {dialect: reading for dialect, reading in readings.items() if reading.width > 1}
    commas = readings.get(COMMAS)
    if commas and commas.vector_columns and commas.rows[0][0].endswith(("]", ")")):
        rivals[COMMAS] = commas  # even as one column, of cells such as [1 2]
    if WORDS in rivals and (request.label or request.columns or not _has_tokens(rivals[WORDS])):
        del rivals[WORDS]
    # Spaces also stand inside cells, so they do not separate where tabs alone give columns of numbers.
    tabs = rivals.get(TABS)
    if tabs and tabs.numeric and not tabs.ragged and not tabs.vector_columns:
        rivals.pop(ALIGNED, None)
    with_numbers = [reading for reading in rivals.values() if reading.numeric]
    return with_numbers or list(rivals.values())


def _two_ways(path: Path, one: Reading, other: Reading) -> InputError:
    def shown(reading: Reading) -> str:
        cells = listed([f'"{cell[:20]}"' for cell in reading.rows[0]], 4)
        return f"{cells} ({reading.dialect.name if reading.width > 1 else 'one column'})"

    return InputError(
        f"{path} can be read in two ways: line {one.lines_before + 1} is {shown(one)}, or {shown(other)}. "
        "Give it a header that names each column, and no title"
    )


def choose_table_reading(path: Path) -> Reading:
    """For a table that need hold no numbers, and whose cells may hold spaces."""
    readings = [reading for dialect, reading in _readings(path, Request()).items() if dialect in _PUNCTUATED]
    if not readings:
        raise InputError(f"{path} has no data rows")
    return min(readings, key=lambda reading: (len(reading.names or ()) < 2, reading.misfits, -reading.width))


def choose_reading(path: Path, request: Request) -> Reading:
    readings = _readings(path, request)
    if not readings:
        raise InputError(f"{path} has no data rows")
    rivals = _rivals(readings, request)
    one_column = next((reading for reading in readings.values() if reading.width == 1 and reading.numeric), None)
    if not rivals:
        return one_column or next(iter(readings.values()))
    fewest = min(reading.misfits for reading in rivals)
    rivals = [reading for reading in rivals if reading.misfits == fewest]
    if len(rivals) > 1:
        most = max(reading.digits for reading in rivals)
        rivals = [reading for reading in rivals if reading.digits == most]
    if len(rivals) > 1:
        # Cut at its decimal commas, 1,5;2,5 would seem to hold the vector 5;2.
        rivals = [reading for reading in rivals if not (reading.dialect is COMMAS and reading.vector_columns)]
    best = max(rivals, key=lambda reading: reading.width)
    for rival in rivals:
        if rival is not best and rival.coordinates != best.coordinates:
            raise _two_ways(path, best, rival)
    # A word above cells such as 1,5 is the name of one column, or the title of two.
    may_be_name = best.titles and not best.names and one_column and one_column.names
    if one_column and may_be_name and not one_column.vector_columns and one_column.digits >= best.digits:
        raise _two_ways(path, best, one_column)
    return best

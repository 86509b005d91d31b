"""Finding where the data starts in the first rows of a sheet or a text file."""

import re
from collections import Counter
from itertools import pairwise, takewhile

from nearbench.data.dataset import Request
from nearbench.data.tables.cells import looks_numeric
from nearbench.data.tables.table import LABEL_NAMES, name_key

HEAD_ROWS = 60


def numeric_columns(rows: list[list[str]]) -> list[int]:
    """Those in which most rows hold a number or a vector."""
    counts = Counter(column for row in rows for column, cell in enumerate(row) if looks_numeric(cell))
    return sorted(column for column, count in counts.items() if 2 * count > len(rows))


def find_header(rows: list[list[str]], request: Request) -> tuple[int, bool]:
    """The position of the first row that belongs to the table, and whether it is a header.

    Titles, comments and export details come before it. A row that could be data is never passed over.
    """
    label = request.base.label if request.base else request.label
    filled = [row for row in rows if any(row)]
    body = filled[len(filled) // 2 :]
    numeric = numeric_columns(body)
    typical = sorted(sum(map(bool, row)) for row in body)[len(body) // 2] if body else 0
    comments = sum(1 for _ in takewhile(_is_comment, rows))
    if comments == len(rows):
        comments = 0
    # The last comment may name the columns.
    for position in range(max(0, comments - 1), len(rows)):
        row = rows[position]
        texts = [cell for cell in row if cell]
        if not texts:
            continue
        following = next(filter(any, rows[position + 1 :]), [])
        above_numbers = [row[column] if column < len(row) else "" for column in numeric]
        if position < comments and re.match(r"#( |$)", row[0]) and (row[0] != "#" or len(row) != len(following)):
            names_follow = numeric and not any(map(looks_numeric, following))
            if len(row) - (row[0] == "#") == len(following) and not names_follow:
                return position, True
        elif not any(map(looks_numeric, above_numbers)):
            more_names = following and not any(map(looks_numeric, following))
            is_title = more_names and (sum(map(bool, following)) > len(texts) or not any(rows[position + 1]))
            # One name may be missing: pandas and R leave the row numbers without one.
            fewest_names = typical - 1 if typical > 2 or not row[0] else typical
            if len(texts) >= fewest_names and not is_title:
                return position, bool(numeric) or not _recurs(row, rows[position + 1 :])
        elif _names_columns(row, above_numbers, body, numeric, label):
            return position, True
        # A short row that starts with a word, such as "Exported:, 2026", is a detail above the table.
        elif looks_numeric(texts[0]) or len(texts) >= min(typical, max(3, typical // 2 + 1)):
            return position, False
    return 0, True


def _is_comment(row: list[str]) -> bool:
    """Unlike a row that starts with a tag or a colour, such as #a3f."""
    return bool(row) and row[0].startswith("#") and (row[0][1:2] in "# " or not any(map(looks_numeric, row)))


def _recurs(row: list[str], below: list[list[str]]) -> bool:
    """In a table of words alone, that shows the first row to be data."""
    recurring = sum(any(other[column : column + 1] == [cell] for other in below) for column, cell in enumerate(row))
    return 2 * recurring > len(row)


def _names_columns(
    row: list[str], cells: list[str], body: list[list[str]], numeric: list[int], label: str | None
) -> bool:
    """Whether a first row with numbers in it is a header all the same, as in `0,1,2,label`."""
    names = {*LABEL_NAMES, "id"}
    if label and not looks_numeric(label):
        names.add(name_key(label))
    words = [cell for cell in row if not looks_numeric(cell) and name_key(cell) in names]
    if any(all(word not in other for other in body if other is not row) for word in words):
        return True
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if not all(map(str.isdigit, numbers)):
        return False
    fractional = [not below[c].lstrip("-").isdigit() for below in body for c in numeric if c < len(below)]
    if numbers == list(map(str, range(len(numbers)))):
        return len(numbers) > 1 and (any(fractional) or not row[0] or len(numbers) > 4)
    # Years or wavelengths: rising whole numbers, above columns that hold next to none.
    rising = all(int(a) < int(b) for a, b in pairwise(numbers))
    return rising and len(numbers) > 2 and len(body) > 2 and sum(fractional) > 0.9 * len(fractional)

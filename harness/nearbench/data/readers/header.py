"""Finding where the data starts in the first rows of a sheet or a text file."""

from itertools import pairwise

from nearbench.data.dataset import Request
from nearbench.data.readers.cells import looks_numeric
from nearbench.data.readers.table import LABEL_NAMES, name_key

HEAD_ROWS = 60


def find_header(rows: list[list[str]], request: Request) -> tuple[int, bool]:
    """The position of the first row that belongs to the table, and whether it is a header.

    Titles and export details come before it. A row that could be data is never passed over.
    """
    label = request.base.label if request.base else request.label
    filled = [row for row in rows if any(row)]
    body = filled[len(filled) // 2 :]
    width = max(map(len, body), default=0)
    numeric = [c for c in range(width) if 2 * sum(c < len(r) and looks_numeric(r[c]) for r in body) > len(body)]
    typical = sorted(sum(map(bool, row)) for row in body)[len(body) // 2] if body else 0
    for position, row in enumerate(rows):
        texts = [cell for cell in row if cell]
        if not texts:
            continue
        above_numbers = [row[column] if column < len(row) else "" for column in numeric]
        if not any(map(looks_numeric, above_numbers)):
            following = next(filter(any, rows[position + 1 :]), [])
            more_names = following and not any(map(looks_numeric, following))
            is_title = more_names and (sum(map(bool, following)) > len(texts) or not any(rows[position + 1]))
            # One name may be missing: pandas and R leave the row numbers without one.
            if len(texts) >= typical - (typical > 2 or not row[0]) and not is_title:
                return position, True
        elif _names_columns(row, above_numbers, body, numeric, label):
            return position, True
        # A short row that starts with a word, such as "Exported:, 2026", is a detail above the table.
        elif looks_numeric(texts[0]) or len(texts) >= min(typical, max(3, typical // 2 + 1)):
            return position, False
    return 0, True


def _names_columns(
    row: list[str], cells: list[str], body: list[list[str]], numeric: list[int], label: str | None
) -> bool:
    """Whether a first row with numbers in it is a header all the same, as in `0,1,2,label`."""
    names = {*LABEL_NAMES, "id"} | ({name_key(label)} if label and not looks_numeric(label) else set())
    if any(name_key(cell) in names and all(cell not in other for other in body if other is not row) for cell in row):
        return True
    numbers = [cell for cell in cells if looks_numeric(cell)]
    fractional = [not r[c].lstrip("-").isdigit() for r in body for c in numeric if c < len(r)]
    if numbers == list(map(str, range(len(numbers)))):
        return len(numbers) > 1 and (any(fractional) or not row[0] or len(numbers) > 4)
    # Years or wavelengths: rising whole numbers, above columns that hold next to none.
    rising = all(map(str.isdigit, numbers)) and all(int(a) < int(b) for a, b in pairwise(numbers))
    return rising and len(numbers) > 2 and len(body) > 2 and sum(fractional) > 0.9 * len(fractional)

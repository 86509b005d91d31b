"""Excel and OpenDocument workbooks."""

from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.cells import looks_numeric
from nearbench.data.readers.header import HEAD_ROWS, find_header
from nearbench.data.readers.table import Table, cell_text, column_of, read_table


def read_excel(path: Path, request: Request) -> Dataset:
    """The first sheet that holds a table of numbers."""
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            head = [list(map(cell_text, row)) for row in islice(rows, HEAD_ROWS)]
            if sum(any(map(looks_numeric, row)) for row in head) >= (2 if len(book.sheet_names) > 1 else 1):
                break
        else:
            raise InputError(f"{path} has no sheet with data rows of numbers")
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None
    first, has_header = find_header(head, request)
    start = first + has_header
    columns = [
        column_of([None if cell == "" else cell for cell in column] if "" in column else column)
        for column in zip(*rows[start:], strict=True)
    ]
    table = Table(columns, head[first] if has_header else None, str(path), lambda row: f"row {start + row + 1}")
    data = read_table(table.without_empty_rows(), request)
    if len(book.sheet_names) > 1:
        data.notes.append(f'sheet "{name}" of {len(book.sheet_names)}')
    return data

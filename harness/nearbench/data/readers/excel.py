"""Excel and OpenDocument workbooks."""

import zipfile
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from nearbench.base.errors import InputError
from nearbench.data.dataset import Request
from nearbench.data.readers.files import check_expansion
from nearbench.data.tables.cells import looks_numeric
from nearbench.data.tables.header import HEAD_ROWS, find_header
from nearbench.data.tables.table import Table, cell_text, column_of


def read_excel(path: Path, request: Request) -> Table:
    """The first sheet that holds a table of numbers, or the only one."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_expansion(path, 2 * sum(member.file_size for member in archive.infolist()))
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = len(book.sheet_names)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            head = [list(map(cell_text, row)) for row in islice(rows, HEAD_ROWS)]
            if rows and (sheets == 1 or sum(any(map(looks_numeric, row)) for row in head) >= 2):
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
    if sheets > 1:
        table.notes.append(f'sheet "{name}" of {sheets}')
    return table.without_empty_rows(request.keeps_rows).without_totals()

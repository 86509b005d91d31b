"""Results in 80 columns, or a wider terminal's: styled on a terminal, plain in a pipe."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nearbench.base.progress import progress
from nearbench.base.text import printable

_USUAL_WIDTH = 80
_GREATEST_WIDTH = 120


def _width() -> int:
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else 0
    return min(max(columns, _USUAL_WIDTH), _GREATEST_WIDTH)


def _console() -> Any:
    from rich.console import Console

    return Console(width=_width(), highlight=False, emoji=False, markup=False)


def show(text: str = "", bold: bool = False) -> None:
    _console().print(printable(text), style="bold" if bold else None)


def show_code(code: str) -> None:
    """Never wrapped, so that it can be pasted."""
    for line in code.splitlines():
        print(printable(line))


def _shortened(lines: list[list[str]], text_columns: int) -> list[list[str]]:
    """To fit the width. The widest text loses its middle, for a name has its search settings at the end."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for _ in range(sum(widths) + len(widths) - _width()):
        widths[max(range(text_columns), key=widths.__getitem__)] -= 1

    def fitted(text: str, width: int) -> str:
        return text if len(text) <= width else f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"

    return [list(map(fitted, line, widths, strict=True)) for line in lines]


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1, one_line_each: bool = False
) -> None:
    """The first `text_columns` are text, and the last of those may wrap. The others are figures."""
    from rich.table import Table
    from rich.text import Text

    if one_line_each:
        header, *rows = _shortened([list(header), *map(list, rows)], text_columns)
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for position, name in enumerate(header):
        table.add_column(
            Text(name),
            justify="left" if position < text_columns else "right",
            overflow="fold",
            no_wrap=position != text_columns - 1,
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    _console().print(table)


def show_written(files: list[Path]) -> None:
    if files:
        progress.say(f"wrote {', '.join(map(str, files))}")

"""Results in 80 columns: styled on a terminal, plain in a pipe."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nearbench.base.progress import progress
from nearbench.base.text import printable


def _console() -> Any:
    from rich.console import Console

    return Console(width=80, highlight=False, emoji=False, markup=False)


def show(text: str = "", bold: bool = False) -> None:
    _console().print(printable(text), style="bold" if bold else None)


def show_code(code: str) -> None:
    """Never wrapped, so that it can be pasted."""
    for line in code.splitlines():
        print(printable(line))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first `text_columns` are text, and the last of those wraps. The others are figures."""
    from rich.table import Table
    from rich.text import Text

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

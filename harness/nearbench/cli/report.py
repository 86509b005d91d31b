from pathlib import Path
from typing import Annotated

import typer

from nearbench.cli.terminal import show_written


def report(
    folders: Annotated[list[Path], typer.Argument(help="Output folders of run, knn or tune.")],
    output: Annotated[Path | None, typer.Option(help="A .html or .md file.", show_default="report.html")] = None,
) -> None:
    """Rebuild or merge reports from stored results."""
    from nearbench.report.rebuild import write_report

    show_written([write_report(folders, output)])

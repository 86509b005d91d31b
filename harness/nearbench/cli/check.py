from typing import Annotated

import typer

from nearbench.cli import flags
from nearbench.cli.terminal import show


def check(
    index: Annotated[str, typer.Argument(help="A name, file.py:Class or package.module:Class.")],
    param: flags.Params = None,
) -> None:
    """Check that an adapter keeps each promise of the protocol; exit 1 if not."""
    from nearbench.running.checks import run_checks

    broken = 0
    for checked in run_checks(index, flags.params_from(param)):
        if checked.failure:
            show(f"FAIL {checked.promise}: {checked.failure}", bold=True)
            broken += 1
        else:
            show(f"ok   {checked.promise}")
    if broken:
        show(f"{index} breaks {broken} of its promises")
        raise typer.Exit(1)
    show(f"{index} keeps every promise")

"""The entry point, and the one place where an error becomes an exit code.

Each command imports what it needs when it runs, so that `--help` is quick.
"""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from nearbench import __version__
from nearbench.base.errors import Failure, InputError
from nearbench.base.secrets import hide_text
from nearbench.base.text import printable
from nearbench.cli import build, check, diff, knn, listing, report, run, truth, tune

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (run.run, report.report, diff.diff, knn.knn, tune.tune, build.build, truth.truth, check.check):
    app.command()(command)
app.command("list")(listing.list_everything)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nearbench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Which nearest-neighbour index should you use, and what will it cost in accuracy, time and memory?"""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a label that the terminal cannot show is no reason to fail
    atexit.register(gc.freeze)  # collecting the libraries' objects on the way out would take a fifth of a second
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="nearbench")
    except Exception as error:
        if os.environ.get("NEARBENCH_TRACEBACK"):
            raise
        print(printable(f"nearbench: {hide_text(_explained(error))}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _explained(error: Exception) -> str:
    if isinstance(error, InputError | Failure):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}; finished points are kept, and the same command does the rest"
    return (
        f"internal error: {type(error).__name__}: {error}. "
        "Please report it, with the traceback that NEARBENCH_TRACEBACK=1 shows."
    )

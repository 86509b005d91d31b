from pathlib import Path
from typing import Annotated

import typer

from nearbench.cli import flags
from nearbench.cli.terminal import show_written


def build(
    context: typer.Context,
    source: flags.Source,
    output: Annotated[Path, typer.Option(help="The folder to save the index in.")],
    index: flags.Indexes = None,
    param: flags.Params = None,
    label: flags.Label = None,
    columns: flags.Columns = None,
    metric: flags.Metric = None,
    scaling: flags.Scaling = None,
    threads: flags.Threads = None,
    bits: flags.Bits = None,
) -> None:
    """Build one index on every row, and save it for nearbench.load_index."""
    from nearbench.running.building import build_and_save

    build_and_save(source, output, flags.options_with_params(context))
    show_written([output])

from pathlib import Path
from typing import Annotated

import typer

from nearbench.cli import flags
from nearbench.cli.terminal import show_written


def truth(
    context: typer.Context,
    source: flags.Source,
    output: Annotated[Path, typer.Option(help="The .hdf5 file to write.")],
    queries: flags.Queries = None,
    label: flags.Label = None,
    columns: flags.Columns = None,
    metric: flags.Metric = None,
    scaling: flags.Scaling = None,
    k: flags.K = None,
    threads: flags.Threads = None,
    neighbors: flags.NeighborsFile = None,
    bits: flags.Bits = None,
    seed: flags.Seed = None,
) -> None:
    """Write the data and its 100 exact neighbours in the ann-benchmarks layout."""
    from nearbench.running.truth_file import write_truth_file

    write_truth_file(source, output, flags.options_from(context))
    show_written([output])

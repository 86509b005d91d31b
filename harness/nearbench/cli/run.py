from typing import Annotated

import typer

from nearbench.cli import flags
from nearbench.cli.terminal import show_written


def run(
    context: typer.Context,
    source: flags.Source,
    out: flags.Out = None,
    queries: flags.Queries = None,
    label: flags.Label = None,
    columns: flags.Columns = None,
    metric: flags.Metric = None,
    scaling: flags.Scaling = None,
    k: flags.K = None,
    threads: flags.Threads = None,
    index: flags.Indexes = None,
    param: flags.Params = None,
    where: flags.Where = None,
    keep: flags.Keep = None,
    relation: flags.Relation = None,
    updates: flags.Updates = None,
    clients: flags.Clients = None,
    p99: flags.P99 = None,
    attributes: flags.Attributes = None,
    query_attributes: flags.QueryAttributes = None,
    task: flags.TaskName = None,
    neighbors: flags.NeighborsFile = None,
    bits: flags.Bits = None,
    id: flags.Id = None,
    qrels: flags.Qrels = None,
    seed: flags.Seed = None,
    force: Annotated[bool, typer.Option("--force", help="Measure again what the output folder already holds.")] = False,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run the jobs on.")] = None,
) -> None:
    """Measure a matrix of indexes; write results.csv and report.html."""
    from nearbench.cli.summary import show_run
    from nearbench.report.run import Interrupted, run_experiment

    try:
        finished = run_experiment(source, out, flags.options_with_params(context), force, scheduler)
    except Interrupted as interrupted:
        show_run(interrupted.finished.scored)
        show_written(interrupted.finished.files)
        raise
    show_run(finished.scored)
    show_written(finished.files)
    statuses = {result.status for result in finished.scored.results}
    if statuses - {"unsupported"} != {"ok"}:
        raise typer.Exit(1)

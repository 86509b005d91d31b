from typing import Annotated

import typer

from nearbench.cli import flags
from nearbench.cli.terminal import show, show_code, show_written


def tune(
    context: typer.Context,
    source: flags.Source,
    recall: Annotated[float | None, typer.Option(help="The least recall.")] = None,
    accuracy: Annotated[float | None, typer.Option(help="The least accuracy.")] = None,
    ndcg: Annotated[float | None, typer.Option(help="The least share of exact search's nDCG, with --qrels.")] = None,
    max_memory: Annotated[str | None, typer.Option(help="The largest index, such as 2GB.")] = None,
    max_build: Annotated[str | None, typer.Option(help="The longest build, such as 30s.")] = None,
    objective: Annotated[str, typer.Option(help="throughput, latency or memory.")] = "throughput",
    budget: Annotated[str, typer.Option(help="How long to search.")] = "60s",
    out: flags.Out = None,
    queries: flags.Queries = None,
    label: flags.Label = None,
    columns: flags.Columns = None,
    metric: flags.Metric = None,
    scaling: flags.Scaling = None,
    k: flags.K = None,
    threads: flags.Threads = None,
    index: flags.Indexes = None,
    where: flags.Where = None,
    keep: flags.Keep = None,
    relation: flags.Relation = None,
    updates: flags.Updates = None,
    clients: flags.Clients = None,
    p99: flags.P99 = None,
    attributes: flags.Attributes = None,
    query_attributes: flags.QueryAttributes = None,
    bits: flags.Bits = None,
    id: flags.Id = None,
    qrels: flags.Qrels = None,
    seed: flags.Seed = None,
) -> None:
    """Find the best index within limits; write best.toml and report.html."""
    from nearbench.tuning.tune import run_tuner, tuning_goal

    limits = {"recall": recall, "accuracy": accuracy, "ndcg": ndcg, "max_memory": max_memory, "max_build": max_build}
    goal, options = tuning_goal(flags.options_from(context), objective, **limits)
    tuned = run_tuner(source, out, options, goal, budget)
    show(tuned.headline, bold=True)
    if tuned.runners_up:
        show()
        show("Runners-up:")
    for place, line in enumerate(tuned.runners_up, 2):
        show(f"{place}. {line}")
    if tuned.library_code:
        show()
        show("With the library alone:")
        show_code(tuned.library_code)
    if tuned.code:
        show()
        show_code(tuned.code)
    show_written(tuned.files)
    if tuned.index is None:
        raise typer.Exit(1)

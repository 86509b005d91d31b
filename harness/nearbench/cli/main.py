"""The command line: the only place that prints results and exits. Commands import what they need."""

import io
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nearbench import __version__
from nearbench.base.errors import Failure, InputError
from nearbench.base.progress import progress

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Source = Annotated[str, Argument(help="An experiment file, a dataset's name, or a data file or folder.")]
Out = Annotated[Path | None, Option(help="The output folder.", show_default="results/<name of SOURCE>")]
Queries = Annotated[str | None, Option(help="A file of queries.", show_default="a seeded sample, held out")]
Label = Annotated[str | None, Option(help="The label's column, or a .npy or IDX file of labels.")]
Columns = Annotated[str | None, Option(help="The columns that make the vectors, separated by commas.")]
Metric = Annotated[
    str | None, Option(help="euclidean, manhattan, chebyshev, cosine or inner_product. run and knn take a,b.")
]
Scaling = Annotated[str | None, Option(help="none, minmax or zscore. run and knn take a,b.")]
K = Annotated[str | None, Option("-k", help="Neighbours for each query. run and knn take 1,10.")]
Threads = Annotated[str | None, Option(help="Threads for each index.", show_default="every core")]
Seed = Annotated[int | None, Option(help="Decides the split and the sample of queries.", show_default="0")]
Task = Annotated[str | None, Option(help="classification or regression.", show_default="guessed from the label")]
Neighbors = Annotated[str | None, Option(help="A file of true neighbours to compare with ours.")]
Indexes = Annotated[list[str] | None, Option("--index", help="Only this index: a name or file.py:Class. Repeatable.")]
Params = Annotated[list[str] | None, Option("--param", help="A parameter of the index, as name=value. Repeatable.")]


def _value(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _options(**flags: Any) -> dict[str, Any]:
    """Flags as keys of an experiment file."""
    for name in ("columns", "metric", "scaling", "k", "threads", "weights"):
        if flags.get(name) is not None:
            items = [item.strip() for item in flags[name].split(",")]
            flags[name] = list(map(_value, items)) if name in ("k", "threads") else items
    return flags


def _params(pairs: list[str] | None) -> dict[str, Any]:
    if unpaired := [pair for pair in pairs or () if "=" not in pair]:
        raise InputError(f"--param takes name=value, not {unpaired[0]!r}")
    return {name: _value(value) for name, _, value in (pair.partition("=") for pair in pairs or ())}


def _wrote(files: list[Path]) -> None:

    progress.say(f"wrote {', '.join(map(str, files))}")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nearbench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Which nearest-neighbour index should you use, and what will it cost in accuracy, time and memory?"""


@app.command()
def run(
    source: Source, out: Out = None, queries: Queries = None, label: Label = None, columns: Columns = None,
    metric: Metric = None, scaling: Scaling = None, k: K = None, threads: Threads = None, index: Indexes = None,
    task: Task = None, neighbors: Neighbors = None, seed: Seed = None,
    force: Annotated[bool, Option("--force", help="Measure again what the output folder already holds.")] = False,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler to run the jobs on.")] = None,
) -> None:  # fmt: skip
    """Measure a matrix of indexes; write results.csv and report.html."""
    from nearbench.cli.summary import show_run
    from nearbench.running.runner import run_experiment

    options = _options(
        queries=queries, label=label, columns=columns, metric=metric, scaling=scaling, k=k, threads=threads,
        index=index or None, task=task, neighbors=neighbors, seed=seed,
    )  # fmt: skip
    finished = run_experiment(source, out, force, scheduler, **options)
    show_run(finished.scored)
    _wrote(finished.files)
    statuses = set(finished.scored.table["status"])
    raise typer.Exit(statuses - {"unsupported"} != {"ok"})


@app.command()
def report(
    folders: Annotated[list[Path], Argument(help="Output folders of run, knn or tune.")],
    output: Annotated[Path | None, Option(help="A .html or .md file.", show_default="report.html")] = None,
) -> None:
    """Rebuild or merge reports from stored results."""
    from nearbench.report.comparison import write_report

    _wrote([write_report(folders, output)])


@app.command()
def diff(
    old: Path, new: Path,
    floor: Annotated[str, Option(help="The least change in time or memory that counts, as 10% or 0.1.")] = "10%",
    recall_floor: Annotated[float, Option(help="The least change in recall that counts.")] = 0.005,
) -> None:  # fmt: skip
    """Compare two runs; exit 1 on a regression."""
    from nearbench.cli.listings import show_diff
    from nearbench.results import diff as regressions

    number = _value(floor.removesuffix("%"))
    if not isinstance(number, int | float) or (number > 1 and not floor.endswith("%")):
        raise InputError(f"--floor should be a share such as 10% or 0.1, not {floor!r}")
    changes = regressions.diff(old, new, number / (100 if floor.endswith("%") else 1), recall_floor)
    show_diff(changes)
    raise typer.Exit(bool((changes["verdict"] == "regression").any()))


@app.command()
def knn(
    source: Source, out: Out = None, queries: Queries = None, label: Label = None, columns: Columns = None,
    metric: Metric = None, scaling: Scaling = None, k: K = None, threads: Threads = None, task: Task = None,
    weights: Annotated[str | None, Option(help="uniform or distance.", show_default="both")] = None,
    folds: Annotated[int | None, Option(show_default="5")] = None,
    repeats: Annotated[int | None, Option(show_default="up to 10, on small data")] = None,
    index: Annotated[str | None, Option(help="The index to search with.", show_default="linear")] = None,
    param: Params = None,
    pca: Annotated[int | None, Option(help="Reduce to this many dimensions, inside each fold.")] = None,
    seed: Seed = None,
) -> None:  # fmt: skip
    """Choose k, metric, vote and scaling by cross-validation; write knn.csv and report.html."""
    from nearbench.cli.listings import show_study
    from nearbench.knn.study import run_study

    options = _options(
        queries=queries, label=label, columns=columns, metric=metric, scaling=scaling, k=k, threads=threads,
        task=task, weights=weights, folds=folds, repeats=repeats, index=index, seed=seed,
    )  # fmt: skip
    _, study, files = run_study(source, out, {"pca": pca} | _params(param), **options)
    show_study(study)
    _wrote(files)


@app.command()
def tune(
    source: Source,
    recall: Annotated[float | None, Option(help="The least recall.")] = None,
    accuracy: Annotated[float | None, Option(help="The least accuracy.")] = None,
    max_memory: Annotated[str | None, Option(help="The largest index, such as 2GB.")] = None,
    max_build: Annotated[str | None, Option(help="The longest build, such as 30s.")] = None,
    objective: Annotated[str, Option(help="throughput, latency or memory.")] = "throughput",
    budget: Annotated[str, Option(help="How long to search.")] = "60s",
    out: Out = None, queries: Queries = None, label: Label = None, columns: Columns = None, metric: Metric = None,
    scaling: Scaling = None, k: K = None, threads: Threads = None, index: Indexes = None, seed: Seed = None,
) -> None:  # fmt: skip
    """Find the best index within limits; write best.toml and report.html."""
    from nearbench.cli.listings import show_tuned
    from nearbench.tuning import tune as tuner

    options = _options(
        queries=queries, label=label, columns=columns, metric=metric, scaling=scaling, k=k, threads=threads,
        index=index or None, seed=seed,
    )  # fmt: skip
    tuned = tuner.tune(
        source, recall, accuracy=accuracy, max_memory=max_memory, max_build=max_build, objective=objective,
        budget=budget, out=out, **options,
    )  # fmt: skip
    show_tuned(tuned.headline, tuned.runners_up, tuned.code)
    _wrote(tuned.files)
    raise typer.Exit(tuned.index is None)


@app.command()
def truth(
    source: Source, output: Annotated[Path, Option(help="The .hdf5 file to write.")], queries: Queries = None,
    label: Label = None, columns: Columns = None, metric: Metric = None, scaling: Scaling = None, k: K = None,
    threads: Threads = None, neighbors: Neighbors = None, seed: Seed = None,
) -> None:  # fmt: skip
    """Write the data and its 100 exact neighbours in the ann-benchmarks layout."""
    from nearbench.workloads.truth import write_truth

    options = _options(
        queries=queries, label=label, columns=columns, metric=metric, scaling=scaling, k=k, threads=threads,
        neighbors=neighbors, seed=seed,
    )  # fmt: skip
    write_truth(source, output, **options)
    _wrote([output])


@app.command()
def check(
    index: Annotated[str, Argument(help="A name, file.py:Class or package.module:Class.")], param: Params = None
) -> None:
    """Check that an adapter keeps each promise of the protocol; exit 1 if not."""
    from nearbench.cli.terminal import show
    from nearbench.running.catalog import run_checks

    broken = 0
    for promise, failure in run_checks(index, _params(param)):
        show(f"FAIL {promise}: {failure}" if failure else f"ok   {promise}", bold=bool(failure))
        broken += bool(failure)
    show(f"{index} breaks {broken} of its promises" if broken else f"{index} keeps every promise")
    raise typer.Exit(broken > 0)


@app.command("list")
def list_everything() -> None:
    """Show the datasets, and the indexes with their parameters and metrics."""
    from nearbench.cli.listings import show_catalog

    show_catalog()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a label that the terminal cannot show is no reason to fail
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="nearbench")
    except Exception as error:
        if os.environ.get("NEARBENCH_TRACEBACK"):
            raise
        progress.say(f"nearbench: {_explained(error)}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def _explained(error: Exception) -> str:
    if isinstance(error, InputError | Failure):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}; finished points are kept, and the same command does the rest"
    return (
        f"internal error, not a fault of your input: {type(error).__name__}: {error}. "
        "Please report it, with the traceback that NEARBENCH_TRACEBACK=1 shows."
    )

"""The flags that several commands share, and their values as the library takes them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from nearbench.base.errors import InputError
from nearbench.running.options import Options

Source = Annotated[str, Argument(help="An experiment file, a dataset's name, or a data file or folder.")]
Out = Annotated[Path | None, Option(help="The output folder.", show_default="results/<name of SOURCE>")]
Queries = Annotated[str | None, Option(help="A file of queries.", show_default="a seeded sample, held out")]
Label = Annotated[str | None, Option(help="The label's column, or a file of labels: text, .npy or IDX.")]
Columns = Annotated[str | None, Option(help="The columns that make the vectors, separated by commas.")]
Metric = Annotated[
    str | None,
    Option(help="euclidean, manhattan, chebyshev, cosine, inner_product, hamming or jaccard. run and knn take a,b."),
]
Scaling = Annotated[str | None, Option(help="none, minmax or zscore. run and knn take a,b.")]
K = Annotated[str | None, Option("-k", help="Neighbours for each query. run and knn take 1,10.")]
Threads = Annotated[str | None, Option(help="Threads for each index.", show_default="every core")]
Seed = Annotated[int | None, Option(help="Decides the split and the sample of queries.", show_default="0")]
TaskName = Annotated[str | None, Option(help="classification or regression.", show_default="guessed from the label")]
NeighborsFile = Annotated[str | None, Option(help="A file of true neighbours to compare with ours.")]
Bits = Annotated[bool | None, Option("--bits", help="The values are bytes of packed bits, to be searched by hamming.")]
Id = Annotated[
    str | None, Option(help="The column of ids that --qrels goes by.", show_default="_id, id or row numbers")
]
Qrels = Annotated[str | None, Option(help="A BEIR or TREC file of relevance judgements. It adds nDCG.")]
Where = Annotated[
    list[str] | None, Option(help='A filter, such as "size < 100 and kind == query.kind". run takes several.')
]
Keep = Annotated[str | None, Option(help="A made-up filter that keeps this share of the rows. run takes 0.01,0.1.")]
Relation = Annotated[
    str | None, Option(help="Of the kept rows to the query: random, near or far. run takes a,b.", show_default="random")
]
Updates = Annotated[
    str | None,
    Option(help="A runbook: growing, sliding_window, clustered, replace, or a big-ann YAML file. run takes a,b."),
]
Clients = Annotated[str | None, Option(help="Concurrent clients, for a load test with --p99. run takes 1,8.")]
P99 = Annotated[
    str | None, Option("--p99", help="The limit on p99 latency, such as 5ms. In tune, alone, it is for single queries.")
]
Attributes = Annotated[str | None, Option(help="A table of columns for filters, with a row for each row of SOURCE.")]
QueryAttributes = Annotated[str | None, Option(help="The same for the queries, where they have a file of their own.")]
Indexes = Annotated[list[str] | None, Option("--index", help="Only this index: a name or file.py:Class. Repeatable.")]
Params = Annotated[
    list[str] | None,
    Option("--param", help="A parameter of the index, as name=value. run takes name=[1,2]. Repeatable."),
]

_LISTS_OF_TEXT = ("columns", "metric", "scaling", "weights", "relation", "updates", "p99")
_LISTS_OF_NUMBERS = ("k", "threads", "keep", "clients")


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def options_from(context: Context) -> Options:
    """Those of the command's flags that are keys of an experiment file."""
    flags = dict(context.params)
    for name in (*_LISTS_OF_TEXT, *_LISTS_OF_NUMBERS):
        if flags.get(name) is not None:
            items = [item.strip() for item in flags[name].split(",")]
            flags[name] = [json_or_text(item) for item in items] if name in _LISTS_OF_NUMBERS else items
    for name in ("index", "where"):
        flags[name] = flags.get(name) or None
    return Options.among(flags)


def options_with_params(context: Context) -> Options:
    """`--param` makes a table of the one `--index`."""
    options = options_from(context)
    params = params_from(context.params["param"])
    if not params:
        return options
    if len(options.index or ()) != 1 or "name" in params:
        raise InputError("--param gives the parameters of one --index; for several, write an experiment file")
    return replace(options, index=[{"name": options.index[0]} | params])


def params_from(pairs: list[str] | None) -> dict[str, Any]:
    params = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--param takes name=value, not {pair!r}")
        params[name] = json_or_text(value)
    return params

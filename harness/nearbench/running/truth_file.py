"""`nearbench truth`: a dataset and its exact neighbours, as a file for other benchmarks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import check_k
from nearbench.base.atomic import replacing
from nearbench.base.errors import InputError
from nearbench.base.limits import available_cores
from nearbench.base.progress import progress
from nearbench.base.seal import check_replaceable, seal_file
from nearbench.running.loading import load_experiment
from nearbench.running.options import OneOrMany, Options
from nearbench.running.plan import single_problem
from nearbench.workloads.truth import checked_neighbors, disagreement

_DEFAULT_K = 100


def write_truth_file(source: Any, output: Path, options: Options) -> None:
    from nearbench.data.readers.hdf5 import write_hdf5

    experiment = load_experiment(source, options)
    check_replaceable(output)
    problem = single_problem(experiment, "truth")
    if problem.kind == "sparse" and problem.metric != "jaccard":
        raise InputError(
            f"ann-benchmarks' files hold sparse rows only as sets, for jaccard, and not for {problem.metric}"
        )
    k = check_k(max(experiment.k or [min(_DEFAULT_K, problem.rows)]), problem.rows)
    ids, distances = checked_neighbors(problem, k, max(experiment.threads or [available_cores()]))
    if remark := disagreement(problem, distances):
        progress.say(remark)
    as_given = np.argsort(problem.source.order)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as temporary:
        rows = problem.vectors, problem.queries[as_given]
        write_hdf5(temporary, rows, problem.columns, problem.metric, ids[as_given], distances[as_given])
        seal_file(temporary)


def write_truth(
    source: Any,
    output: str | os.PathLike[str],
    *,
    queries: Any = None,
    label: Any = None,
    columns: Sequence[str] | None = None,
    neighbors: str | os.PathLike[str] | None = None,
    bits: bool | None = None,
    holdout: int | None = None,
    task: str | None = None,
    name: str | None = None,
    metric: str | None = None,
    scaling: str | None = None,
    k: OneOrMany[int] | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> None:
    """Write the data and its exact neighbours (100, unless `k` says otherwise) as ann-benchmarks' HDF5."""
    write_truth_file(source, Path(output), Options.among(locals()))

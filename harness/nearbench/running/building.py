"""`nearbench build`: one index on every row of a source, saved."""

from itertools import islice
from pathlib import Path
from typing import Any

from nearbench.base.errors import InputError
from nearbench.base.limits import available_cores
from nearbench.base.progress import progress
from nearbench.data.problem import rows_for
from nearbench.index.folder import check_replaceable
from nearbench.index.protocol import Settings
from nearbench.running.experiment import Experiment
from nearbench.running.loading import load_experiment
from nearbench.running.options import Options
from nearbench.running.placing import create
from nearbench.running.plan import tested_columns


def _only_index(experiment: Experiment) -> tuple[str, Settings]:
    choices = [(table.name, params) for table in experiment.chosen_tables for params in islice(table.combinations(), 2)]
    choices = choices or [(name, {}) for name in experiment.only]
    if len(choices) != 1:
        raise InputError(
            f"{experiment.where}build takes one index with one value for each parameter; "
            "give the best.toml that tune wrote, or --index and --param"
        )
    return choices[0]


def build_and_save(source: Any, output: Path, options: Options) -> None:
    experiment = load_experiment(source, options)
    spec = experiment.only_dataset("build")
    name, params = _only_index(experiment)
    check_replaceable(output)
    with create(experiment.locate(name), **params) as index:
        index.check_can_save()
        data = spec.load(experiment.seed, tested=tested_columns(experiment), keeps_every_row=True)
        metrics = experiment.metrics_of(spec, [data.usual_metric])
        scalings = experiment.scalings_of(spec, ["none"])
        if len(metrics) > 1 or len(scalings) > 1:
            raise InputError(f"{experiment.where}build takes one metric and one scaling")
        progress.say(f"{data.name}: building {name} on all {data.vectors.shape[0]:,} rows")
        threads = max(experiment.threads or [available_cores()])
        index.build(rows_for(data, data.vectors, metrics[0]), metrics[0], threads, scaling=scalings[0])
        index.save(output)

"""`nearbench knn`: choose k, metric, vote and scaling by cross-validation on the base rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearbench.base.arrays import Array
from nearbench.base.hashing import digest
from nearbench.base.progress import progress
from nearbench.base.record import encode
from nearbench.base.secrets import hide_params
from nearbench.data.dataset import Dataset
from nearbench.data.labelled import labelled_rows
from nearbench.data.naming import SourceIds
from nearbench.index.protocol import Settings
from nearbench.index.settings import Wrappers
from nearbench.knn.code import pipeline_code
from nearbench.knn.design import Design, make_design
from nearbench.knn.validation import cross_validate
from nearbench.report.document import to_html
from nearbench.report.publish import REPORT, Publisher
from nearbench.report.study import study_blocks
from nearbench.results.outputs import Outputs
from nearbench.results.store import Store
from nearbench.results.study import HeldOut, Mistakes, Study
from nearbench.results.table import safe_csv, to_csv
from nearbench.running.experiment import Experiment
from nearbench.running.journal import new_manifest
from nearbench.running.loading import load_experiment
from nearbench.running.options import OneOrMany, Options
from nearbench.workloads.voting import NO_VOTE, neighbor_weights, predict, regression_errors

_TABLE = "knn.csv"
_PREDICTIONS = "predictions.csv"
_PREDICTION = "prediction"
_MISTAKES_SHOWN = 12
_NEIGHBORS_SHOWN = 7


@dataclass
class FinishedStudy:
    study: Study
    files: list[Path]


@dataclass(frozen=True)
class _Ballots:
    ids: Array
    distances: Array
    weights: Array
    predicted: Array


def _vote(design: Design, chosen: pd.Series, rows: Array, targets: Array, queries: Array) -> _Ballots:
    k = int(chosen["k"])
    prepared = design.preparation.as_printed(rows, queries, chosen["scaling"])
    ids, distances = design.neighbors(*prepared, chosen["metric"], k)
    weights = neighbor_weights(ids, distances if chosen["weights"] == "distance" else None)
    return _Ballots(ids, distances, weights, predict(ids, weights, targets, [k])[0])


def _predictions(design: Design, chosen: pd.Series, new: Dataset) -> pd.DataFrame:
    """From all the labelled rows. The columns that were left out, such as an identifier, go along."""
    labels = design.labels
    rows = labelled_rows(design.data, design.data.vectors, design.data.queries)
    targets = labelled_rows(design.data, labels.targets, labels.query_targets)
    predicted = _vote(design, chosen, rows, targets, new.vectors).predicted
    if labels.classes is not None:
        predicted = labels.classes[np.where(predicted == NO_VOTE, np.bincount(targets).argmax(), predicted)]
    table = pd.DataFrame(index=range(len(predicted))) if new.attributes is None else new.attributes.astype("str")
    table = table.loc[:, ~table.columns.duplicated()].rename(columns={_PREDICTION: f"earlier_{_PREDICTION}"})
    return table.assign(**{_PREDICTION: predicted})


def _test(design: Design, chosen: pd.Series) -> HeldOut | None:
    """The chosen setting, once, on the held-out queries."""
    data = design.data
    targets = design.labels.targets
    actual = design.labels.query_targets
    if actual is None:
        return None
    ballots = _vote(design, chosen, data.vectors, targets, data.queries)
    ids = ballots.ids
    predicted = ballots.predicted
    wrong = np.flatnonzero((predicted != actual) & (ids[:, 0] >= 0))
    if design.labels.classes is None:
        return HeldOut(predicted, actual, ids=SourceIds.of(data.query_attributes, data.query_row_ids, data.id_column))
    if not data.image_shape or not len(wrong):
        return HeldOut(predicted, actual)
    # The worst: the least support for the right class, then the closest to its wrong neighbours.
    weights = ballots.weights[wrong]
    support = (weights * (targets[ids[wrong]] == actual[wrong, None])).sum(axis=1) / weights.sum(axis=1)
    worst = wrong[np.lexsort((ballots.distances[wrong, 0], support))[:_MISTAKES_SHOWN]]
    return HeldOut(predicted, actual, _mistakes(design, worst, ids[worst], data.image_shape))


def _mistakes(design: Design, queries: Array, ids: Array, image_shape: tuple[int, int]) -> Mistakes:
    shown = np.where(ids >= 0, ids, ids[:, :1])[:, :_NEIGHBORS_SHOWN]
    rows = np.concatenate([design.data.queries[queries][:, None], design.data.vectors[shown]], axis=1)
    return Mistakes(queries, np.nan_to_num(rows).reshape(*rows.shape[:2], *image_shape), design.labels.targets[shown])


def _add_test_scores(table: pd.DataFrame, held_out: HeldOut, is_classifying: bool) -> None:
    chosen = table["chosen"]
    if is_classifying:
        table.loc[chosen, "test_score"] = (held_out.predicted == held_out.actual).mean()
        return
    errors = regression_errors(held_out.predicted, held_out.actual)
    table.loc[chosen, "test_score"] = errors.r2
    table.loc[chosen, "test_rmse"] = errors.rmse
    table.loc[chosen, "test_mae"] = errors.mae


def _carry_out(design: Design, experiment: Experiment, new: Any) -> Study:
    classes = design.labels.classes
    targets = design.labels.targets
    table = cross_validate(design)
    chosen = table[table["chosen"]].iloc[0]
    held_out = _test(design, chosen)
    if held_out:
        _add_test_scores(table, held_out, classes is not None)
    return Study(
        title=experiment.title,
        summary=design.data.summary(),
        notes=design.notes,
        folds=design.folds,
        repeats=design.repeats,
        index=str(design.searching.index).rpartition("/")[2],
        params=hide_params(design.searching.params),
        classes=None if classes is None else [str(name) for name in classes],
        columns={str(name): column.tolist() for name, column in table.items()},
        held_out=held_out,
        class_sizes=None if classes is None else np.bincount(targets, minlength=len(classes)).tolist(),
        label_std=float(targets.std()) if classes is None else None,
        code=pipeline_code(design, chosen, experiment, new),
    )


def run_study(
    source: Any, out: str | os.PathLike[str] | None, options: Options, index_params: Settings, new: Any = None
) -> FinishedStudy:
    experiment = load_experiment(source, options)
    store = Store(experiment.out_folder(out))
    Outputs(store).check_writable(_TABLE, REPORT)
    if new is not None:
        Outputs(store).check_writable(_PREDICTIONS)
    design = make_design(experiment, {name: value for name, value in index_params.items() if value is not None}, new)
    for note in design.notes:
        progress.say(note)
    study = _carry_out(design, experiment, new)
    predictions = None if design.new is None else _predictions(design, study.chosen, design.new)
    with store.writing():
        manifest = new_manifest(store, "knn", experiment)
        manifest.study = digest(encode(study))
        manifest.finished = True
        store.save(manifest.study, study)
        store.save_manifest(manifest)
        publisher = Publisher(store, manifest)
        page = to_html(f"nearbench: {study.title}", study_blocks(study))
        files = [publisher.publish(_TABLE, to_csv(study.table)), publisher.publish(REPORT, page)]
        if predictions is None:
            publisher.withdraw(_PREDICTIONS)
        else:
            files.append(publisher.publish(_PREDICTIONS, safe_csv(predictions)))
    return FinishedStudy(study, files)


def knn_study(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    label: Any = None,
    queries: Any = None,
    predict: Any = None,
    columns: Sequence[str] | None = None,
    bits: bool | None = None,
    holdout: int | None = None,
    task: str | None = None,
    name: str | None = None,
    k: OneOrMany[int] | None = None,
    metric: OneOrMany[str] | None = None,
    scaling: OneOrMany[str] | None = None,
    weights: OneOrMany[str] | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    index: str | None = None,
    index_params: Settings | None = None,
    pca: int | None = None,
    rerank: int | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Cross-validate kNN, write `knn.csv` and `report.html` in `out`, and return a row for each setting.

    `k`, `metric`, `scaling` and `weights` take the lists to choose from. `index`, `index_params`, `pca` and
    `rerank` are as for `create`. `predict` is a source of new rows, whose labels go to `predictions.csv`.
    The other keywords are keys of an experiment file.
    """
    options = Options.among(locals())
    params = Wrappers(pca or 0, rerank or 0).as_params() | (index_params or {})
    return run_study(source, out, options, params, predict).study.table

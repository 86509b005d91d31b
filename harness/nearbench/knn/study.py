"""`nearbench knn`: choose k, metric, vote and scaling by cross-validation on the base rows."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearbench.base.arrays import Array
from nearbench.base.errors import Failure, InputError
from nearbench.base.intervals import student_t
from nearbench.base.progress import progress
from nearbench.base.record import Record
from nearbench.base.threads import available_cores
from nearbench.data.dataset import Dataset, encode_labels, listed
from nearbench.data.scaling import SCALINGS, scaled
from nearbench.data.split import stratified_order
from nearbench.index.facade import CheckedIndex, searched_metric
from nearbench.index.pca import check_components
from nearbench.index.protocol import Settings
from nearbench.knn.neighbors import Neighbors
from nearbench.report.document import to_html
from nearbench.report.study import study_blocks
from nearbench.results.scores import to_csv
from nearbench.results.store import Store
from nearbench.running.experiment import Experiment, StudySpec, load_experiment
from nearbench.workloads.voting import check_weights, neighbor_weights, predict, regression_errors

DEFAULT_KS = (1, 2, 3, 4, 5, 6, 7, 9, 11, 15, 21, 31, 45)
_DEFAULT_METRICS = ("euclidean", "manhattan", "chebyshev")
_TRAINING_SAMPLE = 200
_MISTAKES_SHOWN, _NEIGHBORS_SHOWN = 12, 7


@contextmanager
def blaming(index: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise
    except Exception as error:
        raise Failure(f"{index} failed: {type(error).__name__}: {error}") from error


@dataclass
class Study:
    data: Dataset
    classes: Array | None
    targets: Array
    query_targets: Array | None
    scalings: list[str]
    metrics: list[str]
    weights: list[str]
    ks: list[int]
    folds: int
    repeats: int
    seed: int
    threads: int
    index: str
    params: Settings
    notes: list[str]

    def splits(self) -> Iterator[tuple[Array, Array]]:
        """(training rows, validation rows) of each fold of each repeat."""
        rows = len(self.targets)
        for repeat in range(self.repeats):
            fold_of = np.empty(rows, np.int64)
            fold_of[stratified_order(rows, self.targets, self.seed + 1 + repeat)] = np.arange(rows) % self.folds
            yield from ((np.flatnonzero(fold_of != n), np.flatnonzero(fold_of == n)) for n in range(self.folds))

    def neighbors(self, vectors: Array, queries: Array, metric: str, k: int) -> tuple[Array, Array]:
        with blaming(self.index), closing(Neighbors(vectors, metric, self.threads, self.index, self.params)) as found:
            return found.of(queries, k)

    def scores(self, predicted: Array, actual: Array) -> dict[str, Array]:
        """`score` is accuracy, or R² against the variance of all base rows: one fold's own can be zero."""
        if self.classes is not None:
            return {"score": (predicted == actual).mean(axis=-1)}
        errors = regression_errors(predicted, actual)
        return {
            "score": 1 - errors["rmse"] ** 2 / self.targets.var(),
            "rmse": errors["rmse"],
            "mae": errors["mae"],
        }


def _index_of(experiment: Experiment, given: Settings) -> tuple[str, Settings]:
    tables = experiment.chosen_tables
    if len(experiment.only) > 1 or len(tables) > 1 or any(len(axis) != 1 for t in tables for axis in t.axes.values()):
        raise InputError(
            f"{experiment.where}a study runs on one index with one value for each parameter; choose it with --index"
        )
    name = (experiment.only or [table.name for table in tables] or ["linear"])[0]
    return experiment.locate(name), {key: axis[0] for table in tables for key, axis in table.axes.items()} | given


def _prepare(experiment: Experiment, index_params: Settings) -> Study:
    spec, settings = experiment.only_dataset("knn"), experiment.knn or StudySpec()
    index, params = _index_of(experiment, index_params)
    with blaming(index):
        offered = CheckedIndex(index, params).signature.metrics
    data, notes = spec.load(experiment.seed), []
    progress.say(data.summary())
    if data.labels is None:
        hint = f"; the columns left out are {listed(data.left_out)}" if data.columns and data.left_out else ""
        raise InputError(f"{data.name} has no label to predict; name its column or .npy file with --label{hint}")
    _, classes, targets, query_targets = encode_labels(data, spec.task)
    values, counts = np.unique(targets, return_counts=True)
    if len(values) < 2:
        raise InputError(f'{data.name}: one class only, "{data.labels[0]}", so there is nothing to predict')
    rows, folds = len(targets), settings.folds
    if folds > rows:
        raise InputError(f"{data.name} has {rows} base rows, too few for {folds} folds")
    if classes is not None and (counts < folds).any():
        small = listed([str(name) for name in classes[values[counts < folds]]])
        notes.append(
            f"Classes with fewer rows than the {folds} folds are kept, and validated in only some folds: {small}."
        )
    if query_targets is None:
        notes.append("The queries have no labels, so there is no test score.")
    smallest = rows - -(-rows // folds)
    ks = sorted(set(experiment.k or [k for k in DEFAULT_KS if k <= smallest]))
    if ks[-1] > smallest:
        raise InputError(f"k = {ks[-1]} is more than the {smallest} rows that a training fold holds")
    check_components(params.get("pca") or 0, smallest, data.vectors.shape[1])
    takes = [metric for metric in _DEFAULT_METRICS if searched_metric(metric, params.get("pca")) in offered]
    metrics: list[Any] = list(dict.fromkeys(spec.metric or experiment.metric or takes or offered[:1]))
    for weights, metric in product(settings.weights, metrics):
        check_weights(weights, metric)
    return Study(
        data,
        classes,
        targets,
        query_targets,
        list(dict.fromkeys(spec.scaling or experiment.scaling or SCALINGS)),
        metrics,
        list(dict.fromkeys(settings.weights)),
        ks,
        folds,
        settings.repeats or max(1, min(10, 2000 // rows)),
        experiment.seed,
        max(experiment.threads or [available_cores()]),
        index,
        params,
        notes,
    )


def _cross_validate(study: Study) -> dict[str, Array]:
    """Each figure as (settings, folds), with settings in the order of scaling, metric, vote, k."""
    figures: dict[str, list[Array]] = {}
    count, random = study.folds * study.repeats, np.random.default_rng(study.seed)
    with progress.task(count * len(study.scalings) * len(study.metrics)) as task:
        for number, (train, held) in enumerate(study.splits()):
            if number % study.repeats == 0:
                task.begin(f"fold {number + 1} of {count}")
            # Training error needs only a sample, and it rides in the same search.
            asked = np.concatenate([held, random.choice(train, min(len(train), _TRAINING_SAMPLE), replace=False)])
            actual, parts = study.targets[asked], {"cv": slice(len(held)), "train": slice(len(held), None)}
            for scaling in study.scalings:
                vectors, queries = scaled(study.data.vectors[train], study.data.vectors[asked], scaling)
                for metric in study.metrics:
                    ids, distances = study.neighbors(vectors, queries, metric, study.ks[-1])
                    for vote in study.weights:
                        weights = neighbor_weights(ids, distances if vote == "distance" else None)
                        predicted = predict(ids, weights, study.targets[train], study.ks)
                        for prefix, part in parts.items():
                            for name, values in study.scores(predicted[:, part], actual[part]).items():
                                figures.setdefault(f"{prefix}_{name}", []).append(values)
                    task.advance()
    return {name: np.concatenate(values).reshape(count, -1).T for name, values in figures.items()}


def _tabulate(study: Study, figures: dict[str, Array]) -> pd.DataFrame:
    settings = product(study.scalings, study.metrics, study.weights, study.ks)
    table, scores = pd.DataFrame(settings, columns=["scaling", "metric", "weights", "k"]), figures["cv_score"]
    table["cv_score"], table["cv_std"], table["test_score"] = (
        scores.mean(axis=1),
        scores.std(axis=1, ddof=1),
        np.nan,
    )
    best = int(table["cv_score"].round(12).to_numpy().argmax())
    # Folds share training rows, so Nadeau and Bengio's correction widens the plain t interval.
    count, shortfalls = scores.shape[1], scores[best] - scores
    noise = student_t(count - 1) * shortfalls.std(axis=1, ddof=1) * np.sqrt(1 / count + 1 / (study.folds - 1))
    table["chosen"], table["tied_with_best"] = table.index == best, shortfalls.mean(axis=1) <= noise + 1e-12
    for name, values in figures.items():
        if name != "cv_score":
            table[name], table[f"{name}_std"] = values.mean(axis=1), values.std(axis=1, ddof=1)
    return table


def _test(study: Study, table: pd.DataFrame) -> Record:
    """Score the chosen setting, once, on the held-out queries."""
    data, actual, chosen = study.data, study.query_targets, table[table["chosen"]].iloc[0]
    if actual is None:
        return Record({})
    k = int(chosen["k"])
    ids, distances = study.neighbors(*scaled(data.vectors, data.queries, chosen["scaling"]), chosen["metric"], k)
    weights = neighbor_weights(ids, distances if chosen["weights"] == "distance" else None)
    predicted = predict(ids, weights, study.targets, [k])[0]
    arrays = {"predicted": predicted, "actual": actual}
    if study.classes is None:
        errors = regression_errors(predicted, actual)
        for column, name in (("test_score", "r2"), ("test_rmse", "rmse"), ("test_mae", "mae")):
            table.loc[table["chosen"], column] = errors[name]
        return Record({}, arrays)
    table.loc[table["chosen"], "test_score"] = (predicted == actual).mean()
    wrong = np.flatnonzero((predicted != actual) & (ids[:, 0] >= 0))
    if data.image_shape and len(wrong):
        # The worst: the least support for the right class, then the closest to its wrong neighbours.
        support = (weights * (study.targets[ids] == actual[:, None]))[wrong].sum(axis=1) / weights[wrong].sum(axis=1)
        worst = wrong[np.lexsort((distances[wrong, 0], support))[:_MISTAKES_SHOWN]]
        shown = np.where(ids[worst] >= 0, ids[worst], ids[worst, :1])[:, :_NEIGHBORS_SHOWN]
        images = np.concatenate([data.queries[worst][:, None], data.vectors[shown]], axis=1)
        arrays |= {
            "mistakes": worst,
            "images": images.reshape(*images.shape[:2], *data.image_shape),
            "image_classes": study.targets[shown],
        }
    return Record({}, arrays)


def run_study(
    source: Any, out: str | os.PathLike[str] | None, index_params: Settings, **options: Any
) -> tuple[pd.DataFrame, Record, list[Path]]:
    own = {key: value for key in StudySpec.model_fields if (value := options.pop(key, None)) is not None}
    experiment = load_experiment(source, options | {"knn": own or None})
    store = Store(experiment.out_folder(out))
    store.check_writable("knn.csv", "report.html")
    study = _prepare(experiment, {name: value for name, value in index_params.items() if value is not None})
    for note in study.notes:
        progress.say(note)
    table = _tabulate(study, _cross_validate(study))
    record = _test(study, table)
    record.facts = {
        "title": experiment.title,
        "summary": study.data.summary(),
        "notes": study.notes,
        "folds": study.folds,
        "repeats": study.repeats,
        "index": study.index.rpartition("/")[2],
        "params": study.params,
        "classes": None if study.classes is None else [str(name) for name in study.classes],
        "table": table.to_dict("list"),
    }
    with store.writing():
        store.save("study", "latest", record)
        page = to_html(f"nearbench: {experiment.title}", study_blocks(record))
        return table, record, [store.publish("knn.csv", to_csv(table)), store.publish("report.html", page)]


def knn_study(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    index_params: Settings | None = None,
    pca: int | None = None,
    rerank: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Cross-validate kNN, write `knn.csv` and `report.html` in `out`, and return a row for each setting.

    `options` are those of `run`, and `weights`, `folds` and `repeats`. `k`, `metric`, `scaling` and
    `weights` take the lists to choose from.
    """
    return run_study(source, out, {"pca": pca, "rerank": rerank} | (index_params or {}), **options)[0]

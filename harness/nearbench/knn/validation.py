"""Cross-validating every setting of a study. One search serves every k and vote."""

from itertools import product

import numpy as np
import pandas as pd

from nearbench.base.arrays import Array
from nearbench.base.intervals import student_t
from nearbench.base.metrics import METRICS
from nearbench.base.progress import Task, progress
from nearbench.data.scaling import SCALINGS
from nearbench.knn.design import Design, Fold
from nearbench.workloads.voting import neighbor_weights, predict, regression_errors

_TRAINING_SAMPLE = 200


def cross_validate(design: Design) -> pd.DataFrame:
    """The table of knn.csv, with a row for each setting and no test scores yet."""
    count = design.folds * design.repeats
    random = np.random.default_rng(design.seed)
    by_fold = []
    with progress.task(count * len(design.scalings) * len(design.metrics)) as task:
        for number, fold in enumerate(design.every_fold()):
            if number % design.repeats == 0:
                task.begin(f"fold {number + 1} of {count}")
            by_fold.append(_score_fold(design, fold, random, task))
    return _tabulate(design, {name: np.column_stack([scores[name] for scores in by_fold]) for name in by_fold[0]})


def _score_fold(design: Design, fold: Fold, random: np.random.Generator, task: Task) -> dict[str, Array]:
    """For each column of scores, a value for each setting, in the order of scaling, metric, vote and k."""
    # Training error needs only a sample, and it rides in the same search.
    sample = random.choice(fold.training, min(len(fold.training), _TRAINING_SAMPLE), replace=False)
    asked = np.concatenate([fold.validation, sample])
    targets = design.labels.targets
    predictions = []
    for scaling in design.scalings:
        rows = design.data.vectors
        vectors, queries = design.preparation.for_fold(rows[fold.training], rows[asked], scaling)
        for metric in design.metrics:
            ids, distances = design.neighbors(vectors, queries, metric, design.ks[-1])
            for vote in design.weights:
                weights = neighbor_weights(ids, distances if vote == "distance" else None)
                predictions.append(predict(ids, weights, targets[fold.training], design.ks))
            task.advance()
    on_validation, on_sample = np.hsplit(np.concatenate(predictions), [len(fold.validation)])
    validation_scores = _scores(design, "cv", on_validation, targets[fold.validation])
    return validation_scores | _scores(design, "train", on_sample, targets[sample])


def _scores(design: Design, prefix: str, predicted: Array, actual: Array) -> dict[str, Array]:
    """`score` is accuracy, or R² against the variance of all base rows: one fold's own can be zero."""
    if design.labels.classes is not None:
        return {f"{prefix}_score": (predicted == actual).mean(axis=-1)}
    errors = regression_errors(predicted, actual)
    explained = 1 - errors.rmse**2 / design.labels.targets.var()
    return {f"{prefix}_score": explained, f"{prefix}_rmse": errors.rmse, f"{prefix}_mae": errors.mae}


def _tabulate(design: Design, figures: dict[str, Array]) -> pd.DataFrame:
    """Each of the `figures` has a row for each setting and a column for each fold."""
    settings = product(design.scalings, design.metrics, design.weights, design.ks)
    table = pd.DataFrame(settings, columns=["scaling", "metric", "weights", "k"])
    scores = figures["cv_score"]
    table["cv_score"] = scores.mean(axis=1)
    table["cv_std"] = scores.std(axis=1, ddof=1)
    table["test_score"] = np.nan
    best = int(table["cv_score"].round(12).to_numpy().argmax())
    table["chosen"] = False
    table["tied_with_best"] = _tied(scores[best] - scores, design.folds)
    standard_error = scores[best].std(ddof=1) / np.sqrt(design.folds)
    is_close = table["cv_score"] >= scores[best].mean() - standard_error - 1e-12
    table.loc[_simplest(table[table["tied_with_best"] & is_close]), "chosen"] = True
    for name, values in figures.items():
        if name != "cv_score":
            table[name] = values.mean(axis=1)
            table[f"{name}_std"] = values.std(axis=1, ddof=1)
    return table


def _simplest(tied: pd.DataFrame) -> int:
    """A plain vote, then the most usual metric, then the least scaling. Of those, the best k, or the smoother."""
    ranks = pd.DataFrame(
        {
            "weights": tied["weights"] != "uniform",
            "metric": tied["metric"].map(list(METRICS).index),
            "scaling": tied["scaling"].map(SCALINGS.index),
            "score": -tied["cv_score"].round(12),
            "k": -tied["k"],
        }
    )
    return int(ranks.sort_values(list(ranks.columns)).index[0])


def _tied(shortfalls: Array, folds: int) -> Array:
    """A paired t-test. Folds share training rows, so Nadeau and Bengio's correction widens it."""
    count = shortfalls.shape[1]
    noise = student_t(count - 1) * shortfalls.std(axis=1, ddof=1) * np.sqrt(1 / count + 1 / (folds - 1))
    return shortfalls.mean(axis=1) <= noise + 1e-12

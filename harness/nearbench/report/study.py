"""The report of a kNN study."""

import math
from typing import Any

import numpy as np
import pandas as pd

from nearbench.base.intervals import share_interval
from nearbench.base.text import figure, share
from nearbench.index.settings import point_name
from nearbench.report.blocks import Block, Cell, Charts, Code, Download, Heading, Number, Table, Text
from nearbench.report.mistakes import MOST_CLASSES, mistake_blocks
from nearbench.report.vega import PALETTE, Spec, chart, number_axis
from nearbench.results.study import Study
from nearbench.results.table import to_csv

# With one class this many times the size of another, accuracy can hide a class that is never found.
_SKEWED = 1.5
CLASS_HEADER = ["Class", "Held out", "Recall", "Precision", "F1"]


def headline(study: Study) -> str:
    table = study.table
    best = study.chosen
    sentences = [
        f"Choose k = {best['k']}, {best['metric']} distance, a {best['weights']} vote and scaling {best['scaling']}."
    ]
    if study.classes is None:
        sentences.append(f"Cross-validated: {_errors_text(best, 'cv')}.")
        if study.held_out:
            sentences.append(f"Held out: {_errors_text(best, 'test')}.")
    else:
        sentences.append(f"Cross-validated accuracy: {best['cv_score']:.2%}.")
        if study.held_out:
            right = study.held_out.predicted == study.held_out.actual
            accuracy = share_interval(right)
            sentences.append(
                f"Held out: {right.sum():,} of {len(right):,} right, {accuracy.value:.2%} "
                f"(95% interval {accuracy.low:.2%} to {accuracy.high:.2%})."
            )
    ties = table["tied_with_best"].sum() - 1
    sentences.append(f"{ties} of the other {len(table) - 1} settings are about as good.")
    if best["cv_score"] < table["cv_score"].max() - 1e-12:
        sentences.append("Some score a little higher, within the noise, so the most usual settings were chosen.")
    if study.class_sizes and study.classes:
        commonest = int(np.argmax(study.class_sizes))
        accuracy_of_one = study.class_sizes[commonest] / sum(study.class_sizes)
        sentences.append(f'Baseline, always "{study.classes[commonest]}": {accuracy_of_one:.2%}.')
    if study.label_std is not None:
        sentences.append(f"Baseline, always the mean: RMSE {figure(study.label_std)}.")
    return " ".join(sentences)


def class_scores(study: Study) -> list[list[str]]:
    """Rows under CLASS_HEADER, rarest class first. None unless the classes are skewed."""
    sizes = study.class_sizes
    if not study.classes or not study.held_out or not sizes or max(sizes) < _SKEWED * min(sizes):
        return []
    rows = []
    for number in np.argsort(sizes, kind="stable")[:MOST_CLASSES]:
        is_actual = study.held_out.actual == number
        is_predicted = study.held_out.predicted == number
        right = int((is_actual & is_predicted).sum())
        actual = int(is_actual.sum())
        predicted = int(is_predicted.sum())
        scores = [right / count if count else math.nan for count in (actual, predicted, (actual + predicted) / 2)]
        rows.append([study.classes[number], f"{actual:,}", *map(share, scores)])
    return rows


def _errors_text(setting: pd.Series, prefix: str) -> str:
    rmse = figure(setting[f"{prefix}_rmse"])
    mae = figure(setting[f"{prefix}_mae"])
    return f"RMSE {rmse}, MAE {mae}, R² {setting[f'{prefix}_score']:.3f}"


def _curves(rows: list[dict[str, Any]], error: str, chosen_k: int) -> Spec:
    """Lines with a band of one standard deviation over the folds."""
    x = number_axis("k", "k", log=True)
    y = number_axis("error", error) | {"scale": {"zero": False}}  # padding would take it below 0
    x["axis"] = {"values": sorted({row["k"] for row in rows}), "labelOverlap": True}
    colours = [PALETTE[place] for place in (1, 7, 2, 3, 0)]
    colour = {"field": "curve", "type": "nominal", "sort": None, "scale": {"range": colours}}
    tips = [{"field": "curve"}, {"field": "k"}, {"field": "error", "format": ".4~r"}]
    band = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}
    layers: list[Spec] = [
        {"mark": {"type": "area", "opacity": 0.15}, "encoding": band},
        {
            "mark": {"type": "line", "point": True},
            "encoding": {"x": x, "y": y, "color": colour, "tooltip": tips},
        },
    ]
    chosen = {"data": {"values": [{"k": chosen_k}]}, "encoding": {"x": x}}
    label = {"type": "text", "text": f"chosen: k = {chosen_k}", "y": -8}
    layers += [chosen | {"mark": {"type": "rule", "strokeDash": [4, 4]}}, chosen | {"mark": label}]
    spec = chart(layers, 300, data={"values": rows})
    spec["config"]["legend"]["symbolOpacity"] = 1
    return spec


def _error_charts(table: pd.DataFrame, classifying: bool) -> Charts:
    best = table[table["chosen"]].iloc[0]

    def curve(name: str, prefix: str, **changed: str) -> list[dict[str, Any]]:
        fixed = {key: best[key] for key in ("scaling", "metric", "weights")} | changed
        rows = table[(table[list(fixed)] == pd.Series(fixed)).all(axis=1)].rename(columns={"cv_std": "cv_score_std"})
        column = f"{prefix}_{'score' if classifying else 'rmse'}"
        errors = 1 - rows[column] if classifying else rows[column]
        return [
            {"curve": name, "k": k, "error": error, "low": max(0, error - spread), "high": error + spread}
            for k, error, spread in zip(rows["k"], errors, rows[f"{column}_std"], strict=True)
        ]

    # Under a distance vote each training row outvotes all its neighbours, and the error is always 0.
    vote = "uniform" if "uniform" in set(table["weights"]) else best["weights"]
    error = "Error rate" if classifying else "RMSE"
    both = curve("validation", "cv", weights=vote) + curve("training", "train", weights=vote)
    specs = {f"Training and validation error against k ({vote} vote)": _curves(both, error, int(best["k"]))}
    for key, name in (("scaling", "scaling"), ("metric", "metric"), ("weights", "vote")):
        if table[key].nunique() > 1:
            rows = [row for value in table[key].unique() for row in curve(value, "cv", **{key: value})]
            specs[f"Validation error by {name}"] = _curves(rows, error, int(best["k"]))
    return Charts(specs)


def _tied_settings(study: Study) -> Table:
    table = study.table
    rows: list[list[Cell]] = []
    for tied in table[table["tied_with_best"]].sort_values("cv_score", ascending=False, kind="stable").itertuples():
        scores = [Number(share(score), score) for score in (tied.cv_score, tied.cv_std)]
        rows.append([tied.scaling, tied.metric, tied.weights, Number(str(tied.k), tied.k), *scores])
    header = ["Scaling", "Metric", "Vote", "k", "Accuracy" if study.classes else "R²", "Standard deviation"]
    return Table(header, rows, sortable=True)


def study_blocks(study: Study) -> list[Block]:
    repeated = f", repeated {study.repeats} times," if study.repeats > 1 else ""
    index = point_name(study.index, study.params)
    method = f"{study.folds}-fold cross-validation{repeated} on the rows that are not held out, with the index {index}."
    blocks: list[Block] = [
        Text(study.summary),
        Heading("The kNN study"),
        Text(headline(study), "lead"),
        Text(" ".join([method, *study.notes])),
        Text(
            "A gap between training and validation error at small k is variance; a rise in both at large k is "
            "bias. Bands are one standard deviation over the folds; settings not shown are the chosen ones."
        ),
        _error_charts(study.table, study.classes is not None),
    ]
    if scores := class_scores(study):
        rows: list[list[Cell]] = [[name, *map(Number, figures)] for name, *figures in scores]
        blocks += [Heading("Each class"), Table(CLASS_HEADER, rows)]
    if study.held_out:
        blocks += mistake_blocks(study.classes, study.held_out)
    if study.code:
        blocks += [Heading("The same in scikit-learn"), Code(study.code)]
    blocks += [Heading("Settings that cannot be told from the best"), _tied_settings(study)]
    return [*blocks, Download("knn.csv", to_csv(study.table))]

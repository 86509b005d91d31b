"""The scikit-learn pipeline that does what a study chose."""

import os
from typing import Any

import pandas as pd

from nearbench.base.secrets import hide_params
from nearbench.index.registry import baseline_name
from nearbench.knn.design import Design
from nearbench.knn.preparation import ENCODER
from nearbench.running.experiment import Experiment


def _estimator(design: Design, chosen: pd.Series) -> str:
    """Ours, because scikit-learn's own may break a tie between equally near rows in another way."""
    arguments = [f"n_neighbors={chosen['k']}", f"weights={chosen['weights']!r}", f"metric={chosen['metric']!r}"]
    if design.searching.index != baseline_name():
        arguments.append(f"index={design.searching.index!r}")
    if design.searching.params:
        arguments.append(f"index_params={hide_params(design.searching.params)!r}")
    name = "KNNRegressor" if design.labels.classes is None else "KNNClassifier"
    return f"nearbench.{name}({', '.join(arguments)})"


def pipeline_code(design: Design, chosen: pd.Series, experiment: Experiment, new: Any) -> str:
    preparation = design.preparation
    steps = preparation.number_steps(chosen["scaling"])
    stages = [step.code for step in steps]
    imported = {"sklearn.pipeline": ["make_pipeline"]}
    definitions = []
    if design.data.categories:
        names = design.data.columns or []
        definitions = [
            f"numbers = {names[: design.data.number_count]!r}",
            f"categories = {names[design.data.number_count :]!r}",
            "columns = make_column_transformer(",
            f"    (make_pipeline({', '.join(stages)}), numbers),",
            f"    ({ENCODER.code}, categories),",
            ")",
        ]
        stages = ["columns"]
        steps = [*steps, ENCODER]
        imported["sklearn.compose"] = ["make_column_transformer"]
    for step in steps:
        imported.setdefault(step.module, []).append(step.name)
    spec = experiment.dataset[0]
    loading = spec.as_arguments(seed=experiment.seed or None)
    predicting = []
    if new is not None:
        name = repr(str(new)) if isinstance(new, str | os.PathLike) else "new"
        predicting.append(f"predictions = model.predict(nearbench.load_new({name}, {spec.as_arguments(queries=None)}))")
    return "\n".join(
        [
            "import nearbench",
            *(f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(imported.items())),
            f"X, y = nearbench.load_labelled({loading})",
            *definitions,
            f"knn = {_estimator(design, chosen)}",
            f"model = make_pipeline({', '.join([*stages, 'knn'])}).fit(X, y)",
            *predicting,
        ]
    )

"""Filling gaps, scaling numbers and encoding categories, each fitted on the training rows alone."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, is_sparse
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset
from nearbench.data.labelled import as_features
from nearbench.data.readers.files import check_fits_memory
from nearbench.data.scaling import scaled


@dataclass(frozen=True)
class Step:
    """One of scikit-learn's transformers, which can be both made and written as code."""

    module: str
    name: str
    keywords: tuple[tuple[str, Any], ...] = ()

    def make(self) -> Any:
        return getattr(import_module(self.module), self.name)(**dict(self.keywords))

    @property
    def code(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.keywords)})"


_IMPUTER = Step("sklearn.impute", "SimpleImputer", (("strategy", "median"), ("keep_empty_features", True)))
_SCALERS = {
    "none": [],
    "minmax": [Step("sklearn.preprocessing", "MinMaxScaler")],
    "zscore": [Step("sklearn.preprocessing", "StandardScaler")],
}
ENCODER = Step("sklearn.preprocessing", "OneHotEncoder", (("handle_unknown", "ignore"), ("sparse_output", False)))


@dataclass(frozen=True)
class Preparation:
    data: Dataset
    has_gaps: bool
    remarks: list[str]

    @property
    def width(self) -> int:
        return self.data.number_count + sum(map(len, self.data.categories))

    def number_steps(self, scaling: str) -> list[Step]:
        # With categories, the numbers need a step of their own in any case.
        imputes = self.has_gaps or bool(self.data.categories)
        return [_IMPUTER, *_SCALERS[scaling]] if imputes else _SCALERS[scaling]

    def for_fold(self, training: Array, asked: Array, scaling: str) -> tuple[Array, Array]:
        if self.has_gaps or self.data.categories:
            return self._transformed(training, asked, scaling)
        return scaled(training, asked, scaling)

    def as_printed(self, training: Array, asked: Array, scaling: str) -> tuple[Array, Array]:
        """To the last bit as the printed code does it, since rounding decides between equally near rows."""
        return self._transformed(as_features(self.data, training), as_features(self.data, asked), scaling)

    def _transformed(self, training: Any, asked: Any, scaling: str) -> tuple[Array, Array]:
        steps = self.number_steps(scaling)
        if not steps:
            return training, asked
        from sklearn.compose import ColumnTransformer
        from sklearn.pipeline import make_pipeline

        transformer = make_pipeline(*(step.make() for step in steps))
        if self.data.categories:
            columns = list(range(training.shape[1]))
            numbers = ("numbers", transformer, columns[: self.data.number_count])
            transformer = ColumnTransformer(
                [numbers, ("categories", ENCODER.make(), columns[self.data.number_count :])]
            )
        return transformer.fit_transform(training), transformer.transform(asked)


def _gaps_by_column(rows: Array) -> Array:
    if is_sparse(rows):
        return np.zeros(1, np.int64)
    return np.isnan(rows).sum(axis=0) if rows.dtype.kind == "f" else np.zeros(rows.shape[1], np.int64)


def plan_preparation(data: Dataset, new: Dataset | None) -> Preparation:
    width = data.vectors.shape[1]
    numbers = data.number_count
    names = data.columns if data.columns and len(data.columns) == width else None
    gaps = (_gaps_by_column(data.vectors) + _gaps_by_column(data.queries))[:numbers]
    remarks = []
    if names and data.categories:
        remarks.append(f"encoded as categories: {listed(names[numbers:])}")
    if gaps.any():
        where = f" in {listed([names[column] for column in np.flatnonzero(gaps)])}" if names else ""
        remarks.append(f"missing numbers imputed with the median: {gaps.sum():,}{where}")
    if data.unlabelled:
        remarks.append(f"rows left out for having no label: {data.unlabelled:,}")
    new_has_gaps = new is not None and bool(_gaps_by_column(new.vectors)[:numbers].any())
    preparation = Preparation(data, bool(gaps.any()) or new_has_gaps, remarks)
    if data.categories:
        check_fits_memory(Path(data.name), (len(data.vectors), preparation.width), 8)
    return preparation

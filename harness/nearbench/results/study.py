"""A kNN study as the store keeps it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from nearbench.base.arrays import Array
from nearbench.data.naming import SourceIds
from nearbench.index.protocol import Settings


@dataclass(frozen=True)
class Mistakes:
    """The worst of them, where the rows are images."""

    queries: Array
    images: Array  # (mistakes, 1 + neighbours, height, width): each query, then its neighbours
    neighbor_classes: Array


@dataclass(frozen=True)
class HeldOut:
    predicted: Array
    actual: Array
    mistakes: Mistakes | None = None
    ids: SourceIds | None = None  # of the queries, for regression


@dataclass(frozen=True)
class Study:
    title: str
    summary: str
    notes: list[str]
    folds: int
    repeats: int
    index: str
    params: Settings
    classes: list[str] | None  # None for regression
    columns: dict[str, list[Any]]  # of knn.csv
    held_out: HeldOut | None
    # Format 1 has none of these.
    class_sizes: list[int] | None = None  # among the base rows
    label_std: float | None = None  # for regression
    code: str | None = None

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)

    @property
    def chosen(self) -> pd.Series:
        table = self.table
        return table[table["chosen"]].iloc[0]

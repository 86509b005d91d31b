"""What every reader returns, and what it is asked for."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from nearbench.base.arrays import Array, is_sparse
from nearbench.base.errors import InputError
from nearbench.base.text import figure, listed
from nearbench.index.columns import Condition


@dataclass(frozen=True)
class QueryFilter:
    """The tests of one query, with no spans yet. With none, every row passes."""

    tests: tuple[Condition, ...] = ()
    join: Literal["and", "or"] = "and"


@dataclass(frozen=True)
class Judgements:
    """One entry for each judgement of a query that is there."""

    queries: Array
    rows: Array  # -1 for a document that is not there. It still counts towards the best possible score.
    grades: Array


@dataclass
class Dataset:
    """Values as stored. A reader may leave `queries` out; `load_dataset` never does."""

    vectors: Array
    queries: Array = None  # type: ignore[assignment]
    labels: Array | None = None
    query_labels: Array | None = None
    name: str = ""
    metric: str | None = None  # the file's own, if it names one
    neighbors: Array | None = None  # the file's own truth, which is only ever compared with ours
    image_shape: tuple[int, int] | None = None
    label: str | None = None
    columns: list[str] | None = None  # the columns or the array that the vectors came from
    bits: int = 0  # for each row, if the vectors are packed bits
    judgements: Judgements | None = None
    id_column: str | None = None  # where the user named one
    mark: str | None = None  # the decimal mark, which a file of queries may not show
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Each row's position, from 0, among the data rows of its source. `load_dataset` always gives both.
    row_ids: Array = None  # type: ignore[assignment]
    query_row_ids: Array = None  # type: ignore[assignment]
    is_held_out: bool = False  # the queries were taken from among the rows
    holds_out_copies: bool = False  # and each took its copies along
    # DataFrames of the columns that are neither coordinates nor the label, or None if there are none.
    attributes: Any = None
    query_attributes: Any = None
    # The filters that a benchmark's files bring: one for each query, or `where` texts that each serve all queries.
    query_filters: list[QueryFilter] | None = None
    filters: list[str] = field(default_factory=list)
    # Only a study has these. Its vectors may hold NaN, and end in a column for each category, with each
    # row's place among the names here.
    categories: list[list[str]] = field(default_factory=list)
    unlabelled: int = 0  # rows that were left out for that

    @property
    def number_count(self) -> int:
        """How many columns of the vectors are numbers. They come before the categories."""
        return self.vectors.shape[1] - len(self.categories)

    @property
    def usual_metric(self) -> str:
        return self.metric or ("hamming" if self.bits else "cosine" if is_sparse(self.vectors) else "euclidean")

    def take_queries(self, other: Dataset) -> None:
        self.judgements = None
        self.queries = other.vectors
        self.query_labels = other.labels
        self.query_attributes = other.attributes
        self.query_filters = None
        self.is_held_out = False
        self.holds_out_copies = False

    def keep_rows(self, rows: Array, their_vectors: Array) -> None:
        self.vectors = their_vectors
        self.row_ids = self.row_ids[rows]
        self.attributes = rows_of(self.attributes, rows)

    def summary(self) -> str:
        rows, dimensions = self.vectors.shape
        width = f"{self.bits:,} bits" if self.bits else f"{dimensions:,} dimensions"
        if is_sparse(self.vectors):
            width += f", sparse, with {figure(self.vectors.size / rows)} values in a row"
        parts = [f"{rows:,} rows and {self.queries.shape[0]:,} queries of {width}"]
        parts.append("no label" if self.labels is None else f"label: {self.label}" if self.label else "labelled")
        if self.id_column:
            parts.append(f"ids: {self.id_column}")
        if left_out := [name for name in self.left_out if name != self.id_column]:
            parts.append(f"left out: {listed(left_out)}")
        return f"{self.name}: {'; '.join(parts + self.notes)}"


def rows_of(attributes: Any, rows: Array) -> Any:
    return None if attributes is None else attributes.iloc[rows].reset_index(drop=True)


@dataclass(frozen=True)
class Request:
    label: str | None = None
    columns: tuple[str, ...] | None = None
    base: Dataset | None = None  # set when the file holds the queries for this dataset
    for_study: bool = False  # gaps are then allowed, and categories count among the columns
    tested: tuple[str, ...] = ()  # the columns that filters name, which are no coordinates unless `columns` says so
    bits: bool = False  # the values are bytes of packed bits
    keys: tuple[str, ...] = ()  # the columns of ids, which stay as written: 1.1 and 1.10 are two documents

    @property
    def keeps_rows(self) -> bool:
        """Whether an empty row among the others is data. Predictions must line up with their rows."""
        return self.for_study and self.base is not None

    def for_queries_of(self, base: Dataset) -> Request:
        return Request(None, self.columns, base, self.for_study, self.tested, self.bits, self.keys)


def guess_task(labels: Array, name: str | None) -> str:
    """Fractions are a quantity to regress on. So are very many whole numbers, unless they look like classes."""
    if labels.dtype.kind not in "fiu":
        return "classification"
    values, counts = np.unique(labels, return_counts=True)
    if (values != values.round()).any():
        return "regression"
    are_few = len(values) <= max(20, 2 * len(labels) ** 0.5)
    repeat = len(values) <= len(labels) / 2
    is_named_so = re.search(r"class|label|categor", name or "", re.IGNORECASE) is not None
    are_balanced = counts.min() == counts.max()
    return "classification" if are_few or (repeat and (is_named_so or are_balanced)) else "regression"


@dataclass(frozen=True)
class EncodedLabels:
    """A class becomes its rank among `classes`. A quantity has no classes."""

    classes: Array | None
    targets: Array
    query_targets: Array | None


def encode_labels(data: Dataset, task: str | None) -> EncodedLabels:
    assert data.labels is not None
    both = data.labels
    if data.query_labels is not None:
        if (data.labels.dtype.kind in "fiub") != (data.query_labels.dtype.kind in "fiub"):
            raise InputError(f"{data.name}: one of the rows and the queries has numbers as labels, the other text")
        both = np.concatenate([data.labels, data.query_labels])
    classes = None
    if (task or guess_task(both if data.is_held_out else data.labels, data.label)) == "classification":
        classes, targets = np.unique(both, return_inverse=True)
    elif both.dtype.kind in "fiub":
        targets = both.astype(np.float64)
    else:
        raise InputError(f"{data.name}: regression needs numbers, but the labels are text")
    rows = len(data.labels)
    return EncodedLabels(classes, targets[:rows], None if data.query_labels is None else targets[rows:])

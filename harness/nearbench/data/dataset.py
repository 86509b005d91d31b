"""What every reader returns, and what it is asked for."""

from dataclasses import dataclass, field

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed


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
    mark: str | None = None  # the decimal mark, which a file of queries may not show
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        rows, dimensions = self.vectors.shape
        parts = [f"{rows:,} rows and {len(self.queries):,} queries of {dimensions:,} dimensions"]
        parts.append("no label" if self.labels is None else f"label: {self.label}" if self.label else "labelled")
        if self.left_out:
            parts.append(f"left out: {listed(self.left_out)}")
        return f"{self.name}: {'; '.join(parts + self.notes)}"


@dataclass(frozen=True)
class Request:
    label: str | None = None
    columns: tuple[str, ...] | None = None
    base: Dataset | None = None  # set when the file holds the queries for this dataset


def guess_task(labels: Array) -> str:
    """Fractions, or far more values than classes could be, are a quantity to regress on."""
    if labels.dtype.kind not in "fiu":
        return "classification"
    values = np.unique(labels)
    quantity = (values != values.round()).any() or len(values) > max(20, 2 * len(labels) ** 0.5)
    return "regression" if quantity else "classification"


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
    if (task or guess_task(data.labels)) == "classification":
        classes, targets = np.unique(both, return_inverse=True)
    elif both.dtype.kind in "fiub":
        targets = both.astype(np.float64)
    else:
        raise InputError(f"{data.name}: regression needs numbers, but the labels are text")
    rows = len(data.labels)
    return EncodedLabels(classes, targets[:rows], None if data.query_labels is None else targets[rows:])

"""All the labelled rows of a source, in the form that a scikit-learn pipeline takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.kinds import stacked
from nearbench.data.dataset import Dataset
from nearbench.data.load import load, load_queries, request_for


def labelled_rows(data: Dataset, of_rows: Array, of_queries: Array | None) -> Array:
    """Values of the base rows and of any labelled queries, in the order of the source."""
    if of_queries is None or data.query_labels is None:
        return of_rows
    both = stacked([of_rows, of_queries])
    return both[np.argsort(np.concatenate([data.row_ids, data.query_row_ids]))] if data.is_held_out else both


def as_features(data: Dataset, rows: Array) -> Any:
    """A table with categories as a DataFrame, with their names written out. Any other rows stay an array."""
    if not data.categories:
        return rows
    import pandas as pd

    frame = pd.DataFrame(rows, columns=data.columns)
    for column, names in enumerate(data.categories, data.number_count):
        # After the names come a gap, and at -1 a name that the base does not have.
        places = np.nan_to_num(rows[:, column], nan=len(names)).astype(np.intp)
        frame.isetitem(column, pd.Series(np.array([*names, np.nan, ""], object)[places], dtype=object))
    return frame


def load_labelled(
    source: Any,
    queries: Any = None,
    label: Any = None,
    *,
    columns: Sequence[str] | None = None,
    bits: bool = False,
    seed: int = 0,
) -> tuple[Any, Array]:
    """(X, y) of every labelled row, with the columns that `knn_study` uses, and NaN in their gaps.

    X is a DataFrame if it has categories, and else an array. The arguments are as for `load_dataset`.
    """
    data = load(source, queries, label, request_for(label, columns, for_study=True, bits=bits), 0, seed)
    if data.labels is None:
        raise InputError(f"{data.name} has no label; name its column or file with `label`")
    rows = labelled_rows(data, data.vectors, data.queries)
    return as_features(data, rows), labelled_rows(data, data.labels, data.query_labels)


def load_new(
    new: Any, source: Any, label: Any = None, *, columns: Sequence[str] | None = None, bits: bool = False
) -> Any:
    """Every row of `new`, in the form that `load_labelled` gives to X for the other arguments."""
    request = request_for(label, columns, for_study=True, bits=bits)
    base = load(source, None, label, request, 0, 0)
    return as_features(base, load_queries(new, base, request).vectors)

"""pandas DataFrames."""

from typing import Any

import numpy as np

from nearbench.base.arrays import first_unusable
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.table import Table, as_dataset, choose_layout, column_of, extract_labels, read_table


def _table(frame: Any) -> Table:
    columns, names = [column_of(column) for _, column in frame.items()], [str(name) for name in frame.columns]
    return Table(columns, names, "the DataFrame", lambda row: f"row {frame.index[row]}")


def read_frame(frame: Any, request: Request) -> Dataset:
    # Plain number columns are an array already, and the trip through Arrow would only copy them twice.
    plain = [isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in frame.dtypes]
    if len(frame) > 1000 and plain.count(False) <= 1:
        head = _table(frame.iloc[:256])
        layout = choose_layout(head, request)
        if all(fits or column == layout.label for column, fits in enumerate(plain)):
            vectors = frame.iloc[:, layout.features].to_numpy()
            if not first_unusable(vectors.T if vectors.flags.f_contiguous else vectors):
                labels = None if layout.label is None else extract_labels(_table(frame.iloc[:, [layout.label]]), 0)
                return as_dataset(head, layout, vectors, labels)
    return read_table(_table(frame), request)

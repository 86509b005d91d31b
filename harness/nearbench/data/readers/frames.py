"""pandas DataFrames."""

from typing import Any

import numpy as np
import pyarrow as pa

from nearbench.base.arrays import Array
from nearbench.data.tables.table import Table, column_of


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu" and dtype.isnative


def _column(series: Any) -> Any:
    # Arrow's own search for NaN is slow, and most columns have none.
    if _is_plain(series.dtype) and not np.isnan(series.to_numpy()).any():
        return pa.chunked_array([pa.array(series.to_numpy())])
    return column_of(series)


def frame_table(frame: Any) -> Table:
    def matrix_of(columns: list[int]) -> Array | None:
        chosen = frame.iloc[:, columns]
        return chosen.to_numpy() if all(map(_is_plain, chosen.dtypes)) else None

    columns = [_column(series) for _, series in frame.items()]
    names = [str(name) for name in frame.columns]
    return Table(columns, names, "the DataFrame", lambda row: f"row {frame.index[row]}", matrix_of=matrix_of)

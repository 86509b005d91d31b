"""Weka's ARFF."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.io.arff import loadarff

from nearbench.base.errors import InputError
from nearbench.data.dataset import Request
from nearbench.data.readers.files import check_expansion, open_text
from nearbench.data.tables.table import Table, from_arrow


def read_arff(path: Path, request: Request) -> Table:
    check_expansion(path, 16 * path.stat().st_size)  # SciPy holds each number as a Python object
    try:
        with open_text(path) as file:
            records, header = loadarff(file)
    except StopIteration, IndexError:
        raise InputError(f"{path} has no @data line, or a row with fewer values than it has attributes") from None
    columns = []
    for name in header.names():
        values = records[name]
        if values.dtype.kind == "S":
            columns.append(pa.array(values.astype(str), mask=values == b"?"))
        else:
            columns.append(pa.array(np.ascontiguousarray(values), from_pandas=True))
    return from_arrow(pa.table(columns, names=header.names()), str(path), lambda row: f"data row {row + 1}")

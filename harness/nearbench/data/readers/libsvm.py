"""libsvm's text: a label, then `column:value` for each value that is not zero."""

import re
from pathlib import Path

import numpy as np

from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_expansion, check_fits_memory

_ROW = re.compile(r"[-+.,\deE]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)*")


def is_libsvm(lines: list[str]) -> bool:
    rows = [row for line in lines if (row := line.partition("#")[0].strip())]
    return any(":" in row for row in rows) and all(_ROW.fullmatch(row) for row in rows)


def read_libsvm(path: Path, request: Request) -> Dataset:
    from sklearn.datasets import load_svmlight_file

    check_expansion(path, 3 * path.stat().st_size)
    # Columns are numbered from 0 or from 1, and a file of queries must be read as its base was.
    sparse, labels = load_svmlight_file(path, zero_based=True)
    first = 0 if (sparse.indices == 0).any() else 1
    end = sparse.shape[1]
    if request.base:
        base_first = 0 if (request.base.columns or [""])[0] == "0" else 1
        base_end = base_first + request.base.vectors.shape[1]
        if first < base_first or end > base_end:
            raise InputError(f"{path} has columns {first} to {end - 1}, and the vectors {base_first} to {base_end - 1}")
        first = base_first
        end = base_end
    check_fits_memory(path, (len(labels), end), 8)
    sparse.indices -= first
    sparse.resize(len(labels), end - first)
    if (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    if request.columns:
        raise InputError(f"{path} is in libsvm's form, which is read whole, so --columns does not apply")
    return Dataset(sparse.toarray(), labels=labels, columns=[str(column) for column in range(first, end)])

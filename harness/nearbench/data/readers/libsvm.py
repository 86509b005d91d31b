"""libsvm's text: a label, then `column:value` for each value that is not zero."""

import re
from pathlib import Path

import numpy as np

from nearbench.base.arrays import is_sparse
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_expansion, check_fits_memory
from nearbench.data.readers.sparse import as_wide_as_base

# Ordinary tables are also saved in this form. One with this share of its cells filled is smaller as an array.
_LEAST_FULL = 0.5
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
    is_full = sparse.nnz >= _LEAST_FULL * len(labels) * (end - first)
    stays_sparse = is_sparse(request.base.vectors) if request.base else not is_full
    if request.base:
        base_first = 0 if (request.base.columns or [""])[0] == "0" else 1
        base_end = base_first + request.base.vectors.shape[1]
        if first < base_first or (end > base_end and not stays_sparse):
            raise InputError(f"{path} has columns {first} to {end - 1}, and the vectors {base_first} to {base_end - 1}")
        first = base_first
        end = max(end, base_end)
    sparse.indices -= first
    sparse.resize(len(labels), end - first)
    if (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    if request.columns:
        raise InputError(f"{path} is in libsvm's form, which is read whole, so --columns does not apply")
    if stays_sparse:
        return Dataset(as_wide_as_base(sparse, request), labels=labels, columns=[str(first)])
    check_fits_memory(path, sparse.shape, 8)
    return Dataset(sparse.toarray(), labels=labels, columns=[str(column) for column in range(first, end)])

"""Files of sparse rows: SciPy's .npz, and big-ann's .csr."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, is_sparse
from nearbench.base.errors import InputError
from nearbench.base.kinds import sparse_rows
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers import binary
from nearbench.data.readers.files import check_expansion, mapped


def is_scipys(names: list[str]) -> bool:
    return {"format", "shape", "data"} <= set(names)


def read_scipy_npz(path: Path, names: list[str], read: Callable[[str], Array]) -> Dataset:
    from scipy.sparse import load_npz

    for name in set(names) - {"format", "_is_array"}:
        read(name)  # it refuses a part that is pickled, cut off or too large
    try:
        rows = load_npz(path)
        if hasattr(rows, "check_format"):
            rows.check_format()  # before SciPy follows any of its places
    except (ValueError, KeyError, NotImplementedError) as error:
        raise InputError(f"{path} is not a valid sparse matrix: {error}") from None
    check_expansion(path, 16 * rows.shape[0])
    return Dataset(rows)


def read_spmat(path: Path) -> tuple[Array, Array, Array, int]:
    """Where each row starts, the columns, the values, and the number of columns."""
    rows, width, count = binary.header(path, "<3q")
    if min(rows, count) < 0 or path.stat().st_size != 32 + 8 * rows + 8 * count:
        raise InputError(f"{path} claims {rows:,} rows and {count:,} entries, which does not fit its size")
    words = mapped(path, "<i4", 24, (2 * (rows + 1 + count),))
    starts = np.array(words[: 2 * (rows + 1)]).view("<i8")
    if starts[0] != 0 or starts[-1] != count or (np.diff(starts) < 0).any():
        raise InputError(f"{path} is damaged: its rows do not start in order")
    entries = words[2 * (rows + 1) :]
    return starts, np.array(entries[:count]), entries[count:].view("<f4"), width


def read_csr(path: Path, request: Request) -> Dataset:
    starts, columns, values, width = read_spmat(path)
    if width < 1 or (len(columns) and not 0 <= columns.min() <= columns.max() < width):
        raise InputError(f"{path} is damaged: it has a column outside the {width:,} that it claims")
    rows = sparse_rows(np.array(values), columns, starts, (len(starts) - 1, width))
    return Dataset(as_wide_as_base(rows, request), metric="inner_product")


def as_wide_as_base(rows: Any, request: Request) -> Any:
    """In these formats, each file counts only the columns that it uses. The narrower side is widened."""
    base = request.base
    if base and is_sparse(base.vectors):
        width = max(rows.shape[1], base.vectors.shape[1])
        for matrix in (rows, base.vectors, base.queries):
            if is_sparse(matrix):
                matrix.resize(matrix.shape[0], width)
    return rows

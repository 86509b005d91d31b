"""`load_dataset`: any source, checked and split."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, as_matrix, check_count
from nearbench.base.errors import InputError
from nearbench.data.builtin import BUILT_IN, is_built_in, load_built_in
from nearbench.data.copies import find_copies
from nearbench.data.dataset import Dataset, Request
from nearbench.data.download import DOWNLOADS, fetch
from nearbench.data.readers.formats import read_array, read_path, stem_and_suffix
from nearbench.data.split import default_holdout, hold_out, take_rows

_NAMES = re.sub("uniform|clustered", r"\g<0>:ROWSxDIMENSIONS", ", ".join([*BUILT_IN, *DOWNLOADS]))


def is_named(source: Any) -> bool:
    return isinstance(source, str) and (is_built_in(source) or source in DOWNLOADS)


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not is_named(source)


def is_label_file(label: Any) -> bool:
    return isinstance(label, str | os.PathLike) and stem_and_suffix(Path(label))[1] in (".npy", ".idx")


def name_of(source: Any) -> str:
    if is_file(source):
        path = Path(source).absolute()
        return path.resolve().name if path.is_dir() else stem_and_suffix(path)[0]
    return source if is_named(source) else getattr(source, "name", "") if isinstance(source, Dataset) else "data"


def _read(source: Any, request: Request, seed: int, holdout: int | None) -> Dataset:
    if isinstance(source, Dataset):
        return replace(source, notes=list(source.notes))
    if is_named(source):
        return read_path(fetch(source), request) if source in DOWNLOADS else load_built_in(source, seed, holdout)
    if is_file(source):
        if not (path := Path(source).expanduser()).exists():
            raise InputError(f"{source} is neither a file nor a dataset's name ({_NAMES})")
        return read_path(path, request)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        from nearbench.data.readers.frames import read_frame

        return read_frame(source, request)
    if hasattr(source, "toarray"):
        raise InputError("nearbench takes dense vectors; call .toarray() on a sparse matrix")
    return Dataset(source.tolist() if getattr(source, "dtype", None) == np.dtype(object) else source)


def _checked_labels(labels: Any, rows: int, where: str) -> Array | None:
    if labels is None:
        return None
    labels = np.asarray(labels)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{where} has {rows} rows, but its labels have the shape {labels.shape}")
    labels = labels.reshape(rows)
    if labels.dtype == object:
        if gaps := [
            row
            for row, label in enumerate(labels)
            if label is None or str(label) in ("nan", "<NA>") and not isinstance(label, str)
        ]:
            raise InputError(f"{where}: the label of row {gaps[0]} is missing")
        labels = np.array(labels.tolist())
    as_matrix(labels[:, None] if labels.dtype.kind == "f" else [[0]], f"{where}, labels")
    return labels.astype(str) if labels.dtype.kind == "S" else labels


def load_dataset(
    source: Any,
    queries: Any = None,
    label: Any = None,
    *,
    columns: Sequence[str] | None = None,
    neighbors: str | os.PathLike[str] | None = None,
    holdout: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Read a dataset's name, a file, a folder, an array or a DataFrame, with its values as stored.

    `label` is a column's name, a .npy or IDX file, or an array. With `queries`, every row of the
    source is kept, in order. Without, and unless the source brings its own, `holdout` rows become
    the queries: a seeded sample, stratified by label, that takes each row's copies along. `holdout=0`
    keeps every row, and may leave no queries.
    """
    column = str(label) if isinstance(label, str | int) and not is_label_file(label) else None
    chosen = tuple(map(str, [columns] if isinstance(columns, str) else columns)) if columns else None
    where = str(source) if is_file(source) else name_of(source)
    data = _read(source, Request(column, chosen), seed, holdout)
    data.name = name_of(source) or "data"
    if (column and not data.label) or (chosen and not data.columns):
        raise InputError(f'{where} has no named columns, so "{column or (chosen or "")[0]}" selects nothing')
    data.vectors = as_matrix(data.vectors, where)
    if label is not None and column is None:
        data.labels, data.query_labels = read_array(Path(label)) if is_label_file(label) else label, None
        data.label = Path(label).name if is_label_file(label) else None
    data.labels = _checked_labels(data.labels, len(data.vectors), where)

    if data.row_ids is None or len(data.row_ids) != len(data.vectors):
        data.row_ids = np.arange(len(data.vectors))

    if queries is not None:
        where = str(queries) if is_file(queries) else "queries"
        extra = _read(queries, Request(columns=chosen, base=data), seed, None)
        data = replace(data, queries=extra.vectors, query_labels=extra.labels, neighbors=None)
        data.is_held_out = data.holds_out_copies = False
    elif data.queries is None or (isinstance(source, Dataset) and not len(data.queries)):
        _hold_out(data, holdout, seed, ours=is_file(source))
    elif holdout and len(data.queries) != holdout:
        raise InputError(f"{where} brings its own queries, so holdout does not apply")
    data.queries = as_matrix(data.queries, where, data.vectors.shape[1])
    if not len(data.queries) and holdout != 0:
        raise InputError(f"{where} has no queries")
    data.query_labels = _checked_labels(data.query_labels, len(data.queries), where)
    if not data.is_held_out:
        data.query_row_ids = np.arange(len(data.queries))
    if neighbors is not None:
        data.neighbors = read_array(Path(neighbors), truth=True)
    return data


def _hold_out(data: Dataset, holdout: int | None, seed: int, ours: bool) -> None:
    if holdout == 0:
        data.queries = data.vectors[:0]
        return
    rows = len(data.vectors)
    copies = find_copies(data.vectors)
    if holdout is None:
        # Copies make a sample no surer, so it is the distinct rows that must be enough.
        distinct = len(copies.sizes) if copies.stay_together else rows
        holdout = round(default_holdout(distinct) * rows / distinct)
    if check_count(holdout, "holdout") >= rows:
        raise InputError(f"{data.name} has {rows} rows, too few to hold out {holdout} as queries")
    base, held = hold_out(copies, data.labels, holdout, seed)
    if copies.count:
        data.notes.append(copies.remark("the split"))
    data.is_held_out = True
    data.holds_out_copies = copies.stay_together
    data.queries = data.vectors[held]
    data.vectors = take_rows(data.vectors, base, ours)
    data.query_row_ids = data.row_ids[held]
    data.row_ids = data.row_ids[base]
    if data.labels is not None:
        data.query_labels = data.labels[held]
        data.labels = data.labels[base]

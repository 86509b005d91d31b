"""`load_dataset`: any source, checked and split."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, as_matrix, check_count, first_unusable, is_sparse
from nearbench.base.errors import InputError
from nearbench.base.kinds import as_sparse, pack_bits
from nearbench.base.text import listed
from nearbench.data.builtin import BUILT_IN, SYNTHETIC, is_built_in, load_built_in
from nearbench.data.copies import find_copies
from nearbench.data.dataset import Dataset, Request, rows_of
from nearbench.data.download import DOWNLOADS, fetch
from nearbench.data.judgements import read_judgements
from nearbench.data.naming import USUAL_ID_COLUMNS
from nearbench.data.readers.attributes import add_attributes, add_query_attributes
from nearbench.data.readers.companions import LABEL_SUFFIXES, read_labels, read_neighbors
from nearbench.data.readers.folders import read_folder
from nearbench.data.readers.formats import read_file, stem_and_suffix
from nearbench.data.split import default_holdout, hold_out, take_rows

_NAMES = ", ".join(f"{name}:ROWSxDIMENSIONS" if name in SYNTHETIC else name for name in (*BUILT_IN, *DOWNLOADS))


@dataclass(frozen=True)
class Companions:
    """Files that go with a source."""

    neighbors: Any = None
    attributes: Any = None
    query_attributes: Any = None
    qrels: Any = None
    id: str | None = None  # the column that `qrels` goes by


def is_named(source: Any) -> bool:
    return isinstance(source, str) and (is_built_in(source) or source in DOWNLOADS)


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not is_named(source)


def is_label_file(label: Any) -> bool:
    return isinstance(label, str | os.PathLike) and stem_and_suffix(Path(label))[1] in LABEL_SUFFIXES


def name_of(source: Any) -> str:
    if is_file(source):
        path = Path(source).absolute()
        return path.resolve().name if path.is_dir() else stem_and_suffix(path)[0]
    if is_named(source):
        return source
    return source.name if isinstance(source, Dataset) else "data"


def _read(source: Any, request: Request, seed: int, holdout: int | None) -> Dataset:
    if isinstance(source, Dataset):
        return replace(source, notes=list(source.notes))
    if is_named(source) and source not in DOWNLOADS:
        return load_built_in(source, seed, holdout)
    if isinstance(source, str | os.PathLike):
        path = fetch(str(source)) if is_named(source) else Path(source).expanduser()
        if not path.exists():
            raise InputError(f"{source} is neither a file nor a dataset's name ({_NAMES})")
        return read_folder(path, request) if path.is_dir() else read_file(path, request)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        from nearbench.data.readers.frames import frame_table
        from nearbench.data.tables.reading import read_table

        return read_table(frame_table(source), request)
    if is_sparse(source):
        return Dataset(source)
    return Dataset(source.tolist() if getattr(source, "dtype", None) == np.dtype(object) else source)


def _checked_rows(values: Any, where: str, request: Request, base: Dataset | None = None) -> Any:
    """With `base`, these are its queries."""
    width = base.vectors.shape[1] if base else None
    if is_sparse(base.vectors if base else values):
        return as_sparse(values, where, width)
    if base and base.bits and np.shape(values)[1:] == (base.bits,):
        return pack_bits(as_matrix(values, where, base.bits), where)
    matrix = as_matrix(values, where, width, request.for_study)
    return _as_bytes(matrix, where) if request.bits or (base and base.bits) else matrix


def _as_bytes(matrix: Array, where: str) -> Array:
    """sentence-transformers' `binary` is the packed byte less 128."""
    if matrix.dtype == np.uint8:
        return matrix
    if matrix.dtype == np.int8:
        return matrix.view(np.uint8) ^ 128
    octets = matrix.clip(0, 255).astype(np.uint8)
    if matrix.dtype == bool or not np.array_equal(octets, matrix):
        raise InputError(f"{where}: `bits` is for packed bytes, which are whole numbers from 0 to 255, or int8")
    return octets


def _gaps(labels: Array) -> Array:
    if labels.dtype.kind == "f":
        return np.isnan(labels)
    if labels.dtype != object:
        return np.zeros(len(labels), bool)
    return np.array([not isinstance(label, str) and str(label) in ("None", "nan", "<NA>") for label in labels], bool)


def _as_column(labels: Any, rows: int, where: str) -> Array:
    column = np.asarray(labels)
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{where} has {rows} rows, but its labels have the shape {column.shape}")
    return column.reshape(rows)


def _checked_labels(labels: Any, rows: int, where: str) -> Array | None:
    if labels is None:
        return None
    labels = _as_column(labels, rows, where)
    if (gaps := np.flatnonzero(_gaps(labels))).size:
        raise InputError(f"{where}: the label of row {gaps[0]} is missing")
    if labels.dtype == object:
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and (bad := first_unusable(labels[:, None])):
        raise InputError(f"{where}: the label of row {bad.row} is {bad.problem}")
    return labels.astype(str) if labels.dtype.kind == "S" else labels


def _whole_if_all_are(labels: Array) -> Array:
    """Gaps make floats of whole numbers."""
    are_whole = labels.dtype.kind == "f" and (labels == labels.round()).all() and (np.abs(labels) < 2**53).all()
    return labels.astype(np.int64) if are_whole else labels


def _drop_unlabelled_rows(data: Dataset, where: str) -> None:
    if data.labels is None:
        return
    labels = _as_column(data.labels, data.vectors.shape[0], where)
    kept = np.flatnonzero(~_gaps(labels))
    if not len(kept):
        raise InputError(f"{where}: no row has a label")
    if len(kept) < len(labels):
        data.unlabelled += len(labels) - len(kept)
        data.keep_rows(kept, data.vectors[kept])
        data.labels = _whole_if_all_are(labels[kept])


def _drop_unlabelled_queries(data: Dataset, where: str) -> None:
    if data.query_labels is None:
        return
    labels = _as_column(data.query_labels, data.queries.shape[0], where)
    kept = np.flatnonzero(~_gaps(labels))
    if not len(kept):
        data.query_labels = None
    elif len(kept) < len(labels):
        data.unlabelled += len(labels) - len(kept)
        data.queries = data.queries[kept]
        data.query_labels = _whole_if_all_are(labels[kept])
        data.query_row_ids = data.query_row_ids[kept]
        data.query_attributes = rows_of(data.query_attributes, kept)


def load_dataset(
    source: Any,
    queries: Any = None,
    label: Any = None,
    *,
    columns: Sequence[str] | None = None,
    neighbors: str | os.PathLike[str] | None = None,
    attributes: Any = None,
    query_attributes: Any = None,
    bits: bool = False,
    id: str | None = None,
    qrels: str | os.PathLike[str] | None = None,
    holdout: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Read a dataset's name, a file, a folder, an array or a DataFrame, with its values as stored.

    `label` is a column's name, a file of labels, or an array. With `queries`, every row of the
    source is kept, in order. Without, and unless the source brings its own, `holdout` rows become
    the queries: a seeded sample, stratified by label, that takes each row's copies along. `holdout=0`
    keeps every row, and may leave no queries. `attributes` and `query_attributes` are tables of columns for filters,
    with a row for each row of the source and for each of the `queries`. `bits` says that the values are packed bytes.
    `qrels` is a file of relevance judgements, which go by the column `id`.
    """
    companions = Companions(neighbors, attributes, query_attributes, qrels, id)
    return load(source, queries, label, request_for(label, columns, bits=bits), holdout, seed, companions)


def request_for(
    label: Any, columns: Sequence[str | int] | None, for_study: bool = False, bits: bool | None = None
) -> Request:
    is_column = isinstance(label, str | int) and not is_label_file(label)
    names = [columns] if isinstance(columns, str) else columns
    chosen = tuple(map(str, names)) if names else None
    return Request(str(label) if is_column else None, chosen, for_study=for_study, bits=bool(bits))


def load(
    source: Any,
    queries: Any,
    label: Any,
    request: Request,
    holdout: int | None,
    seed: int,
    companions: Companions | None = None,
) -> Dataset:
    companions = companions or Companions()
    if companions.id or companions.qrels is not None:
        keys = (companions.id,) if companions.id else USUAL_ID_COLUMNS
        request = replace(request, tested=(*request.tested, *keys), keys=keys)
    where = str(source) if is_file(source) else name_of(source)
    data = _load_rows(source, label, request, holdout, seed, where)
    data.id_column = companions.id or data.id_column
    if companions.attributes is not None:
        add_attributes(data, companions.attributes, request.keys)
    if queries is not None:
        where = _name_of_queries(queries)
        data.take_queries(load_queries(queries, data, request, seed))
        data.neighbors = None
    elif data.queries is None or (isinstance(source, Dataset) and not data.queries.shape[0]):
        _hold_out(data, holdout, seed, ours=is_file(source))
    elif holdout and data.queries.shape[0] != holdout:
        raise InputError(f"{where} brings its own queries, so holdout does not apply")
    if queries is None:
        data.queries = _checked_rows(data.queries, where, request, data)
    if not data.queries.shape[0] and holdout != 0:
        raise InputError(f"{where} has no queries")
    if not data.is_held_out:
        data.query_row_ids = np.arange(data.queries.shape[0])
    if companions.query_attributes is not None:
        add_query_attributes(data, companions.query_attributes, request.keys)
    if request.for_study:
        _drop_unlabelled_queries(data, where)
    data.query_labels = _checked_labels(data.query_labels, data.queries.shape[0], where)
    if companions.neighbors is not None:
        data.neighbors = read_neighbors(Path(companions.neighbors), data)
    if companions.qrels is not None:
        data.judgements = read_judgements(companions.qrels, data, companions.id)
    return data


def _load_rows(source: Any, label: Any, request: Request, holdout: int | None, seed: int, where: str) -> Dataset:
    data = _read(source, request, seed, holdout)
    data.name = name_of(source) or "data"
    if request.label and not data.label:
        raise InputError(f'{where} has no named columns, so "{request.label}" selects nothing')
    if request.columns and not data.columns:
        raise InputError(f'{where} has no named columns, so "{request.columns[0]}" selects nothing')
    if request.bits and is_sparse(data.vectors):
        raise InputError(f"{where} has sparse rows, and `bits` is for packed bytes")
    data.vectors = _checked_rows(data.vectors, where, request)
    if request.bits and not data.bits:
        data.bits = 8 * data.vectors.shape[1]
        data.metric = "hamming"
    if label is not None and request.label is None:
        data.labels = read_labels(Path(label), data.vectors.shape[0], request) if is_label_file(label) else label
        data.query_labels = None
        data.label = Path(label).name if is_label_file(label) else None
    if data.row_ids is None or len(data.row_ids) != data.vectors.shape[0]:
        data.row_ids = np.arange(data.vectors.shape[0])
    if request.for_study:
        _drop_unlabelled_rows(data, where)
    data.labels = _checked_labels(data.labels, data.vectors.shape[0], where)
    return data


def _name_of_queries(source: Any) -> str:
    return str(source) if is_file(source) else "queries"


def load_queries(source: Any, base: Dataset, request: Request, seed: int = 0) -> Dataset:
    """Every row of `source`, with the columns of `base`."""
    found = _read(source, request.for_queries_of(base), seed, None)
    if len(found.categories) != len(base.categories):
        raise InputError(f"{_name_of_queries(source)} must be a table with the columns {listed(base.columns or [])}")
    found.vectors = _checked_rows(found.vectors, _name_of_queries(source), request, base)
    return found


def _hold_out(data: Dataset, holdout: int | None, seed: int, ours: bool) -> None:
    if holdout == 0:
        data.queries = data.vectors[:0]
        return
    rows = data.vectors.shape[0]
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
    data.query_row_ids = data.row_ids[held]
    data.query_attributes = rows_of(data.attributes, held)
    if data.labels is not None:
        data.query_labels = data.labels[held]
        data.labels = data.labels[base]
    data.keep_rows(base, take_rows(data.vectors, base, ours))

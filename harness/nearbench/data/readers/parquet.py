"""Parquet: one file or a folder of shards, read in batches so that it is in memory only once."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_fits_memory
from nearbench.data.readers.table import Layout, Table, as_dataset, choose_layout, extract_labels, extract_vectors

_BATCH_VALUES = 1 << 23


def find_shards(folder: Path) -> tuple[list[Path], list[Path]]:
    """(base, queries). Files are split by `train` and `test` in their names, where they use them."""
    files = [path for path in folder.rglob("*") if path.suffix.lower() == ".parquet" and path.name[0] not in "._"]
    files.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path)))

    def named(word: str) -> list[Path]:
        return [file for file in files if any(part.startswith(word) for part in file.relative_to(folder).parts)]

    train = named("train") or named("shuffle_train")
    return (train, named("test")) if train else (files, [])


def _table(path: Path, batch: Any, first_row: int) -> Table:
    columns = [pa.chunked_array([column]) for column in batch.columns]
    index = (batch.schema.pandas_metadata or {}).get("index_columns", ())
    return Table(
        columns, batch.schema.names, str(path), lambda n: f"row {first_row + n} (counting from 0)", index=index
    )


def _open(path: Path) -> Any:
    try:
        return pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is cut off, or is not Parquet: {error}") from None


def read_parquet(paths: list[Path], request: Request) -> Dataset:
    counts = {path: _open(path).metadata.num_rows for path in paths}
    paths = [path for path in paths if counts[path]]
    if not paths:
        raise InputError(f"{next(iter(counts))} has no data rows")
    head = _table(paths[0], next(_open(paths[0]).iter_batches(256)), 0)
    layout = choose_layout(head, request)
    first = extract_vectors(head, layout)
    shape = sum(counts.values()), first.shape[1]
    check_fits_memory(paths[0], shape, first.itemsize)
    wanted = [*layout.features, *([] if layout.label is None else [layout.label])]
    names = [(head.names or [])[column] for column in wanted]
    narrowed = Layout(list(range(len(layout.features))), layout.is_vector, None, [])
    vectors, labels, filled = np.empty(shape, first.dtype), [], 0
    for path in paths:
        file, row = _open(path), 0
        if odd := set(head.names or ()) ^ set(file.schema_arrow.names):
            raise InputError(f'{path} and {paths[0].name} are not alike: only one has the column "{min(odd)}"')
        for batch in file.iter_batches(max(256, _BATCH_VALUES // max(1, shape[1])), columns=names):
            table = _table(path, batch.select(names), row)
            part = extract_vectors(table, narrowed, shape[1])
            vectors = vectors.astype(np.result_type(vectors, part), copy=False)
            vectors[filled : filled + len(part)] = part
            if layout.label is not None:
                labels.append(extract_labels(table, len(names) - 1))
            filled, row = filled + len(part), row + len(batch)
    pa.default_memory_pool().release_unused()
    return as_dataset(head, layout, vectors, np.concatenate(labels) if labels else None)

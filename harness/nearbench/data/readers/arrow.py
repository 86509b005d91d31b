"""Parquet, and Arrow's own files and streams."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from nearbench.base.errors import InputError
from nearbench.data.dataset import Request
from nearbench.data.readers.files import check_expansion
from nearbench.data.tables.table import Table, from_arrow

_BATCH_VALUES = 1 << 22
_FIRST_ROWS = 16


def _table(path: Path, schema: Any, batches: Iterable[Any], rows: int = 0) -> Table:
    """`rows`, if the file states them, lets the first batch show what all will take."""
    kept = []
    kept_rows = 0
    kept_bytes = 0
    for batch in batches:
        kept.append(batch)
        kept_rows += len(batch)
        kept_bytes += batch.nbytes
        check_expansion(path, kept_bytes * max(1, rows / max(1, kept_rows)))
    return from_arrow(pa.Table.from_batches(kept, schema), str(path), lambda row: f"row {row} (counting from 0)")


def read_parquet(path: Path, request: Request) -> Table:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is cut off, or is not Parquet: {error}") from None
    with file:
        rows = file.metadata.num_rows
        groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
        values = sum(group.column(column).num_values for group in groups for column in range(group.num_columns))
        check_expansion(path, values, f"it has {values:,} values, which take at least")
        # A text that repeats is stored once, so only reading shows its size.
        texts = [field.name for field in file.schema_arrow if not pa.types.is_primitive(field.type)]
        sample = next(file.iter_batches(_FIRST_ROWS, columns=texts), None) if texts else None
        row_bytes = sample.nbytes / max(1, len(sample)) if sample is not None else 0
        batch_rows = int(_BATCH_VALUES / max(1, values / max(1, rows), row_bytes / 8))
        return _table(path, file.schema_arrow, file.iter_batches(max(_FIRST_ROWS, batch_rows)), rows)


def read_arrow(path: Path, request: Request) -> Table:
    with pa.memory_map(str(path)) as source:
        is_stream = source.read(6) != b"ARROW1"
        source.seek(0)
        if is_stream:
            stream = pa.ipc.open_stream(source)
            return _table(path, stream.schema, stream)
        file = pa.ipc.open_file(source)
        return _table(path, file.schema, map(file.get_batch, range(file.num_record_batches)))

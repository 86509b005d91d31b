"""Files of columns for filters, beside a source that has none: any table, or big-ann's tags."""

import os
from pathlib import Path
from typing import Any

from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, QueryFilter, Request
from nearbench.data.readers.formats import format_of, stem_and_suffix, unpacked
from nearbench.data.readers.sparse import read_spmat
from nearbench.index.columns import Condition

TAG_SUFFIX = ".spmat"
TAGS = "tags"


def _is_tag_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and stem_and_suffix(Path(source))[1] == TAG_SUFFIX


def _read_tags(path: Path) -> Any:
    """A sparse matrix, whose row lists a vector's tags."""
    import pandas as pd
    import pyarrow as pa

    starts, columns, _, _ = read_spmat(path)
    tags = pa.LargeListArray.from_arrays(starts, columns)
    return pa.table({TAGS: tags}).to_pandas(types_mapper=pd.ArrowDtype)


def read_frame(path: Path, keys: tuple[str, ...] = ()) -> tuple[Any, str | None]:
    """Every column as a DataFrame, and the file's decimal mark."""
    from nearbench.data.readers.dialects import choose_table_reading
    from nearbench.data.readers.text import delimited_table
    from nearbench.data.tables.reading import as_frame

    with unpacked(path) as file:
        if _is_tag_file(file):
            return _read_tags(file), None
        format = format_of(file)
        if format.module == "text":
            table = delimited_table(file, choose_table_reading(file), Request(keys=keys))
        elif format.gives == "table":
            table = format.read(file, Request())
        else:
            raise InputError(f"{path} has no named columns; give a table, such as Parquet, CSV or JSON Lines")
    if not table.columns:
        raise InputError(f"{path} has no columns")
    return as_frame(table, list(range(len(table.columns)))), table.mark


def _joined(data: Dataset, own: Any, source: Any, rows: int, what: str, keys: tuple[str, ...]) -> Any:
    if isinstance(source, str | os.PathLike):
        frame, mark = read_frame(Path(source).expanduser(), keys)
        data.mark = mark or data.mark
    elif hasattr(source, "iloc") and source.ndim == 2:
        frame = source.reset_index(drop=True)
        source = "the DataFrame of attributes"
    else:
        raise InputError(f"attributes must be a file or a DataFrame, not {type(source).__name__}")
    if len(frame) != rows:
        raise InputError(f"{source} has {len(frame):,} rows, but {data.name} has {rows:,} {what}")
    if own is None:
        return frame
    for name in own.columns.intersection(frame.columns):
        if not own[name].astype(str).equals(frame[name].astype(str)):
            raise InputError(
                f'{source} and {data.name} both have a column "{name}", with other values or in another order'
            )
    return own.join(frame[frame.columns.difference(own.columns, sort=False)])


def add_attributes(data: Dataset, source: Any, keys: tuple[str, ...] = ()) -> None:
    """Before any rows are held out."""
    data.attributes = _joined(data, data.attributes, source, data.vectors.shape[0], "rows", keys)


def add_query_attributes(data: Dataset, source: Any, keys: tuple[str, ...] = ()) -> None:
    """In big-ann's tags, a row must have every tag of the query."""
    if data.is_held_out:
        raise InputError(
            "query_attributes needs a file of queries; those that are held out have their own rows' values"
        )
    data.query_attributes = _joined(data, data.query_attributes, source, data.queries.shape[0], "queries", keys)
    if _is_tag_file(source):
        wanted = data.query_attributes[TAGS].tolist()
        data.query_filters = [QueryFilter(tuple(Condition(TAGS, "==", tag) for tag in sorted(tags))) for tags in wanted]

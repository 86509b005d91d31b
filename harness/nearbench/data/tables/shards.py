"""One table from the tables of a folder's shards."""

from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from nearbench.base.errors import InputError
from nearbench.data.readers.files import check_expansion
from nearbench.data.tables.table import Table, typed_column

_EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _partitions(shard: Path) -> dict[str, str]:
    """The columns that folders named like `label=a` stand for."""
    pairs = [part.split("=", 1) for part in shard.parent.parts if "=" in part]
    return {unquote(name): "" if value == _EMPTY_PARTITION else unquote(value) for name, value in pairs}


def joined(folder: Path, shards: list[Path], tables: list[Table]) -> Table:
    check_expansion(folder, sum(column.nbytes for table in tables for column in table.columns))
    partitions = [_partitions(shard) for shard in shards]
    for shard, table, partition in zip(shards, tables, partitions, strict=True):
        if odd := {*table.titles, *partition} ^ {*tables[0].titles, *partitions[0]}:
            raise InputError(f'{folder / shard} and {shards[0]} are not alike: only one has the column "{min(odd)}"')
    try:
        parts = [pa.table(table.columns, names=table.titles) for table in tables]
        whole = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{folder}: its shards are not alike: {error}") from None
    sizes = [table.rows for table in tables]
    for name in partitions[0]:
        if name not in whole.column_names:
            values = typed_column([partition[name] for partition in partitions])
            whole = whole.append_column(name, values.take(np.repeat(np.arange(len(sizes)), sizes)))
    starts = [0, *accumulate(sizes)]

    def locate(row: int) -> str:
        shard = bisect_right(starts, row) - 1
        return f"{shards[shard]}, {tables[shard].locate(row - starts[shard])}"

    return Table(whole.columns, whole.column_names, str(folder), locate, index=tables[0].index, inner=tables[0].inner)

"""Files that go with a source: its labels, and its true neighbours."""

import csv
from pathlib import Path

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers import binary
from nearbench.data.readers.files import open_text
from nearbench.data.readers.formats import FORMAT_OF, read_array, read_file, stem_and_suffix, unpacked

# With the separator that each may have. A line of a .txt file is one label, whatever it holds.
_TEXT_LABELS = {".txt": "\n", ".labels": "\n", ".csv": ",", ".tsv": "\t"}
LABEL_SUFFIXES = (".npy", ".idx", *_TEXT_LABELS)


def read_labels(path: Path, rows: int, request: Request) -> Array:
    """One label for each of `rows`. A text file may have a header."""
    suffix = stem_and_suffix(path)[1]
    if suffix not in _TEXT_LABELS:
        return read_array(path)
    from nearbench.data.tables.labels import extract_labels
    from nearbench.data.tables.layout import usual_label_column
    from nearbench.data.tables.table import Table, typed_column

    with unpacked(path) as file, open_text(file) as text:
        lines = text.read().rstrip().split("\n")
    records = [[line] for line in lines]
    if _TEXT_LABELS[suffix] != "\n":
        records = [record or [""] for record in csv.reader(lines, delimiter=_TEXT_LABELS[suffix])]
    # A first line that recurs is a label, and the file is then a line too long.
    has_header = len(records) == rows + 1 and records[0] not in records[1:]
    body = records[has_header:]
    if ragged := [number for number, record in enumerate(records, 1) if len(record) != len(records[0])]:
        raise InputError(f"{path}: line {ragged[0]} has another number of columns than the first")
    columns = [typed_column(cells) for cells in zip(*body, strict=True)]
    table = Table(columns, records[0] if has_header else None, str(path), lambda row: f"line {row + 1 + has_header}")
    named = [column for column, title in enumerate(table.titles) if title or len(columns) == 1]
    column = named[0] if len(named) == 1 else usual_label_column(table, [])
    if column is None:
        raise InputError(f'{path} has {len(columns)} columns; give it one, or name one "label"')
    return extract_labels(table, column, request.for_study)


def read_neighbors(path: Path, data: Dataset) -> Array:
    """Row numbers, with a row for each query."""
    suffix = stem_and_suffix(path)[1]
    if suffix not in FORMAT_OF or suffix in binary.BIN_TYPES:
        with unpacked(path) as file:
            return binary.read_bin_truth(file)
    theirs = read_file(path, Request())
    if theirs.neighbors is not None:
        return theirs.neighbors
    # VectorDBBench names queries and rows by their `id`, and not by their position.
    neighbors = theirs.vectors
    if theirs.attributes is None or "id" not in theirs.attributes:
        return neighbors
    if data.query_attributes is not None and "id" in data.query_attributes:
        places = _places(data.query_attributes["id"].to_numpy(), theirs.attributes["id"].to_numpy())
        if (places >= 0).all():
            neighbors = neighbors[places]
    if data.attributes is not None and "id" in data.attributes:
        neighbors = _places(neighbors, data.attributes["id"].to_numpy())
    return neighbors


def _places(wanted: Array, ids: Array) -> Array:
    """-1 for an id that is not there."""
    place_of = {id: place for place, id in enumerate(ids.tolist())}
    return np.array([place_of.get(id, -1) for id in wanted.ravel().tolist()]).reshape(wanted.shape)

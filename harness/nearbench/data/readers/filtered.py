"""The folders of other filtered benchmarks: Qdrant's, big-ann's and VectorDBBench's."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, QueryFilter
from nearbench.data.readers import binary
from nearbench.data.readers.attributes import TAG_SUFFIX, add_attributes, add_query_attributes, read_frame
from nearbench.data.readers.files import naming, open_text
from nearbench.data.readers.formats import read_array, stem_and_suffix
from nearbench.index.columns import Condition
from nearbench.index.helpers import padded

# The operator of a test whose value is a longitude, a latitude and a radius in metres.
WITHIN = "within"
_BOUNDS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_VECTORDBBENCH_LABELS = Path("scalar_labels.parquet")


def is_qdrant_folder(folder: Path) -> bool:
    return (folder / "vectors.npy").is_file() and (folder / "tests.jsonl").is_file()


def _qdrant_tests(column: str, kind: str, arguments: dict[str, Any]) -> list[Condition]:
    if kind == "match":
        return [Condition(column, "==", arguments["value"])]
    if kind == "match_any":
        return [Condition(column, "in", tuple(arguments["any"]))]
    if kind == "geo":
        return [Condition(column, WITHIN, tuple(float(arguments[key]) for key in ("lon", "lat", "radius")))]
    if kind == "range":
        bounds = tuple((_BOUNDS[key], value) for key, value in arguments.items() if value is not None)
        return [Condition(column, "between", bounds)]
    raise ValueError(f'it has a "{kind}" condition; nearbench takes match, match_any, range and geo')


def _qdrant_filter(conditions: Any) -> QueryFilter:
    if not conditions:
        return QueryFilter()
    if list(conditions) not in (["and"], ["or"]):
        raise ValueError(f'its conditions must have either "and" or "or", and they have {listed(list(conditions))}')
    ((join, clauses),) = conditions.items()
    tests: list[Condition] = []
    for clause in clauses:
        for column, kinds in clause.items():
            for kind, arguments in kinds.items():
                tests += _qdrant_tests(column, kind, arguments)
    found = QueryFilter(tuple(tests), join)
    hash(found)  # a list or an object in place of a value
    return found


def read_qdrant_folder(folder: Path) -> Dataset:
    path = folder / "tests.jsonl"
    queries = []
    filters = []
    neighbors = []
    with naming(path), open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                test = json.loads(line)
                queries.append(np.array(test["query"], np.float64))
                filters.append(_qdrant_filter(test.get("conditions")))
                neighbors.append(np.array(test.get("closest_ids") or [], np.int64))
            except KeyError as error:
                raise InputError(f"{path}: line {number} lacks the key {error}, or should not have it") from None
            except (ValueError, TypeError, AttributeError) as error:
                raise InputError(f"{path}: line {number} is not one of Qdrant's tests: {error}") from None
    data = Dataset(read_array(folder / "vectors.npy"), queries, name=str(folder), metric="cosine")  # type: ignore[arg-type]
    if longest := max(map(len, neighbors), default=0):
        data.neighbors = padded(neighbors, longest)
    if (folder / "payloads.jsonl").is_file():
        add_attributes(data, folder / "payloads.jsonl")
    if any(each.tests for each in filters):
        data.query_filters = filters
        data.notes.append("each query has a filter")
    return data


def _files(folder: Path, start: str, suffixes: Any) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.name.startswith(start))
    return [path for path in files if stem_and_suffix(path)[1] in suffixes]


def is_tagged_folder(folder: Path) -> bool:
    return bool(_files(folder, "base", [TAG_SUFFIX]))


def _only_file(folder: Path, start: str, suffixes: Any) -> Path:
    files = _files(folder, start, suffixes)
    if len(files) != 1:
        raise InputError(
            f"{folder} must hold one {start} file of the kind {' or '.join(suffixes)}, but it holds "
            f"{listed([path.name for path in files]) or 'none'}; give the rows as the source, and the other files "
            "as --queries, --attributes and --query-attributes"
        )
    return files[0]


def read_tagged_folder(folder: Path) -> Dataset:
    vectors, queries = (read_array(_only_file(folder, start, binary.BIN_TYPES)) for start in ("base", "query"))
    data = Dataset(vectors, queries, name=str(folder), notes=["each query has a filter"])
    add_attributes(data, _only_file(folder, "base", [TAG_SUFFIX]))
    add_query_attributes(data, _only_file(folder, "query", [TAG_SUFFIX]))
    return data


def _vectordbbench_filter(name: str, rows: int) -> str | None:
    """The one that a truth file's name stands for."""
    if label := re.fullmatch(r"neighbors_labels_(label_[\d.]+p)\.parquet", name):
        return f"labels == '{label[1]}'"
    removed = re.fullmatch(r"neighbors_int_(\d+\.?\d*)p\.parquet", name)
    percent = removed[1] if removed else {"neighbors_head_1p.parquet": "1", "neighbors_tail_1p.parquet": "99"}.get(name)
    return f"id >= {int(rows * (float(percent) / 100))}" if percent else None


def add_vectordbbench_filters(data: Dataset, folder: Path, files: list[Path]) -> list[Path]:
    """Returns the files that it read."""
    if data.attributes is None or "id" not in data.attributes:
        return []
    data.filters = [where for file in files if (where := _vectordbbench_filter(file.name, len(data.vectors)))]
    if _VECTORDBBENCH_LABELS not in files:
        return []
    path = folder / _VECTORDBBENCH_LABELS
    frame, _ = read_frame(path)
    ids = data.attributes["id"].to_numpy()
    if "labels" not in frame or ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(frame):
        raise InputError(f'{path} must have a column "labels", with a row for each id from 0')
    # Row i belongs to id i, wherever that row lies in the shards.
    data.attributes["labels"] = frame["labels"].iloc[ids].array
    return [_VECTORDBBENCH_LABELS]

"""The part that each column plays. One of mostly numbers is a coordinate unless there is a reason."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.tables.kinds import Kind, counts_rows, holds_codes, is_category, is_identifier, kind_of
from nearbench.data.tables.table import LABEL_NAMES, Table, name_key

NO_HEADER = "no header"
_SHORTEST_PACKED_VECTOR = 8


@dataclass(frozen=True)
class Layout:
    coordinates: list[int]  # the one column of vectors, or the columns of numbers
    is_vector: bool
    categories: list[int]  # only for a study
    label: int | None
    attributes: list[int]  # all the others
    kinds: dict[int, Kind]  # of every column but the label and those that only a filter names


def usual_label_column(table: Table, chosen: list[int]) -> int | None:
    named = [column for column, title in enumerate(table.titles) if name_key(title) in LABEL_NAMES]
    usual = [c for c in named if c not in chosen and kind_of(table.columns[c]) in (Kind.NUMBER, Kind.TEXT)]
    if len(usual) > 1:
        names = listed([table.titles[column] for column in usual])
        raise InputError(f"{table.source}: more than one column could be the label ({names}); choose with --label")
    return usual[0] if usual else None


def _label_column(table: Table, request: Request, chosen: list[int]) -> int | None:
    if request.base:
        found = table.find(request.base.label) if request.base.label else []
        return found[0] if found else None
    if request.label is not None:
        return table.position(request.label)
    return usual_label_column(table, chosen)


def _number_as_base(table: Table, base: Dataset) -> None:
    """With no header, queries that lack the label have their later columns one place early."""
    if table.names or NO_HEADER not in base.notes or not base.label or not base.label.isdigit():
        return
    if len(table.columns) == len(base.columns or ()) + len(base.left_out):
        table.titles = [str(number) for number in range(1, len(table.columns) + 2) if number != int(base.label)]


def choose_layout(table: Table, request: Request) -> Layout:
    if not table.rows:
        raise InputError(f"{table.source} has no data rows")
    if request.base:
        _number_as_base(table, request.base)
    chosen = [table.position(name) for name in request.columns or ()]
    label = _label_column(table, request, chosen)
    if label in chosen:
        raise InputError(f'{table.source}: "{request.label}" cannot be both the label and one of the columns')
    kinds = {column: kind_of(values) for column, values in enumerate(table.columns) if column != label}
    every_kind = kinds
    tested = {column for name in request.tested for column in table.find(name)} - set(chosen)
    kinds = {column: kind for column, kind in kinds.items() if column not in tested}
    if request.base and _has_columns_of(table, request.base, kinds, len(every_kind) - len(kinds)):
        numbers, categories = _columns_of_base(table, request.base)
        if not request.for_study and not chosen and kinds.get(numbers[0]) != Kind.VECTOR:
            # More coordinates than the base has are a mistake, which their count will show.
            numbers += sorted(set(_measurements(table, kinds, request)) - set(numbers))
    elif chosen:
        categories = [column for column in chosen if request.for_study and _is_wordy(table, column, kinds)]
        numbers = [column for column in chosen if column not in categories]
    elif Kind.VECTOR in kinds.values():
        vectors = [column for column, kind in kinds.items() if kind == Kind.VECTOR]
        # Lists inside a record, such as metadata or a sparse twin, describe a vector that stands beside it.
        numbers = [column for column in vectors if table.titles[column] not in table.inner] or vectors
        categories = []
    else:
        _refuse_packed_vectors(table)
        numbers = _measurements(table, kinds, request)
        categories = _categories(table, kinds, label) if request.for_study and not request.base else []
    is_vector = any(kinds.get(column) == Kind.VECTOR for column in numbers)
    if is_vector and len(numbers + categories) > 1:
        both = listed([table.titles[column] for column in numbers + categories])
        raise InputError(f"{table.source}: more than one column could be the vectors ({both}); choose with --columns")
    if not numbers and not categories:
        advice = (
            ". Its text is free text, or only renames the label; --columns overrides that" if request.for_study else ""
        )
        if tested:
            advice = ". A column that a filter names is no coordinate, unless --columns lists it"
        raise InputError(f"{table.source} has no column of numbers or vectors; it has {listed(table.titles)}{advice}")
    used = {*numbers, *categories}
    others = [c for c in every_kind if c not in used and (table.titles[c] or every_kind[c] != Kind.EMPTY)]
    return Layout(numbers, is_vector, categories, label, others, kinds)


def _has_columns_of(table: Table, base: Dataset, kinds: dict[int, Kind], tested: int) -> bool:
    """Whether a table of queries is matched to its base by name. If not, it is read as any other."""
    names = base.columns or []
    if base.categories:
        return True
    if len(names) != base.vectors.shape[1]:  # one column of vectors, or no table at all
        return any(kinds.get(column) == Kind.VECTOR for name in names for column in table.find(name))
    if len(set(names)) < len(names) or bool(table.names) == (NO_HEADER in base.notes):
        return False
    if table.names:
        return Kind.VECTOR not in kinds.values() or bool(table.find(names[0]))
    return len(kinds) + tested == len(names) + len(base.left_out) and set(names) <= set(table.titles)


def _columns_of_base(table: Table, base: Dataset) -> tuple[list[int], list[int]]:
    """(coordinates, categories)"""
    place_of = {title: column for column, title in enumerate(table.titles)}
    columns = [place_of[name] if name in place_of else table.position(name) for name in base.columns or []]
    split = len(columns) - len(base.categories)
    return columns[:split], columns[split:]


def _is_wordy(table: Table, column: int, kinds: dict[int, Kind]) -> bool:
    return kinds[column] == Kind.TEXT or (kinds[column] == Kind.NUMBER and holds_codes(table.columns[column]))


def _measurements(table: Table, kinds: dict[int, Kind], request: Request) -> list[int]:
    """Columns of numbers, but for those that name the rows: they would give away the label of a sorted table."""
    left_out_of_base = {name_key(name) for name in request.base.left_out} if request.base else set()
    columns = []
    for column, kind in kinds.items():
        title = table.titles[column]
        values = table.columns[column]
        if kind != Kind.NUMBER or title in table.index or (table.names and is_identifier(title, values)):
            continue
        if request.base:
            if name_key(title) in left_out_of_base:
                continue
        elif len(kinds) > 1 and counts_rows(values):
            continue
        if request.for_study and (holds_codes(values) or values.null_count == len(values)):
            continue
        columns.append(column)
    return columns


def measurements_beside(table: Table, layout: Layout, request: Request) -> list[int]:
    kinds = {column: layout.kinds[column] for column in layout.attributes if column in layout.kinds}
    return _measurements(table, kinds, request)


def _categories(table: Table, kinds: dict[int, Kind], label: int | None) -> list[int]:
    columns = []
    for column in kinds:
        values = table.columns[column]
        if not _is_wordy(table, column, kinds) or not is_category(values) or table.titles[column] in table.index:
            continue
        if table.names and is_identifier(table.titles[column], values):
            continue
        if label is None or not _is_renaming(values, table.columns[label]):
            columns.append(column)
    return columns


def _is_renaming(column: Any, label: Any) -> bool:
    """As the names of classes are, beside their numbers. It would give the answer away."""
    if pa.types.is_nested(label.type):
        return False
    labelled = pa.table({"column": column, "label": label}).filter(label.is_valid())
    pairs = labelled.group_by(["column", "label"]).aggregate([])
    return len(pairs) == pc.count_distinct(pairs["column"], "all").as_py() == pc.count_distinct(pairs["label"]).as_py()


def _refuse_packed_vectors(table: Table) -> None:
    for title, column in zip(table.titles, table.columns, strict=True):
        kind = column.type
        if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
            lengths = pc.unique(pc.binary_length(column)).drop_null().to_pylist()
            is_named_id = name_key(title).endswith("id")
            if len(lengths) == 1 and lengths[0] >= _SHORTEST_PACKED_VECTOR and not is_named_id:
                raise InputError(
                    f'{table.source}: column "{title}" has {lengths[0]} bytes in each row, which may be a vector of '
                    "an unknown type; save it as a list of numbers, or choose other columns with --columns"
                )

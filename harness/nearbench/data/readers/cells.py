"""Numbers as people write them: decimal commas, grouped thousands, and vectors in one cell."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"


def _number(mark: str) -> str:
    point, group = re.escape(mark), f"[{',' if mark == '.' else '.'}'’ \u00a0\u202f]"
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    return rf"[-+−]?(?:(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+){_EXPONENT}"


NUMBER_LIKE = f"{_number('.')}|{_number(',')}"
VECTOR_LIKE = r"[\[({]\s*[-+]?\.?[0-9]"
MISSING = r"(?i)(?:|nan|[-+]?inf(?:inity)?|n/?a|null|none|missing|[-?.]|#[a-z/0]+[!?]?)"
_LOOKS_NUMERIC = re.compile(rf"(?:{NUMBER_LIKE})$|{VECTOR_LIKE}")


def looks_numeric(cell: str) -> bool:
    return _LOOKS_NUMERIC.match(cell) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells need in order to be numbers; None if either would do for all."""
    point, comma = re.compile(_number(".")), re.compile(_number(","))
    votes = [bool(comma.fullmatch(cell)) - bool(point.fullmatch(cell)) for cell in cells]
    return None if not any(votes) else "," if sum(votes) > 0 else "."


def matches(texts: Any, pattern: str) -> Any:
    return pc.fill_null(pc.match_substring_regex(texts, f"^(?:{pattern})$"), False)


def first_true(flags: Any) -> int | None:
    position = pc.index(flags, True).as_py()
    return None if position < 0 else position


class BadCell(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def parse_numbers(texts: Any, mark: str | None) -> Any:
    """Trimmed texts as float64."""
    mark = mark or decimal_mark(pc.unique(texts).drop_null().to_pylist())
    if (row := first_true(pc.invert(matches(texts, _number(mark or "."))))) is not None:
        cell = texts[row].as_py()
        raise BadCell(row, f'"{cell[:60]}" is not a number' if cell else "the cell is empty")
    if mark is None and (row := first_true(pc.match_substring(texts, ","))) is not None:
        raise BadCell(row, f'the comma in "{texts[row]}" may mark decimals or thousands; save it without commas')
    digits = pc.replace_substring_regex(texts, f"[^-+−0-9eE{mark or '.'}]", "")
    return pc.cast(pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-"), pa.float64())


def parse_vectors(texts: Any) -> Any:
    """Texts such as `[0.1, 0.2]` or `[0.1 0.2]` as a list array of float64."""
    texts = texts.combine_chunks().cast(pa.large_string())
    ends = pc.binary_join_element_wise(
        pc.utf8_slice_codeunits(texts, 0, 1),
        pc.utf8_slice_codeunits(texts, -1),
        pa.scalar("", pa.large_string()),
    )
    if (row := first_true(pc.invert(matches(ends, r"\[\]|\(\)|\{\}")))) is not None:
        cell = texts[row].as_py() or ""
        raise BadCell(row, f'"{cell[:60]}" is not a whole [vector]; in a CSV file, a vector needs quotes around it')
    inside = pc.ascii_trim_whitespace(pc.ascii_trim(texts, "[](){}"))
    commas = pc.any(pc.match_substring(inside, ",")).as_py()
    lists = pc.split_pattern(inside, ",") if commas else pc.ascii_split_whitespace(inside)
    items = pc.ascii_trim_whitespace(lists.flatten())
    try:
        values = pc.cast(items, pa.float64())
    except pa.ArrowInvalid:
        try:
            values = parse_numbers(items, ".")
        except BadCell as bad:
            raise BadCell(pc.list_parent_indices(lists)[bad.row].as_py(), bad.problem) from None
    return pa.LargeListArray.from_arrays(lists.offsets, values)

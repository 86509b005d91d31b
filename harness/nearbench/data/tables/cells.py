"""Numbers as people write them: decimal commas, grouped thousands, and vectors in one cell."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"


def _number(mark: str) -> str:
    point = re.escape(mark)
    group = f"[{',' if mark == '.' else '.'}'’ \u00a0\u202f]"
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    decimals = r"\.[0-9]*" if mark == "." else ",[0-9]+"
    return rf"[-+−]?(?:(?:{whole})(?:{decimals})?|{point}[0-9]+){_EXPONENT}"


NUMBER = f"{_number('.')}|{_number(',')}"
MISSING = r"(?i:|nan|[-+]?inf(?:inity)?|n/?a|<na>|null|none|missing|unknown|[-–—?.]|#[a-z/0]+[!?]?)"
# A number with a sign or a unit beside it: 5%, <5, 16-, $ 5, (5), 5 kg, 5 ± 1.
DECORATED = rf"[-<>=≤≥~≈±($€£¥₹]{{0,2}} ?(?:{NUMBER})(?: ?± ?(?:{NUMBER}))? ?(?:[-+*)%‰$€£¥₹]|[A-Za-zµμ°/²³]{{1,5}})?"

_ITEM = rf"(?:[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|(?i:nan|-?inf))"
_CALL = r"[A-Za-z_][\w.]*\("  # as in tensor( and np.float32(
_WRAPPED_ITEM = rf"""(?:{_CALL}{_ITEM}\)|['"]?{_ITEM}['"]?)"""
_OPENING = rf"(?:{_CALL}|[\[({{])[\[(\s]*"
_SPARSE = r"(?:SparseVector)?\([0-9]+, ?[\[{]"  # as Spark prints it
# Only the start of a cell is matched, since a vector may be long.
VECTOR_START = "|".join(
    [
        rf"""{_OPENING}{_WRAPPED_ITEM}(?:\s*[,;]\s*|\s+)(?:{_WRAPPED_ITEM}|\.\.\.)""",
        rf"\[{_ITEM}(?:\]$|$)",
        rf"{_ITEM}(?: ?[,;|] ?| +){_ITEM}(?:$|(?: ?[,;|] ?| +){_ITEM}(?:$|[ ,;|]))",
        _SPARSE,
        rf"\{{[^\[]{{1,60}}\[{_ITEM}, ?{_ITEM}",
        rf"[0-9]+:{_ITEM} [0-9]+:{_ITEM}",
        rf"""\{{['"]?[0-9]+['"]?: ?{_ITEM},""",
    ]
)
_NUMBER = re.compile(NUMBER)
_VECTOR_START = re.compile(VECTOR_START)
_UNDER_POINT = re.compile(_number("."))
_UNDER_COMMA = re.compile(_number(","))


def looks_vector(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is None and _VECTOR_START.match(cell) is not None


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None or _VECTOR_START.match(cell) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells need in order to be numbers; None if either would do for all."""
    votes = [bool(_UNDER_COMMA.fullmatch(cell)) - bool(_UNDER_POINT.fullmatch(cell)) for cell in cells]
    if not any(votes):
        return None
    return "," if sum(votes) > 0 else "."


def matches(texts: Any, pattern: str) -> Any:
    return starts_with(texts, f"(?:{pattern})$")


def starts_with(texts: Any, pattern: str) -> Any:
    return pc.fill_null(pc.match_substring_regex(texts, f"^(?:{pattern})"), False)


def count(flags: Any) -> int:
    return pc.sum(flags).as_py() or 0


def first_true(flags: Any) -> int | None:
    position = pc.index(flags, True).as_py()
    return None if position < 0 else position


def without_missing(texts: Any, pattern: str = MISSING) -> Any:
    """With nulls in place of marks such as NA."""
    return pc.if_else(matches(texts, pattern), None, texts)


class BadCell(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row = row
        self.problem = problem


def parse_numbers(texts: Any, mark: str | None) -> Any:
    """Trimmed texts as float64. Nulls stay."""
    mark = mark or decimal_mark(pc.unique(texts).drop_null().to_pylist())
    row = first_true(pc.and_(texts.is_valid(), pc.invert(matches(texts, _number(mark or ".")))))
    if row is not None:
        raise BadCell(row, f'"{texts[row].as_py()[:60]}" is not a number')
    row = None if mark else first_true(pc.match_substring(texts, ","))
    if row is not None:
        raise BadCell(row, f'the comma in "{texts[row]}" may mark decimals or thousands; save it without commas')
    digits = pc.replace_substring_regex(texts, f"[^-+−0-9eE{mark or '.'}]", "")
    return pc.cast(pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-"), pa.float64())


def parse_vectors(texts: Any) -> Any:
    """Texts such as `[0.1, 0.2]`, `tensor([0.1, 0.2])` or `0.1 0.2` as a list array of float64."""
    is_open = pc.and_(starts_with(texts, _OPENING), pc.invert(matches(pc.utf8_slice_codeunits(texts, -1), r"[\])}]")))
    if (row := first_true(is_open)) is not None:
        cell = texts[row].as_py()[:60]
        raise BadCell(row, f'"{cell}" is not a whole [vector]; in a CSV file, a vector needs quotes around it')
    if (row := first_true(starts_with(texts, _SPARSE))) is not None:
        raise BadCell(row, "the vector is sparse; save it as a dense array")
    inside = pc.ascii_trim(texts, "[]{}() \t\r\n")
    with suppress(pa.ArrowInvalid):
        return _split_numbers(inside, lambda items: pc.cast(items, pa.float64()))
    if (row := first_true(pc.match_substring(texts, "..."))) is not None:
        raise BadCell(row, 'the vector was cut to "..." when it was printed; save it as Parquet, or with .tolist()')
    inside = pc.replace_substring_regex(texts, rf""",\s*\w+=.*$|{_CALL}|[\[\]{{}}()'"]""", "")
    inside = pc.ascii_trim(pc.replace_substring_regex(inside, "[;|]", ","), " ,\t\r\n")
    if (row := first_true(pc.match_substring_regex(texts, r"[0-9],[0-9]+;"))) is not None:
        raise BadCell(row, "the vector has both commas and semicolons; save it with decimal points")
    return _split_numbers(inside, lambda items: parse_numbers(items, "."))


def _split_numbers(texts: Any, parse: Callable[[Any], Any]) -> Any:
    has_commas = count(pc.match_substring(texts, ",")) > 0
    lists = pc.split_pattern(texts, ",") if has_commas else pc.ascii_split_whitespace(texts)
    try:
        values = parse(pc.ascii_trim_whitespace(lists.flatten()))
    except BadCell as bad:
        raise BadCell(pc.list_parent_indices(lists)[bad.row].as_py(), bad.problem) from None
    return pa.ListArray.from_arrays(lists.offsets, values)

"""The grammar of `where`. It is parsed, and never run."""

import ast
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from nearbench.base.errors import InputError

ALLOWED = (
    "A filter is tests joined by `and`. A test is a column, one of ==, !=, <, <=, > and >=, and a value; or "
    "`column in [values]`; or `value in column` for a column of lists. A value is a number, 'text', true, false "
    "or query.COLUMN. Put `backticks` around a name with spaces"
)
# Beside the operators of a Condition: the column's list holds the value.
HOLDS = "holds"
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": HOLDS}
_TOKEN = re.compile(
    r"""\s*(?:
    (?P<text>'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")
    |(?P<number>[-+]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<quoted>(?:query\.)?`[^`]+`)
    |(?P<word>\w+(?:\.\w+)*)
    |(?P<sign>[=!<>]=|[<>\[\](),])
    )""",
    re.VERBOSE,
)
_DATE = re.compile(r"\s*(\d{4}-\d\d-\d\d)")
_TRUTHS = {"true": True, "false": False}
_BRACKETS = {"[": "]", "(": ")"}


@dataclass(frozen=True)
class Name:
    column: str
    of_query: bool = False


@dataclass(frozen=True)
class Clause:
    column: str
    operator: str
    operand: Any  # a value, a tuple of values, or the Name of one of the query's


def unquoted(literal: str) -> str:
    """The text in quotes, with Python's escapes."""
    with warnings.catch_warnings(action="ignore"):  # an unknown escape stays as it is
        return ast.literal_eval(literal)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[re.Match[str]] = []
        self._next = 0
        place = 0
        while token := _TOKEN.match(text, place):
            self._tokens.append(token)
            place = token.end()
        if rest := text[place:].strip():
            advice = "; write == to test for equality" if rest.startswith("=") else ""
            raise self._error(f"cannot be read from {rest[:30]!r} on{advice}")

    def _error(self, problem: str) -> InputError:
        return InputError(f'the filter "{self._text}" {problem}. {ALLOWED}')

    def _peek(self) -> str:
        return self._tokens[self._next][0].strip() if self._next < len(self._tokens) else ""

    def _accept(self, word: str) -> bool:
        is_there = self._peek().lower() == word
        self._next += is_there
        return is_there

    def _unexpected(self, wanted: str) -> InputError:
        return self._error(f'has "{self._peek()}" in place of {wanted}' if self._peek() else f"ends without {wanted}")

    def clauses(self) -> list[Clause]:
        """Brackets around tests change nothing, as `and` is the only join."""
        clauses = []
        depth = 0
        while True:
            while self._accept("("):
                depth += 1
            clauses += self._comparisons()
            while depth and self._accept(")"):
                depth -= 1
            if not self._accept("and"):
                break
        if depth or self._peek():
            raise self._unexpected('")"' if depth else "`and`")
        return clauses

    def _comparisons(self) -> list[Clause]:
        """Several, as in `1 <= size < 5` or `['a', 'b'] in tags`."""
        if self._peek() == "[":
            items = self._list()
            if not items or not self._accept("in"):
                raise self._error("may begin a test with a list only as `[values] in column`")
            column = self._operand()
            return [self._clause(item, "in", column) for item in items]
        operands = [self._operand()]
        operators = []
        while self._peek().lower() in _MIRRORED:
            operators.append(self._peek().lower())
            self._next += 1
            operands.append(self._list() if operators[-1] == "in" and self._peek() in _BRACKETS else self._operand())
        if not operators:
            raise self._unexpected("a comparison")
        return [
            self._clause(left, sign, right) for sign, (left, right) in zip(operators, pairwise(operands), strict=True)
        ]

    def _clause(self, left: Any, operator: str, right: Any) -> Clause:
        is_left, is_right = (isinstance(side, Name) and not side.of_query for side in (left, right))
        if is_left and is_right and right.column.lower() in ("null", "none", "nan"):
            raise self._error(f"looks for {right.column}, but an empty cell passes no test")
        if is_left and is_right:
            raise self._error(f"compares two columns, {left.column} and {right.column}; text needs quotes around it")
        if not is_left and not is_right:
            raise self._error("has a test that names no column")
        if is_right and not isinstance(left, tuple):
            return Clause(right.column, _MIRRORED[operator], left)
        if is_right or (operator == "in" and not isinstance(right, tuple | Name)):
            raise self._error("needs [a list] after `in`, and nowhere else")
        return Clause(left.column, operator, right)

    def _list(self) -> tuple[Any, ...]:
        closing = _BRACKETS[self._peek()]
        self._next += 1
        values = []
        while not self._accept(closing):
            values.append(self._operand())
            if isinstance(values[-1], Name):
                raise self._error(f"has the name {values[-1].column} in a list; text needs quotes around it")
            if not self._accept(",") and self._peek() != closing:
                raise self._unexpected(f'"," or "{closing}"')
        return tuple(values)

    def _operand(self) -> Any:
        word = self._peek()
        kind = self._tokens[self._next].lastgroup if word else "sign"
        if kind == "sign" or word.lower() in ("and", "or", "not", "in"):
            raise self._unexpected("a column or a value")
        if date := _DATE.match(self._text, self._tokens[self._next].start()):
            raise self._error(f"has the date {date[1]}, which needs quotes around it")
        self._next += 1
        try:
            if kind == "text":
                return unquoted(word)
            if kind == "number":
                return float(word) if re.search("[.eE]", word) else int(word)
        except SyntaxError, ValueError:
            raise self._error(f"has {word[:30]}, which is no valid {kind}") from None
        if word.lower() in _TRUTHS:
            return _TRUTHS[word.lower()]
        return Name(word.removeprefix("query.").strip("`"), word.startswith("query."))


def parse(text: str) -> list[Clause]:
    return _Parser(text).clauses()


def columns_named(clauses: list[Clause]) -> tuple[str, ...]:
    of_queries = [clause.operand.column for clause in clauses if isinstance(clause.operand, Name)]
    return (*(clause.column for clause in clauses), *of_queries)

"""Showing figures, and keeping users' text as text wherever it is shown."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nearbench.base.errors import InputError

_Value = TypeVar("_Value")
_UNITS = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}
_TIME_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}


def printable(text: Any) -> str:
    """One line with no control characters, which a terminal would obey."""
    line = re.sub(r"[\r\n\t]+", " ", str(text))
    return re.sub("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "\ufffd", line)


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless a quote comes first."""
    if not isinstance(cell, str):
        return cell
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown_text(text: Any) -> str:
    # An entity keeps GitHub from making a link, a mention or an emoji of what follows.
    escaped = re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-])", r"\\\1", printable(text))
    return re.sub(r"[<>&@]|:(?=[^\s\d])|(?<=www)\.", lambda found: f"&#{ord(found[0])};", escaped)


def _quantity(value: Any, units: dict[str, Any], suffix: str, example: str) -> float:
    found = re.fullmatch(rf"(\d+\.?\d*(?:e\+?\d+)?|\.\d+)\s*([a-z]*?){suffix}", str(value).strip().lower())
    if not found or found[2] not in units or not float(found[1]):
        raise InputError(f"should be {example}, not {value!r}")
    return float(found[1]) * units[found[2]]


def parse_bytes(value: Any) -> int:
    return int(_quantity(value, _UNITS, "b?", 'a size such as "4GB" or "500MB"'))


def parse_seconds(value: Any) -> float:
    return _quantity(value, _TIME_UNITS, "", 'a positive time such as 60, "90s" or "5m"')


def parse_latency(value: Any) -> float:
    """In seconds. It needs its unit: a bare 5 is likelier to mean milliseconds than the seconds of other times."""
    units = {"us": 1e-6, "ms": 0.001, "s": 1}
    return _quantity(re.sub("[µμ]", "u", str(value)), units, "", 'a time with its unit, such as "5ms" or "500us"')


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    if math.isnan(value):
        return "–"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:.10f}".rstrip("0").rstrip(".")


def size(count: float) -> str:
    if count >= 1e9:
        return f"{figure(count / 1e9)} GB"
    if count >= 1e6:
        return f"{figure(count / 1e6)} MB"
    return f"{figure(count / 1e3)} kB"


def percent(value: float) -> str:
    return f"{figure(100 * value)}%"


def share(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.4f}"


def parsed(name: str, parse: Callable[[Any], _Value], value: Any) -> _Value:
    """With the name in any error."""
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{name} {error}") from None

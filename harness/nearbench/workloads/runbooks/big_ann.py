"""big-ann's runbooks: a YAML file with numbered steps under the name of each dataset."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.readers.files import naming
from nearbench.worker.drivers.runbook import Runbook
from nearbench.workloads.runbooks.writer import RunbookWriter

MOST_BYTES = 2_000_000
# In all its steps together, it may insert this many times the data's rows.
MOST_TURNS = 1000
_SPANS = {"insert": [""], "delete": [""], "replace": ["tags_", "ids_"], "search": []}


class _Loader(yaml.SafeLoader):
    """The usual one keeps the last of two equal keys, and would lose a step in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str):
                if key.value in seen:
                    what = "step" if key.value.isdecimal() else "the key"
                    raise InputError(f"{what} {key.value} is given twice, again on line {key.start_mark.line + 1}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_runbook(path: Path, dataset: str, rows: int) -> Runbook:
    with naming(path):
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"a runbook may have up to {MOST_BYTES:,} bytes")
        content = path.read_bytes()
    try:
        return _runbook(_section(yaml.load(content, _Loader), dataset), rows)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _is_step(key: Any) -> bool:
    return str(key).removeprefix("-").isdecimal()


def _section(document: Any, dataset: str) -> dict[Any, Any]:
    if isinstance(document, dict) and any(
        isinstance(value, dict) and "operation" in value for value in document.values()
    ):
        return document
    if not isinstance(document, dict) or not document or not all(isinstance(part, dict) for part in document.values()):
        raise InputError("a runbook has a dataset's name, and under it steps that are numbered from 1")
    if len(document) > 1 and dataset not in document:
        names = listed(list(map(str, document)))
        raise InputError(
            f'it has steps for {names}, and the dataset is called "{dataset}"; call its file after one of those, '
            "or give one as the dataset's `name` in an experiment file"
        )
    return document.get(dataset, next(iter(document.values())))


def _runbook(section: dict[Any, Any], rows: int) -> Runbook:
    if strangers := [key for key in section if not _is_step(key) and key not in ("max_pts", "gt_url")]:
        raise InputError(f'"{strangers[0]}" is neither a step\'s number, nor max_pts or gt_url')
    steps = {int(key): step for key, step in section.items() if _is_step(key)}
    most_live = section.get("max_pts", rows)
    if type(most_live) is not int:
        raise InputError(f"max_pts should be a whole number, not {most_live!r}")
    if min(steps, default=1) < 1:
        raise InputError(f"step {min(steps)}: steps are numbered from 1")
    writer = RunbookWriter(rows)
    changed = 0
    for number in range(1, len(steps) + 1):
        if number not in steps:
            raise InputError(f"step {number} is missing, though step {min(n for n in steps if n > number)} follows")
        writer.step = number
        try:
            changed += _apply(writer, steps[number], rows)
            if writer.live > most_live:
                raise InputError(f"{writer.live:,} rows are live, and max_pts is {most_live:,}")
            if changed > MOST_TURNS * rows:
                raise InputError(f"a runbook may change up to {MOST_TURNS} times as many rows as the data has")
        except InputError as error:
            raise InputError(f"step {number}: {error}") from None
    return writer.finish()


def _apply(writer: RunbookWriter, step: Any, rows: int) -> int:
    """Returns the number of rows that it changes."""
    operation = step.get("operation") if isinstance(step, dict) else None
    if not isinstance(operation, str) or operation not in _SPANS:
        found = f", not {operation!r}" if isinstance(operation, str) else ""
        raise InputError(f"its operation should be one of {', '.join(_SPANS)}{found}")
    if writer.step == 1 and operation != "insert":
        raise InputError(f"a runbook starts with an insert, not a {operation}")
    spans = [_span(step, prefix, rows) for prefix in _SPANS[operation]]
    if len({len(span) for span in spans}) > 1:
        raise InputError(f"it replaces {len(spans[0]):,} rows with {len(spans[1]):,}")
    getattr(writer, operation)(*spans)
    return len(spans[0]) if spans else 0


def _span(step: dict[Any, Any], prefix: str, rows: int) -> Array:
    for key in (f"{prefix}start", f"{prefix}end"):
        if type(step.get(key)) is not int:
            raise InputError(f"it needs a whole number as {key}")
    start = step[f"{prefix}start"]
    end = step[f"{prefix}end"]
    if not 0 <= start <= end:
        raise InputError(f"{prefix}start is {start} and {prefix}end is {end}, which is no range of rows")
    if end > rows:
        raise InputError(
            f"{prefix}end is {end}, past the {rows} rows to search; "
            "rows that are held out as queries do not count, so give the queries a file of their own"
        )
    return np.arange(start, end)

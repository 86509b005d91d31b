"""Reading an experiment: from a file or from any other source, with the caller's options over it."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nearbench.base.errors import InputError
from nearbench.data.load import is_file
from nearbench.data.readers.files import naming
from nearbench.index.protocol import Settings
from nearbench.running.experiment import (
    FILE_KEYS,
    DatasetSpec,
    Experiment,
    IndexSpec,
    Strict,
    StudySpec,
    WorkloadSpec,
    as_list,
)
from nearbench.running.options import Options

_TABLES: dict[str, type[Strict]] = {
    "dataset": DatasetSpec,
    "index": IndexSpec,
    "workload": WorkloadSpec,
    "knn": StudySpec,
}
_WORKLOAD_OPTIONS = (
    ("filter", "where"),
    ("filter", "keep", "relation"),
    ("updates", "runbook"),
    ("load", "clients", "p99"),
)


def load_experiment(source: Any, options: Options) -> Experiment:
    """An experiment file, or any other source as an experiment of one dataset."""
    origin = Path(source) if is_file(source) and Path(source).suffix.lower() == ".toml" else None
    document: Settings = _read_file(origin) if origin else {"dataset": [{"source": source}]}
    given = options.given()
    indexes = as_list(given.pop("index", []))
    only = [each.get("name", 0) if isinstance(each, dict) else each for each in indexes]
    if not all(isinstance(name, str) for name in only):
        raise InputError(
            "index must be names, such as 'file.py:Class', that a fresh process can load, or dicts with such a name"
        )
    if tables := [each for each in indexes if isinstance(each, dict)]:
        given["index"] = _with_tables(document.get("index", []), tables)
    for_datasets = {key: given.pop(key) for key in DatasetSpec.model_fields if key in given}
    for_study = {key: given.pop(key) for key in StudySpec.model_fields if key in given}
    if for_study and isinstance(document.get("knn", {}), dict):
        given["knn"] = document.get("knn", {}) | for_study
    if workloads := _workload_tables(given):
        given["workload"] = workloads
    experiment = _validated(Experiment, document | given, f"{origin}: " if origin else "")
    experiment.came_from(origin, only)
    start = origin.parent if origin and not workloads else Path()
    experiment.workload = [table.with_paths(lambda path: start / path.expanduser()) for table in experiment.workload]
    for number, spec in enumerate(experiment.dataset):
        if origin:
            _anchor_paths(spec, origin, number)
        experiment.dataset[number] = _validated(DatasetSpec, dict(spec) | for_datasets, "")
    return experiment


def _with_tables(own: Any, tables: list[Settings]) -> list[Settings]:
    """The caller's tables replace the file's own for the same index."""
    names = [table["name"] for table in tables]
    kept = [table for table in as_list(own) if not isinstance(table, dict) or table.get("name") not in names]
    return kept + [{key: as_plain(value) for key, value in table.items()} for table in tables]


def as_plain(value: Any) -> Any:
    """As TOML could hold it, where a notebook gives a range, a tuple or NumPy's numbers."""
    if isinstance(value, list | tuple | range):
        return list(map(as_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _workload_tables(given: Settings) -> list[Settings]:
    """Take the options that stand for `[[workload]]` tables out of `given`."""
    if "updates" in given:
        given["runbook"] = [str(each) if isinstance(each, Path) else each for each in as_list(given.pop("updates"))]
    tables = []
    for kind, *keys in _WORKLOAD_OPTIONS:
        if table := {key: as_list(given.pop(key)) for key in keys if key in given}:
            tables.append({"kind": kind} | table)
    return tables


def _read_file(path: Path) -> Settings:
    with naming(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        document = tomllib.loads(text)
        json.dumps(document, allow_nan=False)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except TypeError, ValueError:
        raise InputError(f"{path}: values must be finite numbers, text or booleans; put quotes around a date") from None
    return document


def _anchor_paths(spec: DatasetSpec, origin: Path, number: int) -> None:
    """Paths in a file start at its folder."""
    for key in (*FILE_KEYS, "label"):
        value = getattr(spec, key)
        is_column_number = key == "label" and type(value) is int
        if not isinstance(value, str | None) and not is_column_number:
            raise InputError(f"{origin}: [[dataset]] {number + 1}: {key} should be one text, not {value!r}")
    for key in spec.path_keys():
        setattr(spec, key, origin.parent / Path(getattr(spec, key)).expanduser())


def _validated[Model: Strict](model: type[Model], values: Settings, where: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{where}{_explained(error)}") from None


def _explained(error: ValidationError) -> str:
    # A misspelt key also makes the right one missing, and the spelling is the better thing to report.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    path = list(problem["loc"])
    model = _TABLES.get(str(path[0]))
    place = ""
    if model and len(path) > 1:
        table = path.pop(0)
        place = f"[[{table}]] {int(path.pop(0)) + 1}: " if isinstance(path[0], int) else f"[{table}]: "
    key = path[0] if path else "it"
    if problem["type"] == "extra_forbidden":
        return f'{place}unknown key "{key}"; the keys are {", ".join((model or Experiment).model_fields)}'
    if key in ("dataset", "index", "workload") and not place:
        return f"it needs each {key} in a table of its own, headed [[{key}]]"
    if problem["type"] == "missing":
        return f'{place}the key "{key}" is missing'
    if problem["type"] == "value_error":
        return f"{place}{key} {problem['ctx']['error']}"
    return f"{place}{key} {problem['msg'].partition(' ')[2]}, not {problem['input']!r}"

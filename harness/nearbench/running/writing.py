"""An experiment as the text of a file that runs it again."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from nearbench.base.paths import absolute
from nearbench.base.secrets import hide_params
from nearbench.data.load import is_named
from nearbench.index.protocol import Settings
from nearbench.index.registry import adapter_file
from nearbench.running.experiment import DatasetSpec, Experiment, IndexSpec

_MOST_STEPS_UP = 3
# For the keys whose values may come from Python.
_SUFFIXES = {
    "source": ".npy",
    "queries": ".npy",
    "label": ".npy",
    "attributes": ".parquet",
    "query_attributes": ".parquet",
}


def experiment_toml(experiment: Experiment, folder: Path) -> str:
    """For a file in `folder`. Arrays given from Python are left for the user to save and name."""
    top = experiment.model_dump(exclude_defaults=True, exclude={"dataset", "index", "workload", "knn"})
    parts = [_lines(top)]
    if experiment.knn:
        parts.append("[knn]\n" + _lines(experiment.knn.model_dump(exclude_defaults=True)))
    parts += [_dataset_table(spec, folder) for spec in experiment.dataset]
    workloads = [table.with_paths(partial(_seen_from, folder)) for table in experiment.workload]
    parts += ["[[workload]]\n" + _lines(table.model_dump()) for table in workloads]
    parts += [_index_table(table, experiment.locate(table.name), folder) for table in experiment.index]
    return "\n".join(parts).lstrip()


def _dataset_table(spec: DatasetSpec, folder: Path) -> str:
    table = {key: value for key, value in spec if value is not None} | {"name": spec.title}
    for key in spec.path_keys():
        table[key] = _seen_from(folder, Path(table[key]))
    advice = ""
    for key, suffix in _SUFFIXES.items():
        if not isinstance(table.get(key, ""), str | int):
            if key == "source" and hasattr(spec.source, "iloc"):
                suffix = ".parquet"  # which keeps the names of its columns
            table[key] = key + suffix
            advice += f"# `{key}` came from Python: save it as {key}{suffix} beside this file.\n"
    return f"{advice}[[dataset]]\n{_lines(table)}"


def _index_table(table: IndexSpec, located: str, folder: Path) -> str:
    name = located
    if file := adapter_file(located):
        name = f"{_seen_from(folder, file)}:{located.rpartition(':')[2]}"
    return "[[index]]\n" + _lines(hide_params(table.model_dump(exclude_none=True)) | {"name": name})


def _seen_from(folder: Path, path: Path) -> str:
    relative = os.path.relpath(absolute(path), folder.resolve())
    return relative if relative.count("..") <= _MOST_STEPS_UP and not is_named(relative) else str(absolute(path))


def _lines(table: Settings) -> str:
    """One line for each key. An axis of one value is written as that value."""
    lines = []
    for key, value in table.items():
        if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], list):
            value = value[0]
        lines.append(f"{_key(key)} = {_inline(value)}\n")
    return "".join(lines)


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _inline(value: Any) -> str:
    """tomli_w would give each item of a list a line of its own."""
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")

"""Records of arrays and numbers, as .npy files and one of JSON. Loading maps the arrays, and runs no stored code.

A record is a named tuple, or any object whose class annotates its fields. The fields' names are part of the
format of a saved index, less any leading underscore.
"""

import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from nearbench.base.arrays import read_only

_Record = TypeVar("_Record")


def _fields(kind: type) -> dict[str, Any]:
    """With the type that each has when it is not None."""
    fields = get_type_hints(kind)
    for name, hint in fields.items():
        if get_origin(hint) in (Union, UnionType):
            fields[name] = next(option for option in get_args(hint) if option is not NoneType)
    return fields


def stow(record: Any, folder: Path, name: str) -> None:
    def describe(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            np.save(folder / f"{path}.npy", value, allow_pickle=False)
            return {"array": "writable" if value.flags.writeable else "read-only"}
        if value is None or isinstance(value, bool | int | float | str | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        names = {field: field.lstrip("_") for field in _fields(type(value))}
        return {"fields": {key: describe(getattr(value, field), f"{path}.{key}") for field, key in names.items()}}

    (folder / f"{name}.json").write_text(json.dumps(describe(record, name)), encoding="utf-8")


def unstow(kind: type[_Record], folder: Path, name: str) -> _Record:
    """A write to one of its arrays changes only this process's copy."""

    def restore(kind: Any, described: Any, path: str) -> Any:
        if not isinstance(described, dict):
            return described
        if "array" in described:
            array = np.asarray(np.load(folder / f"{path}.npy", mmap_mode="c", allow_pickle=False))
            # Compiled code is specific to whether an array can be written.
            return array if described["array"] == "writable" else read_only(array)
        values = {}
        for field, hint in _fields(kind).items():
            key = field.lstrip("_")
            values[field] = restore(hint, described["fields"][key], f"{path}.{key}")
        if issubclass(kind, tuple):
            return kind(**values)
        record = object.__new__(kind)
        vars(record).update(values)
        return record

    return restore(kind, json.loads((folder / f"{name}.json").read_bytes()), name)

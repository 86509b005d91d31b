"""Dataclasses as JSON and arrays in one .npz, with no pickle: what workers reply and what the store keeps."""

import dataclasses
import io
import json
import zipfile
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nearbench.base.arrays import Array

_Record = TypeVar("_Record")
_FIELDS = "record"
_ARRAY = "$array"


class Damaged(Exception):
    """Stored bytes are not as they were written."""


def encode(record: Any) -> bytes:
    arrays: dict[str, Array] = {}

    def as_json(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {_ARRAY: name}
        if isinstance(value, np.generic):
            return value.item()
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    text = json.dumps(record, default=as_json)
    return pack_arrays({_FIELDS: np.frombuffer(text.encode(), np.uint8)} | arrays)


def decode(kind: type[_Record], content: bytes) -> _Record:
    arrays = unpack_arrays(content)

    def with_arrays(fields: dict[str, Any]) -> Any:
        return arrays[fields[_ARRAY]] if _ARRAY in fields else fields

    try:
        return typed(kind, json.loads(arrays[_FIELDS].tobytes(), object_hook=with_arrays))
    except (KeyError, ValueError) as error:
        raise Damaged(str(error)) from error


def typed(kind: type[_Record], plain: Any) -> _Record:
    """JSON values as the dataclasses that `kind` declares."""
    return _validator(kind).validate_python([plain])[0]  # type: ignore[arg-type]


@cache
def _validator(kind: Any) -> Any:
    from pydantic import TypeAdapter

    # In a list, because pydantic takes no settings for a dataclass at the top.
    return TypeAdapter(list[kind], config={"arbitrary_types_allowed": True})


def pack_arrays(arrays: dict[str, Array]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> dict[str, Array]:
    """Each member is read to its end, where its checksum is tested."""
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                member = io.BytesIO(archive.read(name))
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    except MemoryError:
        raise
    except Exception as error:  # zipfile answers a changed byte with any of a dozen errors
        raise Damaged(str(error)) from error
    return arrays

"""JSON and arrays in one .npz, with no pickle: what workers send and what the store keeps."""

import hashlib
import io
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, row_blocks


@dataclass
class Record:
    facts: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(
            buffer,
            allow_pickle=False,
            facts=np.frombuffer(json.dumps(self.facts).encode(), np.uint8),
            **self.arrays,
        )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Record":
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        return cls(json.loads(arrays.pop("facts").tobytes()), arrays)


def digest(*parts: Any) -> str:
    """A short hash of arrays, bytes and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            matrix = part.reshape(len(part), -1)
            for block in row_blocks(matrix, 1 << 20):
                state.update(np.ascontiguousarray(matrix[block]).view(np.uint8).data)
        else:
            state.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return state.hexdigest()[:24]

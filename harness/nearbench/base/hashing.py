"""The hash behind every key and checksum."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from nearbench.base.arrays import is_sparse, row_blocks

DIGEST_LENGTH = 24


def digest(*parts: Any) -> str:
    """A short hash of arrays, bytes, dataclasses and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if is_sparse(part):
            arrays = part.indptr.astype(np.int64), part.indices.astype(np.int64), part.data
            state.update(digest(part.shape, *(array[None] for array in arrays)).encode())
        elif isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            matrix = part.reshape(len(part), -1)
            for block in row_blocks(matrix, 1 << 20):
                state.update(np.ascontiguousarray(matrix[block]).view(np.uint8).data)
        elif isinstance(part, bytes):
            state.update(part)
        else:
            state.update(json.dumps(part, sort_keys=True, default=dataclasses.asdict).encode())
    return state.hexdigest()[:DIGEST_LENGTH]

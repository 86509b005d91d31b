"""Opening and mapping files, with sizes checked before anything is allocated."""

import gzip
import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.limits import memory_limit


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")  # type: ignore[return-value]


def open_text(path: Path, newline: str | None = None) -> IO[str]:
    return (gzip.open if is_gzipped(path) else open)(path, "rt", encoding="utf-8-sig", newline=newline)


def check_fits_memory(path: Path, shape: tuple[int, ...], itemsize: int) -> None:
    needed, memory = math.prod(shape) * itemsize, memory_limit()
    if needed > memory:
        raise InputError(
            f"{path}: its header claims {' x '.join(map(str, shape))} values, {needed / 1e9:,.1f} GB, "
            f"and this machine has {memory / 1e9:.1f} GB"
        )


def check_length(path: Path, shape: tuple[int, ...], itemsize: int, held: int) -> None:
    row_bytes = math.prod(shape[1:]) * itemsize
    if (claimed := shape[0] * row_bytes) != held:
        cause = f"it is cut off in row {held // row_bytes}" if held < claimed else "is the format right?"
        raise InputError(
            f"{path}: its header claims {' x '.join(map(str, shape))} values, {claimed:,} bytes, "
            f"but it holds {held:,}; {cause}"
        )


def mapped(path: Path, dtype: Any, offset: int, shape: tuple[int, ...]) -> Array:
    """The rest of the file after `offset`, which must be exactly `shape`."""
    check_length(path, shape, np.dtype(dtype).itemsize, path.stat().st_size - offset)
    return np.memmap(path, dtype, "r", offset, shape) if all(shape) else np.empty(shape, dtype)

"""Opening, unpacking and mapping files, with sizes checked before anything is allocated."""

import bz2
import csv
import gzip
import lzma
import math
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from nearbench.base import limits
from nearbench.base.arrays import Array
from nearbench.base.cache import cache_folder
from nearbench.base.errors import InputError
from nearbench.base.text import size

# Finding it takes longer than reading a small batch.
memory_limit = cache(limits.memory_limit)


def _gunzip(packed: IO[bytes]) -> Any:
    """Arrow's is quicker than Python's."""
    import pyarrow as pa

    return pa.CompressedInputStream(packed, "gzip")


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": _gunzip, ".bz2": bz2.open, ".xz": lzma.open}
# After this many bytes, the rest of a compressed file is taken to expand as they did.
_ENOUGH_TO_PROJECT = 256 << 20


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn the many ways in which libraries refuse a file into one message that names it."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")') from None
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {error}; is it cut off or damaged?") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, OSError, csv.Error, NotImplementedError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def open_text(path: Path, newline: str | None = None) -> IO[str]:
    return path.open(encoding="utf-8-sig", newline=newline)


def check_expansion(path: Path, needed: float, cause: str = "it expands to") -> None:
    memory = memory_limit()
    if needed > memory / 2:
        raise InputError(
            f"{path}: {cause} about {size(needed)}; a read may take half of the memory, "
            f"and this machine has {size(memory)}"
        )


def check_fits_memory(path: Path, shape: tuple[int, ...], itemsize: int) -> None:
    check_expansion(path, math.prod(shape) * itemsize, f"it has {_dimensions(shape)} values,")


def _dimensions(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def check_length(path: Path, shape: tuple[int, ...], itemsize: int, held: int) -> None:
    row_bytes = math.prod(shape[1:]) * itemsize
    claimed = shape[0] * row_bytes
    if claimed != held:
        cause = f"it is cut off in row {held // row_bytes}" if held < claimed else "is the format right?"
        raise InputError(
            f"{path}: its header claims {_dimensions(shape)} values, {claimed:,} bytes, but it holds {held:,}; {cause}"
        )


def mapped(path: Path, dtype: Any, offset: int, shape: tuple[int, ...]) -> Array:
    """The rest of the file after `offset`, which must be exactly `shape`."""
    check_length(path, shape, np.dtype(dtype).itemsize, path.stat().st_size - offset)
    return np.memmap(path, dtype, "r", offset, shape) if all(shape) else np.empty(shape, dtype)


@contextmanager
def scratch_copy(original: Path, name: str) -> Iterator[Path]:
    """A place for another form of `original`. Errors about it name the original."""
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        copy = Path(folder, name)
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(original))) from None


def _next_piece(source: IO[bytes]) -> bytes:
    try:
        return source.read(1 << 22)
    except OSError as error:  # as Arrow and bz2 report a broken stream
        raise EOFError(str(error)) from None


def decompress(path: Path, target: Path) -> None:
    packed_bytes = path.stat().st_size
    with path.open("rb") as packed, DECOMPRESSORS[path.suffix.lower()](packed) as source, target.open("wb") as copy:
        while piece := _next_piece(source):
            copy.write(piece)
            written = copy.tell()
            check_expansion(path, written * packed_bytes / packed.tell() if written > _ENOUGH_TO_PROJECT else written)

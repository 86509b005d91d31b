"""The user's cache: compiled kernels, downloads and the scratch files of running jobs."""

import mmap
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from nearbench.base.arrays import Array
from nearbench.base.atomic import write_whole
from nearbench.base.seal import sealed, unsealed


def cache_folder(name: str) -> Path:
    """A writable folder. Where the home is read-only, a private one in the temporary folder serves."""
    folder = Path(os.environ.get("NEARBENCH_CACHE") or platformdirs.user_cache_path("nearbench")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        private = Path(tempfile.gettempdir()) / f"nearbench-{os.getuid()}"
        private.mkdir(mode=0o700, exist_ok=True)
        if private.lstat().st_uid != os.getuid():
            raise
        folder = private / name
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _cached_path(name: str) -> Path:
    folder, _, file = name.rpartition("/")
    return cache_folder(folder) / file


def read_cached(name: str) -> bytes | None:
    """None if it is missing or damaged, so that the caller makes it again."""
    path = _cached_path(name)
    return unsealed(path.read_bytes()) if path.exists() else None


def write_cached(name: str, content: bytes) -> None:
    write_whole(_cached_path(name), sealed(content))


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    content = read_cached(name)
    if content is None:
        content = make()
        write_cached(name, content)
    return content


def mapped_copy(array: Array) -> Array:
    """In a file with no name, which goes when the array does."""
    with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
        array.tofile(file)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.madvise(mmap.MADV_RANDOM)
    return np.ndarray(array.shape, array.dtype, mapping)

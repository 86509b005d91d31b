"""The folder of a saved index, in format 1.

nearbench-index.json   the description, with the size and checksums of every other file
index/                 the adapter's own files
wrappers/              all that the facade adds, such as scaling, PCA and the rows for re-ranking
"""

import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nearbench.base.atomic import PARTIAL
from nearbench.base.errors import InputError
from nearbench.base.hashing import digest
from nearbench.index.protocol import Settings

FORMAT_VERSION = 1
DESCRIPTION = "nearbench-index.json"
ADAPTERS_PART = "index"
WRAPPERS_PART = "wrappers"
_PIECE_BYTES = 1 << 22
# Reading all of a large mapped file would take away the point of mapping it.
_SAMPLES = 128
_SAMPLE_BYTES = 8192


@dataclass(frozen=True)
class SavedFile:
    size: int
    crc32: int
    sampled_crc32: int


@dataclass(frozen=True)
class SavedIndex:
    index: str
    params: Settings
    metric: str
    rows: int  # that are live
    columns: int
    nearbench: str  # the version that wrote it
    files: dict[str, SavedFile] = field(default_factory=dict)


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _sampled_crc32(path: Path, size: int) -> int:
    """Of evenly spaced pieces, which cover the whole of a small file."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            checksum = zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, start), checksum)
    return checksum


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if not path.is_dir()}


def _described(path: Path) -> SavedFile:
    size = path.stat().st_size
    return SavedFile(size, _crc32(path), _sampled_crc32(path, size))


def check_replaceable(folder: Path) -> None:
    """It must be missing or empty, or hold a saved index and nothing else."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} exists, and is not a saved index; save to another folder")
    if strangers := _files_in(folder).keys() - {DESCRIPTION, *read_description(folder).files}:
        raise InputError(f"{folder} holds {min(strangers)}, which nearbench did not write; move it, or save elsewhere")


@contextmanager
def writing(folder: Path, saved: SavedIndex) -> Iterator[Path]:
    """Yield a new folder to fill. It takes the place of `folder` once all of it is on the disk."""
    folder = folder.resolve()
    check_replaceable(folder)
    new, old = (folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}{PARTIAL}") for _ in range(2))
    try:
        for part in (ADAPTERS_PART, WRAPPERS_PART):
            (new / part).mkdir(parents=True)
        yield new
        plain = asdict(saved) | {"files": {name: asdict(_described(path)) for name, path in _files_in(new).items()}}
        document = {"format_version": FORMAT_VERSION, "checksum": digest(plain), "saved": plain}
        (new / DESCRIPTION).write_text(json.dumps(document, indent=1), encoding="utf-8")
        for path in _files_in(new).values():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def read_description(folder: Path) -> SavedIndex:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} is not a saved index: it has no {DESCRIPTION}")
    try:
        document = json.loads((folder / DESCRIPTION).read_bytes())
        is_newer = document["format_version"] > FORMAT_VERSION
        if not is_newer and document["checksum"] == digest(document["saved"]):
            files = {name: SavedFile(**file) for name, file in document["saved"]["files"].items()}
            return SavedIndex(**document["saved"] | {"files": files})
    except (ValueError, KeyError, TypeError):
        is_newer = False
    if is_newer:
        raise InputError(
            f"{folder} has format version {document['format_version']}, and this nearbench reads "
            f"up to version {FORMAT_VERSION}; upgrade nearbench"
        )
    raise InputError(f"{folder} is damaged: {DESCRIPTION} is not as it was written")


def check_files(folder: Path, saved: SavedIndex, reads_all: bool) -> None:
    """An .npy file is mapped, so without `reads_all` only a sample of it is checked."""
    for name, file in saved.files.items():
        path = folder / name
        if not path.is_file():
            raise InputError(f"{folder} is damaged: {name} is missing")
        is_sampled = path.suffix == ".npy" and not reads_all
        if path.stat().st_size != file.size or (
            _sampled_crc32(path, file.size) != file.sampled_crc32 if is_sampled else _crc32(path) != file.crc32
        ):
            raise InputError(f"{folder} is damaged: {name} is not as it was written")

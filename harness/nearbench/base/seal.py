"""Telling whether a file is still as nearbench wrote it.

A sealed file ends in a line with the hash of all that comes before. The line is a comment in HTML, Markdown
and SVG, and lies past the end of the content in PNG and HDF5.
"""

import hashlib
from collections.abc import Container
from pathlib import Path

from nearbench.base.errors import InputError
from nearbench.base.hashing import DIGEST_LENGTH


def _seal(content_hash: str) -> bytes:
    return f"\n<!-- Written by nearbench: {content_hash[:DIGEST_LENGTH]} -->\n".encode()


_SEAL_BYTES = len(_seal("0" * DIGEST_LENGTH))


def sealed(content: bytes) -> bytes:
    return content + _seal(hashlib.sha256(content).hexdigest())


def unsealed(content: bytes) -> bytes | None:
    """What was sealed, or None if it has changed."""
    body = content[:-_SEAL_BYTES]
    return body if sealed(body) == content else None


def _hash_of_start(path: Path, length: int) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, length, 1 << 22):
            state.update(file.read(min(1 << 22, length - start)))
    return state.hexdigest()


def seal_file(path: Path) -> None:
    seal = _seal(_hash_of_start(path, path.stat().st_size))
    with path.open("ab") as file:
        file.write(seal)


def may_replace(path: Path, recorded: Container[str] = ()) -> bool:
    """The rule that guards every output: nothing is there, or it is just as nearbench wrote it.

    Its seal shows that. For a file that cannot carry one, such as CSV, the caller has `recorded` its digest.
    """
    if not path.exists():
        return not path.is_symlink()
    if not path.is_file():
        return False
    size = path.stat().st_size
    if not size or (recorded and _hash_of_start(path, size)[:DIGEST_LENGTH] in recorded):
        return True
    body_bytes = max(0, size - _SEAL_BYTES)
    with path.open("rb") as file:
        file.seek(body_bytes)
        return file.read() == _seal(_hash_of_start(path, body_bytes))


def check_replaceable(path: Path, recorded: Container[str] = ()) -> None:
    if not may_replace(path, recorded):
        raise InputError(f"{path} is not as nearbench wrote it; move it, or send the output elsewhere")

"""Paths as users mean them."""

from pathlib import Path


def absolute(path: Path) -> Path:
    """A file that is a link keeps its own name, for its target may have none that tells its format."""
    path = path.expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name

"""The user's cache: compiled kernels, downloads and the scratch files of running jobs."""

import os
import tempfile
from pathlib import Path

import platformdirs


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

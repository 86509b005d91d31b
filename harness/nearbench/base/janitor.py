"""Cleaning up after a process, however it ends."""

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from nearbench.base.cache import cache_folder

# The shell leaves a watcher behind and exits. The watcher is then nobody's child, so it outlives a kill of our
# whole process tree. It wakes when our end of its pipe closes, and stays idle if it was sent a line first.
_WATCH = 'exec 3<&0; (read _ <&3 || exec "$@") &'


class Janitor:
    """Runs `command` when this process ends or this object is collected, unless it is dismissed first."""

    def __init__(self, command: Sequence[str], variables: dict[str, str] | None = None) -> None:
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "janitor", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | (variables or {}),
            start_new_session=True,
            bufsize=0,
        )
        shell.wait()
        assert shell.stdin
        self._pipe = shell.stdin
        weakref.finalize(self, self._pipe.close).atexit = False  # at exit, others may still want to dismiss it

    def dismiss(self) -> None:
        if not self._pipe.closed:
            with suppress(BrokenPipeError), self._pipe:
                self._pipe.write(b"\n")


class ScratchFolder:
    """A new private folder in the cache. It is removed by `close`, or else when the process ends, even if killed."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(dir=cache_folder("scratch").resolve())
        self._janitor = Janitor(["rm", "-rf", "--", self.path])

    def disk_bytes(self) -> int:
        """What its files take up. Holes in them take nothing."""
        return sum(512 * path.stat().st_blocks for path in Path(self.path).rglob("*") if path.is_file())

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        if not Path(self.path).exists():
            self._janitor.dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

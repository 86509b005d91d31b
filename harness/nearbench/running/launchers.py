"""The processes that fork workers, as the parent sees them. worker/launching.py is the other side."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nearbench.base.cache import cache_folder
from nearbench.results.outcome import KERNEL_VARIABLE
from nearbench.running.cores import cores_for
from nearbench.running.environments import python_of
from nearbench.worker.inventory import OWN_ENVIRONMENT
from nearbench.worker.job import Environment

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
_EXIT_S = 1


@dataclass(frozen=True)
class Origin:
    """All that a worker inherits. Workers with the same origin can share a launcher."""

    python: str
    variables: frozenset[tuple[str, str]]
    folder: int  # the inode of the working directory
    cores: tuple[int, ...]

    @classmethod
    def of(cls, threads: int | None, environment: Environment | None, blas_kernel: str) -> Origin:
        variables = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads or 1))
        variables.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask sets it for its workers, and it slows allocation
        if blas_kernel:
            variables[KERNEL_VARIABLE] = blas_kernel
        if environment:
            variables.pop("PYTHONPATH", None)
            variables[OWN_ENVIRONMENT] = "1"
        else:
            variables["PYTHONPATH"] = os.pathsep.join(str(path or ".") for path in sys.path)
        cores = cores_for(threads) if threads else []
        return cls(str(python_of(environment)), frozenset(variables.items()), Path().stat().st_ino, tuple(cores))


class Launcher:
    """It ends when all who hold it have released it."""

    def __init__(self, origin: Origin) -> None:
        self.holders = 0
        self._requests, theirs = socket.socketpair()
        for end in (self._requests, theirs):
            end.setblocking(True)  # whatever default timeout the program has set
        self._output = tempfile.TemporaryFile(dir=cache_folder("scratch"))  # noqa: SIM115 (`release` closes it)
        with theirs:
            self._process = subprocess.Popen(
                [origin.python, "-uPm", "nearbench.worker", str(theirs.fileno()), *map(str, origin.cores)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env=dict(origin.variables),
                pass_fds=(theirs.fileno(),),
                process_group=0,  # Ctrl-C is for the parent alone
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def printed(self) -> str:
        self._output.seek(0)
        return self._output.read().decode(errors="replace")

    def launch(self, descriptors: list[int]) -> None:
        socket.send_fds(self._requests, [b"."], descriptors)

    def release(self) -> None:
        with _lock:
            self.holders -= 1
            if self.holders:
                return
        with self._requests, self._output:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._requests.shutdown(socket.SHUT_RDWR)
                self._process.wait(_EXIT_S)
            self._process.kill()
            self._process.wait()


_lock = threading.RLock()
# One for each `sharing_launchers` block that is open, in any thread. The first serves them all.
_shares: list[dict[Origin, Launcher]] = []


def hold_launcher(origin: Origin) -> Launcher:
    """The caller must release it."""
    with _lock:
        shared = _shares[0] if _shares else {}
        if origin in shared and not shared[origin].is_alive:
            shared.pop(origin).release()
        launcher = shared.get(origin) or Launcher(origin)
        if _shares and origin not in shared:
            shared[origin] = launcher
            launcher.holders += 1
        launcher.holders += 1
        return launcher


@contextmanager
def sharing_launchers() -> Iterator[None]:
    """For a command that starts many workers. Outside it, each worker has a launcher of its own."""
    share: dict[Origin, Launcher] = {}
    with _lock:
        _shares.append(share)
    try:
        yield
    finally:
        with _lock:
            _shares[:] = [other for other in _shares if other is not share]
        for launcher in share.values():
            launcher.release()

"""A worker process as its parent sees it: limits, a bounded log, and an end that leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe, wait
from typing import Any, Self

import psutil

from nearbench.base.errors import Failure
from nearbench.base.limits import free_memory
from nearbench.base.progress import COMPILING, progress
from nearbench.base.record import decode
from nearbench.base.secrets import hide_text
from nearbench.base.text import size
from nearbench.results.outcome import KERNEL_VARIABLE
from nearbench.running.cores import cores_for
from nearbench.running.environments import python_of
from nearbench.worker.inventory import OWN_ENVIRONMENT
from nearbench.worker.job import Environment, Status, Trouble

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
_LOG_END_BYTES = 32_000
_LONGEST_ERROR = 1000
_COMPILING_S = 60
# How long an adapter's `close` may take when it is asked between two requests, and when it must interrupt one.
_CLOSE_S = 10
_INTERRUPT_S = 2
# The guard leads the worker's process group, and ends that group when our end of its pipe closes.
# That happens however we die, and whatever the worker is stuck in.
_GUARD = f"trap '' TERM; read _; kill -s TERM 0; sleep {_INTERRUPT_S}; kill -s KILL 0"


class WorkerError(Exception):
    """A request came to nothing."""

    def __init__(self, status: Status, message: str) -> None:
        self.trouble = Trouble(status, message)
        super().__init__(self.trouble.error)


@dataclass(frozen=True)
class Patience:
    seconds: float
    complaint: str  # the error, once they have passed


def read_reply[Reply](kind: type[Reply], content: bytes, secrets: Iterable[str]) -> Reply:
    trouble, result = decode(tuple[Trouble | None, kind | None], content)  # type: ignore[valid-type]
    if trouble:
        raise WorkerError(trouble.status, hide_text(trouble.error, secrets)[:_LONGEST_ERROR])
    return result  # type: ignore[return-value]


def _variables(threads: int, environment: Environment | None, blas_kernel: str) -> dict[str, str]:
    variables = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
    variables.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask sets it for its workers, and it slows allocation
    if blas_kernel:
        variables[KERNEL_VARIABLE] = blas_kernel
    if environment:
        variables.pop("PYTHONPATH", None)
        variables[OWN_ENVIRONMENT] = "1"
    else:
        variables["PYTHONPATH"] = os.pathsep.join(str(path or ".") for path in sys.path)
    return variables


class _Log:
    """The start and the end of all that a worker printed."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._total = 0

    def add(self, output: bytes) -> None:
        room = _LOG_END_BYTES - len(self._head)
        self._head += output[:room]
        self._tail = (self._tail + output[room:])[-_LOG_END_BYTES:]
        self._total += len(output)

    def text(self) -> str:
        cut = self._total - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes left out]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Worker:
    """With `threads`, it is pinned to that many cores. `on_wait` is called while it works, and may raise to stop it."""

    def __init__(
        self,
        threads: int | None = None,
        max_memory: float | None = None,
        descriptors: tuple[int, ...] = (),
        on_wait: Callable[[], None] | None = None,
        secrets: Iterable[str] = (),
        environment: Environment | None = None,
        blas_kernel: str = "",
    ) -> None:
        try:
            python = python_of(environment)
        except Failure as error:
            raise WorkerError("failed", str(error)) from None
        self.alive = True
        self.secrets = set(secrets)  # those that it has been given, and might quote
        self.has_to_close = True  # until its adapter is known to have no `close`
        self._max_memory = max_memory or 0.9 * free_memory()
        self._on_wait = on_wait
        self._log = _Log()
        self._is_working = False
        self._has_compiled = False
        self._guard = subprocess.Popen(["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0)
        self._channel, theirs = Pipe()
        cores = cores_for(threads) if threads else []
        with theirs:
            self._process = subprocess.Popen(
                [python, "-uPm", "nearbench.worker", str(theirs.fileno()), *map(str, cores)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=_variables(threads or 1, environment, blas_kernel),
                pass_fds=(theirs.fileno(), *descriptors),
                process_group=self._guard.pid,
            )
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._watched = psutil.Process(self._process.pid)
        self._children: list[psutil.Process] = []
        self._children_seen = time.monotonic()

    @property
    def log(self) -> str:
        return hide_text(self._log.text(), self.secrets)

    def call[Reply](self, request: str, arguments: tuple[Any, ...], reply: type[Reply], patience: Patience) -> Reply:
        """The result of the method of `Bench` named `request`, or a WorkerError."""
        self._is_working = True
        try:
            self._channel.send((request, arguments))
            self._await_reply(patience)
            content = self._channel.recv_bytes()
        except EOFError, ConnectionError:
            raise self._death() from None
        self._is_working = False
        self._read_output()
        return read_reply(reply, content, self.secrets)

    def _await_reply(self, patience: Patience) -> None:
        deadline = time.monotonic() + patience.seconds
        sources: list[Any] = [self._channel, self._output]
        while self._channel not in (ready := wait(sources, 0.025)):
            if self._output in ready:
                output = self._read_output()
                if not output:
                    sources.remove(self._output)
                elif output.startswith(COMPILING.encode()) and not self._has_compiled:
                    self._has_compiled = True
                    progress.say_compiling()
                    deadline += _COMPILING_S
            if self._process.poll() is not None and not self._channel.poll():
                raise EOFError
            self.check_memory(self._resident())
            if self._on_wait:
                self._on_wait()
            if time.monotonic() > deadline:
                self.stop()
                raise WorkerError("timeout", patience.complaint)

    def check_memory(self, resident: int) -> None:
        if resident > self._max_memory:
            self.stop()
            message = f"it reached {size(resident)}, and the limit is {size(self._max_memory)}"
            raise WorkerError("out_of_memory", message)

    def _resident(self) -> int:
        # Finding children reads all of /proc, too much to do often beside a stopwatch.
        if time.monotonic() > self._children_seen + 0.5:
            self._find_children()
        total = 0
        for process in (self._watched, *self._children):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def _find_children(self) -> None:
        with suppress(psutil.Error):
            self._children = self._watched.children(recursive=True) or self._children
        self._children_seen = time.monotonic()

    def _read_output(self) -> bytes:
        try:
            output = os.read(self._output.fileno(), 1 << 20)
        except BlockingIOError:
            return b""
        self._log.add(output)
        return output

    def _death(self) -> WorkerError:
        self._await_exit(_INTERRUPT_S)
        self.has_to_close = False
        self.stop()
        code = self._process.returncode
        if code >= 0:
            return WorkerError("failed", f"the worker exited with code {code}")
        message = f"the worker died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        if -code == signal.SIGKILL:
            message += "; the system may have run out of memory"
        return WorkerError("failed", message)

    def _await_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            self._read_output()  # or a full pipe would hold it up
            time.sleep(0.002)

    def stop(self) -> None:
        """Let it close its index, and then kill it with all that it started."""
        if not self.alive:
            return
        self.alive = False
        self._find_children()
        try:
            if self.has_to_close:
                self._process.terminate()
                self._await_exit(_INTERRUPT_S if self._is_working else _CLOSE_S)
        finally:
            self._kill()

    def _kill(self) -> None:
        os.killpg(self._guard.pid, signal.SIGKILL)
        for process in (self._watched, *self._children):  # any that left the group
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        self._guard.communicate()
        self._read_output()
        self._output.close()
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

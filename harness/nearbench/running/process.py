"""A worker process as its parent sees it: limits, a bounded log, and an end that leaves nothing behind."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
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
from nearbench.running.launchers import Origin, hold_launcher
from nearbench.worker.job import Environment, Status, Trouble
from nearbench.worker.launching import INTERRUPT_S

_LOG_END_BYTES = 32_000
_LONGEST_ERROR = 1000
_COMPILING_S = 60
_LAUNCHING_S = 60
# How long an adapter's `close` may take when it is asked between two requests.
_CLOSE_S = 10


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
    """With `threads`, it is pinned to that many cores. `on_wait` is called while it works, and may raise to stop it.

    `inputs` is the descriptor of a job's input file.
    """

    def __init__(
        self,
        threads: int | None = None,
        max_memory: float | None = None,
        inputs: int | None = None,
        on_wait: Callable[[], None] | None = None,
        secrets: Iterable[str] = (),
        environment: Environment | None = None,
        blas_kernel: str = "",
    ) -> None:
        try:
            origin = Origin.of(threads, environment, blas_kernel)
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
        self._exit_code: int | None = None
        self._listening = threading.Lock()  # one thread may stop a worker for which another waits
        self._children: list[psutil.Process] = []
        self._children_seen = time.monotonic()
        with ExitStack() as held:
            self._launch(origin, inputs, held)
            self._held = held.pop_all()

    def _launch(self, origin: Origin, inputs: int | None, held: ExitStack) -> None:
        launcher = hold_launcher(origin)
        held.callback(launcher.release)
        self._lifeline, their_lifeline = Pipe()
        self._channel, their_channel = Pipe()
        self._output, their_output = Pipe(duplex=False)
        for ours in (self._lifeline, self._channel, self._output):
            held.enter_context(ours)
        os.set_blocking(self._output.fileno(), False)
        try:
            with their_lifeline, their_channel, their_output:
                descriptors = [their_lifeline.fileno(), their_channel.fileno(), their_output.fileno()]
                launcher.launch(descriptors if inputs is None else [*descriptors, inputs])
            if not self._lifeline.poll(_LAUNCHING_S):
                raise WorkerError("timeout", f"starting Python took over {_LAUNCHING_S} s")
            self._guard, pid = self._lifeline.recv()
            self._watched = psutil.Process(pid)
        except EOFError, ConnectionError, psutil.NoSuchProcess:
            printed = hide_text(launcher.printed() + self._read_output().decode(errors="replace"), self.secrets)
            raise WorkerError("failed", f"the worker could not start: {printed[-_LONGEST_ERROR:].strip()}") from None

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
        sources = [self._channel, self._output]
        while self._channel not in (ready := wait(sources, 0.025)):
            if self._output in ready:
                output = self._read_output()
                if not output:
                    sources.remove(self._output)
                elif output.startswith(COMPILING.encode()) and not self._has_compiled:
                    self._has_compiled = True
                    progress.say_compiling()
                    deadline += _COMPILING_S
            if self._has_exited() and not self._channel.poll():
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
        self._await_exit(INTERRUPT_S)
        self.has_to_close = False
        self.stop()
        self._await_exit(math.inf)  # another thread may still be stopping it
        code = self._exit_code
        assert code is not None
        if code >= 0:
            return WorkerError("failed", f"the worker exited with code {code}")
        message = f"the worker died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        if -code == signal.SIGKILL:
            message += "; the system may have run out of memory"
        return WorkerError("failed", message)

    def _has_exited(self, within_s: float = 0) -> bool:
        with self._listening:
            if self._exit_code is None and self._lifeline.poll(within_s):
                try:
                    self._exit_code = self._lifeline.recv()
                except EOFError, ConnectionError:  # the guard ignores gentler signals
                    self._exit_code = -signal.SIGKILL
        return self._exit_code is not None

    def _await_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._has_exited(0.002) and time.monotonic() < deadline:
            self._read_output()  # or a full pipe would hold it up

    def stop(self) -> None:
        """Let it close its index, and then kill it with all that it started."""
        if not self.alive:
            return
        self.alive = False
        self._find_children()
        try:
            if self.has_to_close:
                with suppress(psutil.Error):
                    self._watched.terminate()
                self._await_exit(INTERRUPT_S if self._is_working else _CLOSE_S)
        finally:
            self._kill()

    def _kill(self) -> None:
        with self._held:
            for process in (self._watched, *self._children):  # some may have left the guard's group
                with suppress(psutil.Error):
                    process.kill()
            self._await_exit(math.inf)
            with suppress(OSError):  # the group may be gone
                os.killpg(self._guard, signal.SIGKILL)
            self._read_output()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

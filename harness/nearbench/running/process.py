"""A worker process as its parent sees it: limits, a bounded log, and an end that leaves nothing behind."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from typing import Any, Self

import psutil

from nearbench.base.progress import COMPILING, progress
from nearbench.base.record import Record
from nearbench.base.text import size

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)  # fmt: skip
_LOG_END_BYTES = 32_000


class WorkerError(Exception):
    """A request came to nothing. `status` is a status of results.csv."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(_without_secrets(message)[:1000])
        self.status = status


def _without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 6 and re.search("PASSWORD|SECRET|_TOKEN$|API_KEY", name):
            text = text.replace(value, "***")
    return text


class Worker:
    def __init__(self, threads: int = 1, max_memory: float | None = None, descriptors: tuple[int, ...] = ()) -> None:
        self.max_memory = max_memory or 0.9 * psutil.virtual_memory().available
        self.alive, self._head, self._tail, self._output_bytes = True, b"", b"", 0
        # The guard leads the worker's process group and kills it when our end of its pipe closes.
        # That happens however we die, and whatever the worker is stuck in.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self._channel, theirs = Pipe()
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask sets it for its workers, and it slows allocation
        environment["PYTHONPATH"] = os.pathsep.join(str(path or ".") for path in sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-uPm", "nearbench.worker.bench", str(theirs.fileno())],
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment,
                pass_fds=(theirs.fileno(), *descriptors), process_group=self._guard.pid,
            )  # fmt: skip
        assert self._process.stdout
        self._output, self._watched = self._process.stdout, psutil.Process(self._process.pid)
        self._children: list[psutil.Process] = []
        self._children_seen = time.monotonic()
        os.set_blocking(self._output.fileno(), False)

    @property
    def log(self) -> str:
        """The start and the end of all that the worker printed."""
        cut = self._output_bytes - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes left out]\n".encode() if cut else b""
        return _without_secrets((self._head + gap + self._tail).decode(errors="replace"))

    def call(self, method: str, seconds: float, late: str, /, **arguments: Any) -> Record:
        """The reply to one request, or a WorkerError; its message is `late` if `seconds` pass first."""
        deadline, sources = time.monotonic() + seconds, list[Any]([self._channel, self._output])
        try:
            self._channel.send_bytes(Record({"method": method, **arguments}).to_bytes())
            while self._channel not in (ready := wait(sources, 0.025)):
                if self._output in ready:
                    output = self._read_output()
                    if not output:
                        sources.remove(self._output)
                    elif output.startswith(COMPILING.encode()) and len(self._head) < _LOG_END_BYTES:
                        progress.say(COMPILING)
                        deadline += 60
                if self._process.poll() is not None and not self._channel.poll():
                    raise EOFError
                self.check_memory(self._resident())
                if time.monotonic() > deadline:
                    self.stop()
                    raise WorkerError("timeout", late)
            reply = Record.from_bytes(self._channel.recv_bytes())
        except (EOFError, ConnectionError):
            raise self._death() from None
        self._read_output()
        if "status" in reply.facts:
            raise WorkerError(reply.facts["status"], reply.facts["error"])
        return reply

    def check_memory(self, resident: int) -> None:
        if resident > self.max_memory:
            self.stop()
            raise WorkerError("out_of_memory", f"it reached {size(resident)}, and the limit is {size(self.max_memory)}")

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
        room = _LOG_END_BYTES - len(self._head)
        self._head, self._tail = self._head + output[:room], (self._tail + output[room:])[-_LOG_END_BYTES:]
        self._output_bytes += len(output)
        return output

    def _death(self) -> WorkerError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.stop()
        code = self._process.returncode
        if code >= 0:
            return WorkerError("failed", f"the worker exited with code {code}")
        hint = "; the system may have run out of memory" if -code == signal.SIGKILL else ""
        return WorkerError(
            "failed", f"the worker died of {signal.Signals(-code).name} ({signal.strsignal(-code)}){hint}"
        )

    def stop(self) -> None:
        if not self.alive:
            return
        self.alive = False
        self._find_children()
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

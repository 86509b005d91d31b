"""A launcher and its workers. The arguments are the descriptor of its requests, and then the cores to run on."""

import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from nearbench.worker.launching import Descriptors, fork_workers


class _Stop(BaseException):
    """Not an Exception, so that no adapter swallows it."""


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Stop


def _import_the_harness() -> None:
    if sys.platform != "linux":  # on macOS, NumPy's system libraries do not survive a fork
        return
    with suppress(Exception):  # each worker then meets the error itself, and it shows in that worker's log
        importlib.import_module("nearbench.worker.bench")
    gc.freeze()  # or each worker's first collection would copy every page


def _serve(descriptors: Descriptors, cores: list[int]) -> None:
    faulthandler.enable()
    importlib.invalidate_caches()
    from nearbench.worker.bench import Bench

    bench = Bench(cores or None, descriptors.inputs)
    parent = Connection(descriptors.channel)
    signal.signal(signal.SIGTERM, _stop)
    try:
        with suppress(_Stop, EOFError, ConnectionError):
            while True:
                parent.send_bytes(bench.answer(*parent.recv()))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        bench.close()
    os._exit(0)  # a library's threads or exit handlers must not keep the parent waiting


def main() -> None:
    requests, *cores = map(int, sys.argv[1:])
    if cores:
        # Before any library starts a thread. It binds even one that ignores every request for fewer threads.
        os.sched_setaffinity(0, cores)
    _import_the_harness()
    _serve(fork_workers(socket.socket(fileno=requests)), cores)


main()

"""The worker process. Its arguments are the descriptor of its channel, and then the cores to run on."""

import faulthandler
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection


class _Stop(BaseException):
    """Not an Exception, so that no adapter swallows it."""


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Stop


def main() -> None:
    faulthandler.enable()
    channel, *cores = map(int, sys.argv[1:])
    if cores:
        # Before any library starts a thread. It binds even one that ignores every request for fewer threads.
        os.sched_setaffinity(0, cores)
    from nearbench.worker.bench import Bench

    bench = Bench(cores or None)
    parent = Connection(channel)
    os.set_inheritable(channel, False)
    signal.signal(signal.SIGTERM, _stop)
    try:
        with suppress(_Stop, EOFError, ConnectionError):
            while True:
                parent.send_bytes(bench.answer(*parent.recv()))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        bench.close()
    os._exit(0)  # a library's threads or exit handlers must not keep the parent waiting


main()

"""The launcher: a process that imports the harness once, and forks a guarded worker for each request.

It imports no adapter and does no work, so each worker starts as clean as a new Python would, and far sooner.
"""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

# How long an adapter's `close` may take when it must interrupt a request.
INTERRUPT_S = 2
_MOST_DESCRIPTORS = 4


@dataclass(frozen=True)
class Descriptors:
    """Those of one worker, in the order in which a request carries them."""

    lifeline: int  # the guard's link with the parent
    channel: int
    output: int
    inputs: int | None = None


def fork_workers(requests: socket.socket) -> Descriptors:
    """It returns only in a new worker."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then clears away each guard that ends
    while received := socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)[1]:
        if os.fork() == 0:
            requests.close()
            return _fork_guarded(Descriptors(*received))
        for descriptor in received:
            os.close(descriptor)
    with suppress(ChildProcessError):
        os.wait()  # for all the guards
    os._exit(0)


def _fork_guarded(descriptors: Descriptors) -> Descriptors:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)
    if worker := os.fork():
        try:
            os.close(descriptors.channel)
            os.close(descriptors.output)
            _guard(worker, Connection(descriptors.lifeline))
        finally:
            os.killpg(0, signal.SIGKILL)
    os.close(descriptors.lifeline)
    os.dup2(descriptors.output, 1)
    os.dup2(descriptors.output, 2)
    os.close(descriptors.output)
    os.set_inheritable(descriptors.channel, False)
    return descriptors


def _guard(worker: int, parent: Connection) -> None:
    """Tell the parent of the worker's start and end. Once the parent is gone, ask the worker's group to end.

    The lifeline closes however the parent dies, and whatever the worker is stuck in.
    """

    def report_exit() -> None:
        status = os.waitpid(worker, 0)[1]
        with suppress(ConnectionError):
            parent.send(os.waitstatus_to_exitcode(status))

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        parent.send((os.getpid(), worker))
        threading.Thread(target=report_exit, daemon=True).start()
        parent.recv()
    os.killpg(0, signal.SIGTERM)
    time.sleep(INTERRUPT_S)

"""This machine, and the right to time something on it."""

import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nearbench.base.cache import cache_folder
from nearbench.base.hashing import digest
from nearbench.base.limits import available_cores, in_container, memory_limit
from nearbench.base.progress import progress
from nearbench.results.outcome import Machine
from nearbench.running.cores import cores_for
from nearbench.worker.cpu import SHORTEST_WATCH_S, CpuMeter

_WATCHES = 25


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def this_machine() -> Machine:
    cpu = _cpu_model()
    memory = memory_limit()
    # A container gets a new name each time that it starts.
    host = "" if in_container() else platform.node()
    return Machine(
        id=digest(host, cpu, available_cores(), round(memory / 2**30))[:8],
        cpu=cpu,
        cores=available_cores(),
        memory_bytes=memory,
        system=f"{platform.system()} {platform.machine()}",
    )


def host_name() -> str:
    """Unlike a machine's id, it differs between containers on like hardware."""
    return digest(platform.node())[:8]


def becomes_quiet() -> bool:
    """Whether other processes leave alone the cores that workers use, now or after a short wait."""
    for _ in range(_WATCHES):
        meter = CpuMeter(cores_for(available_cores()))
        time.sleep(SHORTEST_WATCH_S)
        if not meter.others_were_busy():
            return True
    return False


@contextmanager
def machine_lock() -> Iterator[None]:
    """One timed job at a time, among all of this user's runs and Dask workers. A thread may take it again."""
    lock = FileLock(cache_folder("locks") / f"{digest(platform.node())}.lock", is_singleton=True)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        progress.say("waiting for another nearbench job on this machine")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()

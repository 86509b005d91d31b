"""This machine, and the right to time something on it."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from nearbench.base.cache import cache_folder
from nearbench.base.hashing import digest
from nearbench.base.progress import progress
from nearbench.base.threads import available_cores
from nearbench.results.outcome import Machine


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def this_machine() -> Machine:
    cpu = _cpu_model()
    memory = psutil.virtual_memory().total
    return Machine(
        id=digest(platform.node(), cpu, available_cores(), round(memory / 2**30))[:8],
        cpu=cpu,
        cores=available_cores(),
        memory_bytes=memory,
        system=f"{platform.system()} {platform.machine()}",
    )


def cores_for(threads: int) -> list[int]:
    """The cores to pin a worker to; none where the system cannot pin."""
    return sorted(os.sched_getaffinity(0))[-threads:] if hasattr(os, "sched_getaffinity") else []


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

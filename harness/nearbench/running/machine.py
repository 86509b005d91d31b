"""The machine, the software that a measurement ran on, and the right to time something."""

import os
import platform
import re
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from nearbench.base.cache import cache_folder
from nearbench.base.progress import progress
from nearbench.base.record import digest
from nearbench.base.threads import available_cores

# Variables that change which code a library runs, or which server it talks to.
_SETTINGS = re.compile(
    r"OPENBLAS_CORETYPE|MKL_ENABLE_INSTRUCTIONS|NUMBA_CPU_\w+|OMP_WAIT_POLICY|FAISS_OPT_LEVEL|PG(HOST|PORT|SERVICE)"
)


def this_machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = model[1] if model else platform.processor() or platform.machine()
    memory = psutil.virtual_memory().total
    return {
        "id": digest(platform.node(), cpu, available_cores(), round(memory / 2**30))[:8],
        "cpu": cpu,
        "cores": available_cores(),
        "memory_bytes": memory,
        "system": f"{platform.system()} {platform.machine()}",
    }


@contextmanager
def machine_lock() -> Iterator[None]:
    """One timed job at a time, among all of this user's runs and Dask workers on the machine."""
    from filelock import FileLock, Timeout

    lock = FileLock(cache_folder("locks") / f"{digest(platform.node())}.lock")
    try:
        lock.acquire(timeout=3)
    except Timeout:
        progress.say("waiting for another nearbench job on this machine")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def loaded_code(adapter_module: str = "") -> dict[str, list[str]]:
    """What this process has imported: installed packages by name; the adapter and all other code by file."""
    paths = sysconfig.get_paths()
    packages, files = set(), set()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str):
            continue
        if installed := "site-packages" in file or "dist-packages" in file:
            packages.add(name.partition(".")[0])
        if name == adapter_module or not (installed or file.startswith((paths["stdlib"], paths["platstdlib"]))):
            files.add(file)
    return {"packages": sorted(packages), "files": sorted(files)}


def _version(name: str) -> str | None:
    try:
        return platform.python_version() if name == "python" else metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _installation(name: str) -> str | None:
    """A hash of the package's file list: a rebuild at the same version shows here."""
    try:
        return digest(metadata.distribution(name).read_text("RECORD"))
    except metadata.PackageNotFoundError:
        return None


def _file_digest(file: str) -> str | None:
    return digest(Path(file).read_bytes()) if Path(file).is_file() else None


def _settings() -> str:
    return digest({name: value for name, value in os.environ.items() if _SETTINGS.fullmatch(name)})


_distributions = cache(metadata.packages_distributions)


def fingerprint(code: dict[str, list[str]]) -> dict[str, Any]:
    names = {"python", "nearbench"} | {
        name for package in code["packages"] for name in _distributions().get(package, ())
    }
    return {
        "versions": {name: _version(name) for name in sorted(names)},
        "installations": {name: _installation(name) for name in sorted(names)},
        "files": {file: _file_digest(file) for file in code["files"]},
        "settings": _settings(),
    }


def still_current(fingerprints: list[dict[str, Any]]) -> list[bool]:
    readers = {"versions": cache(_version), "installations": cache(_installation), "files": cache(_file_digest)}
    return [
        all(read(name) == then for kind, read in readers.items() for name, then in stored[kind].items())
        and stored["settings"] == _settings()
        for stored in fingerprints
    ]


class CpuMeter:
    """CPU time since it was made: this process's and its children's, and everyone else's."""

    def __init__(self, cores: list[int] | None) -> None:
        self._cores = cores
        self._start = self._read()

    def _read(self) -> tuple[float, float, float]:
        every = psutil.cpu_times(percpu=True)
        ours = [every[core] for core in self._cores or range(len(every)) if core < len(every)]
        busy = sum(t.user + t.nice + t.system + getattr(t, "steal", 0) for t in ours)
        times = os.times()
        return time.perf_counter(), time.process_time() + times.children_user + times.children_system, busy

    def others_were_busy(self) -> bool:
        wall, own, everyone = (now - then for now, then in zip(self._read(), self._start, strict=True))
        # The kernel counts in ticks of 10 ms.
        return everyone - own > 0.03 + 0.15 * wall * len(self._cores or psutil.cpu_times(percpu=True))

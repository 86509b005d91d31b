"""What a build keeps, and the most that it takes.

On Linux, freed heap goes back to the system before each reading, and the kernel's high-water mark
is reset first, so that nothing earlier in the process shows. Elsewhere, resident size is sampled.
"""

import ctypes
import gc
import re
import threading
from dataclasses import dataclass
from pathlib import Path

import psutil

_PROC = Path("/proc/self")


@dataclass(frozen=True)
class MemoryUse:
    kept_bytes: int
    peak_bytes: int  # above the start
    resident_bytes: int  # the whole process at its peak


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", (_PROC / "status").read_text())[0])


def _mapped_data() -> int:
    """The size of mapped files that are not code, such as an index that lives on the disk."""
    mappings = [line.split(maxsplit=5) for line in (_PROC / "maps").read_text().splitlines()]
    files = [fields for fields in mappings if len(fields) == 6 and fields[5].startswith("/")]
    code = {fields[5] for fields in files if "x" in fields[1]}
    spans = [fields[0].split("-") for fields in files if fields[5] not in code]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


class LinuxMeter:
    method = "linux"

    def __init__(self) -> None:
        self._trim = ctypes.CDLL(None).malloc_trim
        self._held = self._settled()
        (_PROC / "clear_refs").write_text("5")
        self._resident = _status("VmRSS")

    def _settled(self) -> int:
        gc.collect()
        self._trim(0)
        return _status("RssAnon") + _mapped_data()

    def read(self) -> MemoryUse:
        highest = _status("VmHWM")
        return MemoryUse(self._settled() - self._held, highest - self._resident, highest)


class SampledMeter:
    method = "sampled"

    def __init__(self) -> None:
        gc.collect()
        self._process = psutil.Process()
        self._done = threading.Event()
        self._resident = self._highest = self._process.memory_info().rss
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._done.wait(0.002):
            self._highest = max(self._highest, self._process.memory_info().rss)

    def read(self) -> MemoryUse:
        """Sampling would disturb a search, so it ends with the first reading."""
        self._done.set()
        gc.collect()
        kept = self._process.memory_info().rss - self._resident
        return MemoryUse(kept, self._highest - self._resident, self._highest)


def start_meter() -> LinuxMeter | SampledMeter:
    try:
        return LinuxMeter()
    except (OSError, AttributeError, IndexError):  # no /proc, a sandboxed one, or no glibc
        return SampledMeter()

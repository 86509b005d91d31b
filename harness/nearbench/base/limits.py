"""What this process may use: the machine's cores and memory, within the limits of its container."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

CONTROL_GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")


def _folders(controller: str) -> list[Path]:
    """Of this process's control group and of each one around it, in both versions of the layout."""
    folders = []
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                inner = Path(group.lstrip("/"))
                mount = CONTROL_GROUPS / controller if controllers else CONTROL_GROUPS
                folders += [mount / part for part in (inner, *inner.parents)]
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """The words of those files that exist; none at all if one is "max" or -1, which mean no limit."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _statistic(file: Path, *names: str) -> int:
    """The first of `names` in a file whose lines are a name and a number."""
    with suppress(OSError):
        values = dict(line.split() for line in file.read_text().splitlines())
        return next((int(values[name]) for name in names if name in values), 0)
    return 0


@cache
def _tightest_quota() -> tuple[float, Path | None]:
    quotas: list[tuple[float, Path | None]] = [(math.inf, None)]
    for folder in _folders("cpu"):
        if numbers := _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quotas.append((numbers[0] / numbers[1], folder))
    return min(quotas, key=lambda quota: quota[0])


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def available_cores() -> int:
    """A quota is rounded down, for a thread that has only part of a core holds up the others."""
    return max(1, int(min(len(allowed_cores()), _tightest_quota()[0])))


def quota_use_s() -> float | None:
    """The CPU seconds so far of all the processes that share this one's quota, if it has one."""
    folder = _tightest_quota()[1]
    if not folder:
        return None
    if not (folder / "cpu.cfs_quota_us").exists():
        return _statistic(folder / "cpu.stat", "usage_usec") / 1e6
    used = _numbers(folder, "cpuacct.usage")
    return used[0] / 1e9 if used else None


def _memory_limits() -> dict[Path, int]:
    limits = {folder: _numbers(folder, "memory.max", "memory.limit_in_bytes") for folder in _folders("memory")}
    return {folder: numbers[0] for folder, numbers in limits.items() if numbers}


def memory_limit() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_memory_limits().values()])


def free_memory() -> int:
    """Cached files count as free, since the system gives them up when asked."""
    import psutil

    free = [psutil.virtual_memory().available]
    for folder, limit in _memory_limits().items():
        used = sum(_numbers(folder, "memory.current", "memory.usage_in_bytes"))
        for state in ("active", "inactive"):
            used -= _statistic(folder / "memory.stat", f"total_{state}_file", f"{state}_file")
        free.append(limit - max(0, used))
    return min(free)


def in_container() -> bool:
    marks = Path("/.dockerenv"), Path("/run/.containerenv")
    return any(mark.exists() for mark in marks) or "KUBERNETES_SERVICE_HOST" in os.environ or "container" in os.environ

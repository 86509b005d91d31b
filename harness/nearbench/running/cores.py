"""Choosing the cores that a worker is pinned to."""

import os
from collections import Counter
from functools import cache
from pathlib import Path

from nearbench.base.limits import allowed_cores

CPUS = Path("/sys/devices/system/cpu")
# Cores of one kind differ a little in their top speed; efficiency cores fall far short of it.
_FAST_SHARE = 0.85


def _read(core: int, name: str) -> str | None:
    try:
        return (CPUS / f"cpu{core}" / name).read_text().strip()
    except OSError:
        return None


def _speed(core: int) -> float:
    """In no unit. ARM tells cores apart by capacity, and x86 by frequency."""
    return float(_read(core, "cpu_capacity") or 1) * float(_read(core, "cpufreq/cpuinfo_max_freq") or 1)


@cache
def best_first(cores: tuple[int, ...]) -> list[int]:
    """Distinct physical cores before their second threads, and fast ones before slow.

    Among equals the last comes first, because the system gives its own work to the first.
    """
    speeds = {core: _speed(core) for core in cores}
    fast = _FAST_SHARE * max(speeds.values())
    threads_seen: Counter[str] = Counter()
    ranks = {}
    for core in sorted(cores, reverse=True):
        physical = _read(core, "topology/thread_siblings_list") or str(core)
        ranks[core] = threads_seen[physical], speeds[core] < fast
        threads_seen[physical] += 1
    return sorted(ranks, key=lambda core: ranks[core])


def cores_for(threads: int) -> list[int]:
    """None at all where the system cannot pin."""
    return best_first(tuple(allowed_cores()))[:threads] if hasattr(os, "sched_setaffinity") else []

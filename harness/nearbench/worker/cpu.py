"""Whether other processes took the CPU while something was timed."""

import os
import time
from dataclasses import dataclass

import psutil

from nearbench.base.limits import allowed_cores, available_cores, quota_use_s

# The system counts each core's time in ticks, so a reading may be off by one and a bit.
_READING_ERROR_S = 0.015
_BUSY_SHARE = 0.15
# A shorter watch than this cannot tell a busy core from that error.
SHORTEST_WATCH_S = 0.08


@dataclass(frozen=True)
class _Reading:
    wall_s: float
    own_s: float  # this process and its children
    counted_s: float  # of the watched cores, in any state
    idle_s: float
    quota_s: float | None


class CpuMeter:
    """It watches `cores`, or all that this process may use, and the quota of its container."""

    def __init__(self, cores: list[int] | None) -> None:
        self._cores = cores or allowed_cores()
        self._start = self._read()

    def _read(self) -> _Reading:
        every = psutil.cpu_times(percpu=True)
        watched = [every[core] for core in self._cores if core < len(every)]
        times = os.times()
        return _Reading(
            wall_s=time.perf_counter(),
            own_s=time.process_time() + times.children_user + times.children_system,
            counted_s=sum(sum(core) for core in watched),
            idle_s=sum(core.idle + getattr(core, "iowait", 0) for core in watched),
            quota_s=quota_use_s(),
        )

    def others_were_busy(self) -> bool:
        start = self._start
        now = self._read()
        wall_s = now.wall_s - start.wall_s
        own_s = now.own_s - start.own_s
        allowed_s = _READING_ERROR_S + _BUSY_SHARE * wall_s  # for each core
        cores = len(self._cores)
        # Idle time is counted more exactly than work is. Some sandboxes count nothing.
        others_s = cores * wall_s - (now.idle_s - start.idle_s) - own_s
        if now.counted_s > start.counted_s and others_s > cores * allowed_s:
            return True
        if now.quota_s is None or start.quota_s is None:
            return False
        return now.quota_s - start.quota_s - own_s > available_cores() * allowed_s

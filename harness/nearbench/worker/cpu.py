"""Whether other processes took the CPU while something was timed."""

import os
import time
from dataclasses import dataclass

import psutil

_TICK_S = 0.01
_BUSY_SHARE = 0.15


@dataclass(frozen=True)
class _Reading:
    wall_s: float
    own_s: float  # this process and its children
    everyone_s: float


class CpuMeter:
    def __init__(self, cores: list[int] | None) -> None:
        self._cores = cores or list(range(len(psutil.cpu_times(percpu=True))))
        self._start = self._read()

    def _read(self) -> _Reading:
        every = psutil.cpu_times(percpu=True)
        watched = [every[core] for core in self._cores if core < len(every)]
        everyone_s = sum(core.user + core.nice + core.system + getattr(core, "steal", 0) for core in watched)
        times = os.times()
        own_s = time.process_time() + times.children_user + times.children_system
        return _Reading(time.perf_counter(), own_s, everyone_s)

    def others_were_busy(self) -> bool:
        start = self._start
        now = self._read()
        others_s = (now.everyone_s - start.everyone_s) - (now.own_s - start.own_s)
        return others_s > 3 * _TICK_S + _BUSY_SHARE * (now.wall_s - start.wall_s) * len(self._cores)

"""Plain search: queries one at a time, and then as one batch."""

from dataclasses import dataclass, replace
from time import perf_counter, sleep

import numpy as np

from nearbench.index.settings import SearchSettings
from nearbench.worker.cpu import SHORTEST_WATCH_S, CpuMeter
from nearbench.worker.job import QUERIES, Clocks, Phase
from nearbench.worker.rig import Rig
from nearbench.worker.step import Step
from nearbench.worker.timing import Pace, Stopwatch


@dataclass(frozen=True)
class SearchStep:
    k: int
    settings: SearchSettings
    pace: Pace
    changes_index = False

    def warm_up(self, rig: Rig) -> None:
        search = rig.index.searcher(self.settings.as_params())
        for count in (1, 4):
            search(rig.inputs[QUERIES][:count], min(self.k, rig.rows))

    def run(self, rig: Rig) -> list[Phase]:
        pace = self.pace
        queries = rig.inputs[QUERIES][pace.first_query : pace.last_query]
        stopwatch = Stopwatch(rig.index.searcher(self.settings.as_params()), queries, self.k, rig.rows)
        return [time_queries(stopwatch, pace, rig)]


def was_busy(cpu: CpuMeter, rig: Rig) -> bool:
    """A server's work is the index's own, though another process does it."""
    traits = rig.index.signature.traits
    return (traits.embedded or not traits.served) and cpu.others_were_busy()


def glance(rig: Rig, steps: list[Step]) -> list[list[Phase]]:
    """One glance is too short to show a busy machine, so all those at a build are watched together."""
    cpu = CpuMeter(rig.cores)
    end = perf_counter() + SHORTEST_WATCH_S
    measured = [step.run(rig) for step in steps]
    sleep(max(0, end - perf_counter()))
    is_busy = was_busy(cpu, rig)
    for phases in measured:
        for phase in phases:
            phase.clocks = replace(phase.clocks, busy=is_busy)
    return measured


def time_queries(stopwatch: Stopwatch, pace: Pace, rig: Rig) -> Phase:
    cpu = CpuMeter(rig.cores)
    single_s, single_ids = stopwatch.singles(pace.repeat_time, pace.search_time)
    first_s, ids = stopwatch.largest_batch(stopwatch.seconds_per_single, pace.search_time)
    if pace.is_glance:
        first_s, ids = stopwatch.fair_batch(first_s, ids, float(np.median(single_s)))
    batch_s, probe_s = stopwatch.repeats(len(ids), first_s, pace.repeat_time)
    clocks = Clocks(single_s, batch_s, probe_s, stopwatch.cpu_s / stopwatch.wall_s, was_busy(cpu, rig))
    narrow = np.int32 if rig.rows < 2**31 else np.int64
    return Phase(pace.first_query, ids.astype(narrow), single_ids.astype(narrow), clocks)

"""Updates: one pass through a runbook, with every step's searches at each checkpoint."""

import tempfile
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from time import perf_counter
from typing import IO

import numpy as np

from nearbench.base.arrays import Array, check_ids, spaced_sample
from nearbench.base.cache import cache_folder
from nearbench.base.errors import Unsupported
from nearbench.base.metrics import plain_distances
from nearbench.base.record import decode, encode
from nearbench.index.helpers import padded
from nearbench.index.settings import SearchSettings
from nearbench.worker.cpu import CpuMeter
from nearbench.worker.drivers.changing_index import ChangingIndex, Work
from nearbench.worker.drivers.runbook import Action, Runbook
from nearbench.worker.drivers.search import time_queries, was_busy
from nearbench.worker.job import QUERIES, VECTORS, Build, Phase, Rate
from nearbench.worker.rig import Rig
from nearbench.worker.timing import Pace, Stopwatch

# Every query is timed at each checkpoint, and the answers to this many are kept and scored.
MOST_SCORED = 2000
_MOST_PROBED = 500
_WARM_UP_QUERIES = 50
_CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    """A phase's own values. Work is that since the checkpoint before, and the first includes the build."""

    step: float  # 0 for the fresh build of the last rows
    live: float
    inserted: float
    deleted: float
    insert_s: float
    delete_s: float
    rebuild_s: float
    other_s: float  # the first build, and the first search after the changes, which may finish their work
    search_s: float  # for all the queries, at the speed of those that there was time for
    index_bytes: float
    peak_bytes: float
    share_unfindable: float

    @classmethod
    def of(cls, phase: Phase) -> "Checkpoint":
        return cls(*phase.own[_CHECKPOINT].tolist())

    @property
    def change_s(self) -> float:
        return self.insert_s + self.delete_s + self.rebuild_s + self.other_s


@dataclass(frozen=True)
class UpdateStep:
    k: int
    settings: SearchSettings
    pace: Pace
    name: str  # of its runbook among the inputs
    is_only_timed: bool = False  # it makes no fresh build, and looks for no lost rows
    changes_index = True

    def warm_up(self, rig: Rig) -> None:
        half = rig.rows // 2
        with suppress(Unsupported):
            rig.index.delete(range(0, 2 * half, 4))
        with suppress(Unsupported):
            rig.index.insert(range(rig.rows, rig.rows + half), spaced_sample(rig.inputs[VECTORS], half))
        # Also our own code, which would otherwise load while the memory meter runs.
        search = rig.index.searcher(self.settings.as_params())
        stopwatch = Stopwatch(search, rig.inputs[QUERIES][:_WARM_UP_QUERIES], min(self.k, half), rig.rows + half)
        with _scratch_file() as file:
            file.write(encode(time_queries(stopwatch, Pace(self.pace.search_time, 0.001), rig)))

    def run(self, rig: Rig) -> list[Phase]:
        return run_runbook(rig, [self])[0]


def _scratch_file() -> IO[bytes]:
    return tempfile.TemporaryFile(dir=cache_folder("scratch"))


class _Searches:
    """It keeps their phases in a file, where the memory meter does not take them for the index's."""

    def __init__(self, rig: Rig, index: ChangingIndex, steps: list[UpdateStep], checkpoints: int, file: IO[bytes]):
        self._rig = rig
        self._index = index
        self._steps = steps
        self._checkpoints = checkpoints
        self._file = file
        self._lengths: list[int] = []

    def measure(self, number: int, work: Work, build_s: float, is_last: bool) -> None:
        memory = self._index.memory()
        # The settings of the search before, so that a change of settings is not taken for unfinished work.
        search = self._rig.index.searcher(self._steps[-1].settings.as_params())
        began = perf_counter()
        search(self._rig.inputs[QUERIES][:1], 1)
        other_s = build_s + perf_counter() - began
        for step in self._steps:
            phase = self._search(step, number, is_last, work, other_s, memory)
            self._lengths.append(self._file.write(encode(phase)))

    def _search(self, step: UpdateStep, number: int, is_last: bool, work: Work, other_s: float, memory: Build) -> Phase:
        rig = self._rig
        index = self._index
        live = index.live()
        k = min(step.k, len(live))
        pace = step.pace
        pace = replace(pace, search_time=pace.search_time / self._checkpoints, repeat_time=pace.repeat_time * is_last)
        queries = rig.inputs[QUERIES][pace.first_query : pace.last_query]
        search = rig.index.searcher(step.settings.as_params())
        phase = time_queries(Stopwatch(search, queries, k, index.issued), pace, rig)
        search_s = float(np.median(phase.clocks.batch_s)) * rig.inputs[QUERIES].shape[0] / len(phase.ids)
        unfindable = np.nan
        if not step.is_only_timed:
            affordable = len(phase.ids) if len(phase.ids) < queries.shape[0] else _MOST_PROBED
            probes = spaced_sample(live, min(_MOST_PROBED, affordable))
            found = check_ids(search(index.vectors_of(probes), k), len(probes), k, index.issued)
            unfindable = self._share_unfindable(probes, index.serials_of(found, number))
        checkpoint = Checkpoint(
            step=number,
            live=len(live),
            **vars(work),
            other_s=other_s,
            search_s=search_s,
            index_bytes=memory.index_bytes,
            peak_bytes=memory.peak_bytes,
            share_unfindable=unfindable,
        )
        scored = slice(MOST_SCORED - pace.first_query)
        phase.clocks = replace(phase.clocks, batch_size=len(phase.ids))
        phase.ids = padded(index.serials_of(phase.ids, number)[scored], step.k)
        phase.single_ids = padded(index.serials_of(phase.single_ids, number)[scored], step.k)
        phase.own[_CHECKPOINT] = np.array(astuple(checkpoint))
        return phase

    def _share_unfindable(self, probes: Array, found: Array) -> float:
        """A row is lost if the answer to its own vector lacks it, yet has room or holds a row that is further."""
        lost = 0
        for number in np.flatnonzero((found != probes[:, None]).all(axis=1)):
            rows = self._index.vectors_of(np.append(probes[number], found[number].clip(0)))
            own, *others = plain_distances(rows, rows[:1], self._rig.job.metric)[0].tolist()
            lost += found[number].min() < 0 or max(others) > own + 1e-5 * abs(own) + 1e-12
        return lost / len(probes)

    def phases(self) -> list[list[Phase]]:
        """For each step."""
        self._file.seek(0)
        phases = [decode(Phase, self._file.read(length)) for length in self._lengths]
        return [phases[number :: len(self._steps)] for number in range(len(self._steps))]


def run_runbook(rig: Rig, steps: list[UpdateStep]) -> list[list[Phase]]:
    """For each step: a fresh build of the last rows, and then the checkpoints."""
    runbook = Runbook.among(rig.inputs, steps[0].name)
    checkpoints = runbook.checkpoints
    build_s = rig.costs.build_s
    index = ChangingIndex(rig, runbook)
    cpu = CpuMeter(rig.cores)
    with _scratch_file() as file:
        searches = _Searches(rig, index, steps, checkpoints, file)
        for place, operation in enumerate(runbook):
            if operation.action == Action.SEARCH:
                work = index.catch_up()
                searches.measure(operation.step, work, build_s, is_last=place == len(runbook.operations) - 1)
                build_s = 0
            elif place:
                index.apply(operation)
        busy = was_busy(cpu, rig)
        if not (steps[0].is_only_timed or work.rebuild_s):
            index.rebuild()
            searches.measure(0, Work(), rig.costs.build_s, is_last=True)
        every = searches.phases()
    return [[phases[-1], *_with_rate(phases[:checkpoints], busy)] for phases in every]


def _with_rate(phases: list[Phase], busy: bool) -> list[Phase]:
    """The rate is of whole runbooks."""
    checkpoints = list(map(Checkpoint.of, phases))
    change_s = sum(checkpoint.change_s for checkpoint in checkpoints)
    rate = 1 / (change_s + sum(checkpoint.search_s for checkpoint in checkpoints))
    spent_s = change_s + sum(float(phase.clocks.batch_s.sum()) for phase in phases)
    clocks = replace(phases[-1].clocks, busy=busy, rate=Rate(rate, rate, rate, spent_s))
    return [*phases[:-1], replace(phases[-1], clocks=clocks)]

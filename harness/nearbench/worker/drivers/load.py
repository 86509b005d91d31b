"""Load: queries arrive at random, whether or not the index keeps up, and each is timed from when it was due."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from functools import cache
from time import perf_counter

import numpy as np

from nearbench.base.arrays import Vectors, check_ids, spaced_sample
from nearbench.base.errors import Failure
from nearbench.base.intervals import Estimate
from nearbench.index.searchers import Searcher
from nearbench.index.settings import SearchSettings
from nearbench.worker.cpu import CpuMeter
from nearbench.worker.drivers.clients import Trial, send_queries
from nearbench.worker.drivers.rates import FEWEST_QUERIES, RateSearch, Tally, narrowed_by_replay
from nearbench.worker.drivers.search import SearchStep, was_busy
from nearbench.worker.job import QUERIES, Clocks, Phase, Rate
from nearbench.worker.rig import Rig
from nearbench.worker.timing import Pace

# Shares of `search_time`: for plain search, for finding the capacity, and for all the trials.
_PLAIN_SHARE = 0.04
_CAPACITY_SHARE = 0.03
_TRIALS_SHARE = 0.72
_TRIALS = 16
_MOST_QUERIES = 100_000  # in one trial
# The search gives up under this share of the capacity.
_LOWEST_SHARE = 1 / 200
# Of the rates other than the one that is reported, this many answers are kept.
_FEW_ANSWERS = 200
_CEILING_S = 0.25
# A busy machine may keep every client from running for this long, which says nothing of the index.
_STALL_S = 5
_AT_RATE = "at rate"
_LIMITS = "limits"


@dataclass(frozen=True)
class AtRate:
    """A phase's own values: all the trials at one rate."""

    rate: float
    queries: float
    share_late: float
    errors: float
    p50_s: float
    p95_s: float
    p99_s: float
    worst_s: float
    service_p50_s: float

    @classmethod
    def of(cls, phase: Phase) -> "AtRate":
        return cls(*phase.own[_AT_RATE].tolist())


@dataclass(frozen=True)
class Limits:
    """The last phase's own values."""

    capacity: float  # queries a second when every client always has one to send
    ceiling: float  # the same for an index that does nothing
    reported: float  # the place of the phase whose answers stand for all

    @classmethod
    def of(cls, phase: Phase) -> "Limits":
        return cls(*phase.own[_LIMITS].tolist())


class _LoadTest:
    def __init__(self, searches: Sequence[Searcher], queries: Vectors, k: int, limit_s: float, seed: int) -> None:
        self._searches = searches
        self._queries = queries
        self._k = k
        self._limit_s = limit_s
        self._seed = seed
        self._random = np.random.default_rng(seed)
        self.trials: list[tuple[float, Trial]] = []

    def saturate(self, seconds: float, single_s: float) -> float:
        """Returns the capacity."""
        most = min(_MOST_QUERIES, math.ceil(len(self._searches) * (1 + 2 * seconds / single_s)))
        waiting_s = _STALL_S + 10 * (seconds + len(self._searches) * single_s)
        trial = self.flat_out = send_queries(self._searches, self._queries, self._k, np.zeros(most), seconds, waiting_s)
        if not trial.is_answered.any():
            cause = repr(trial.errors[0]) if trial.errors else f"none ended in {waiting_s:.0f} s"
            raise Failure(f"no search was answered with {len(self._searches)} clients: {cause}")
        return int(trial.is_answered.sum()) / float(trial.ended[trial.is_answered].max() - trial.began.min())

    @property
    def is_stuck(self) -> bool:
        return self.flat_out.left_searches_running or any(trial.left_searches_running for _, trial in self.trials)

    def highest_rate(self, capacity: float, seconds: float, single_s: float) -> Estimate:
        search = RateSearch(capacity)
        end = perf_counter() + seconds
        while not self.trials or (perf_counter() < end - seconds / _TRIALS / 2 and not self.is_stuck):
            rate = search.next_rate()
            if self.trials and (rate < _LOWEST_SHARE * capacity or single_s > self._limit_s):
                break
            left_s = max(0, end - perf_counter())
            length_s = min(max(seconds / _TRIALS, min(FEWEST_QUERIES / rate, seconds / 4)), left_s)
            due = self._random.exponential(1 / rate, min(_MOST_QUERIES, math.ceil(rate * length_s) + 1)).cumsum()
            waiting_s = max(left_s, float(due[-1])) + min(self._limit_s, seconds) + single_s
            trial = send_queries(self._searches, self._queries, self._k, due, waiting_s, waiting_s + 2 * single_s)
            self.trials.append((rate, trial))
            search.add(rate, Tally.of(trial, self._limit_s))
        if len(self._searches) > 1:
            return search.estimate()
        return narrowed_by_replay(search.estimate(), [trial for _, trial in self.trials], self._limit_s, self._seed)

    def phase_at(self, rate: float, first_query: int, rows: int, answers: int | None) -> Phase:
        trials = [trial for its_rate, trial in self.trials if its_rate == rate]
        return _phase(rate, trials, self._limit_s, first_query, rows, answers)


def _phase(rate: float, trials: list[Trial], limit_s: float, first_query: int, rows: int, answers: int | None) -> Phase:
    latency_s = np.concatenate([trial.latency_s for trial in trials])
    service_s = np.concatenate([trial.ended - trial.began for trial in trials])
    tally = Tally.total(Tally.of(trial, limit_s) for trial in trials)
    errors = sum(len(trial.errors) for trial in trials)
    p50, p95, p99, worst = np.quantile(latency_s, (0.5, 0.95, 0.99, 1)).tolist()
    at_rate = AtRate(rate, tally.queries, tally.share_late, errors, p50, p95, p99, worst, float(np.median(service_s)))
    ids = max((trial.ids for trial in trials), key=len)[:answers]
    ids = check_ids(ids, len(ids), ids.shape[1], rows).astype(np.min_scalar_type(-rows))
    cpu_per_wall = float(np.mean([trial.cpu_per_wall for trial in trials]))
    clocks = Clocks(spaced_sample(service_s, _FEW_ANSWERS), np.empty(0), np.empty(0), cpu_per_wall, busy=False)
    return Phase(first_query, ids, ids[:1], clocks, own={_AT_RATE: np.array(astuple(at_rate))})


@cache
def _ceiling(clients: int, limit_s: float) -> float:
    """The highest rate that holds for an index that does nothing."""
    nothing = np.full((1, 1), -1)
    test = _LoadTest([lambda queries, k: nothing] * clients, np.zeros((1, 1), np.float32), 1, limit_s, 0)
    return test.highest_rate(test.saturate(_CEILING_S / 20, 1e-6), _CEILING_S, 0).value


@dataclass(frozen=True)
class LoadStep:
    k: int
    settings: SearchSettings
    pace: Pace  # with no `repeat_time`, the capacity stands in for the rate
    clients: int
    limit_s: float
    changes_index = False

    def warm_up(self, rig: Rig) -> None:
        SearchStep(self.k, self.settings, self.pace).warm_up(rig)

    def run(self, rig: Rig) -> list[Phase]:
        """A phase for each rate, the lowest first, and then one of plain search."""
        pace = self.pace
        with ExitStack() as clients:
            params = self.settings.as_params()
            searches = [clients.enter_context(rig.index.client()).searcher(params) for _ in range(self.clients)]
            plain_s = _PLAIN_SHARE * pace.search_time
            brief = replace(pace, search_time=plain_s, repeat_time=min(pace.repeat_time, plain_s / 4))
            (plain,) = SearchStep(self.k, self.settings, brief if pace.repeat_time else pace).run(rig)
            queries = rig.inputs[QUERIES][pace.first_query : pace.last_query]
            for search in searches:
                search(queries[:1], self.k)  # a connection's first search may prepare something
            test = _LoadTest(searches, queries, self.k, self.limit_s, pace.seed)
            phases = self._test(test, plain, rig)
            phases[-1].left_searches_running = test.is_stuck
        return phases

    def _test(self, test: _LoadTest, plain: Phase, rig: Rig) -> list[Phase]:
        pace = self.pace
        cpu = CpuMeter(rig.cores)
        single_s = float(np.median(plain.clocks.single_s))
        capacity = test.saturate(_CAPACITY_SHARE * pace.search_time, single_s)
        found = Estimate.certain(capacity)
        phases = []
        reported = 0
        ceiling = math.nan
        if pace.repeat_time:
            found = test.highest_rate(capacity, _TRIALS_SHARE * pace.search_time, single_s)
            rates = sorted({rate for rate, _ in test.trials})
            reported = int(np.abs(np.array(rates) - found.value).argmin())
            for place, rate in enumerate(rates):
                answers = None if place == reported else _FEW_ANSWERS
                phases.append(test.phase_at(rate, pace.first_query, rig.rows, answers))
            ceiling = _ceiling(self.clients, self.limit_s)
        found_rate = Rate(found.value, found.low, found.high, pace.search_time)
        busy = was_busy(cpu, rig)
        plain.clocks = replace(plain.clocks, cpu_per_wall=test.flat_out.cpu_per_wall, busy=busy, rate=found_rate)
        plain.own[_LIMITS] = np.array(astuple(Limits(capacity, ceiling, reported)))
        return [*phases, plain]

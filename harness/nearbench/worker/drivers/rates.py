"""From trials at several rates to the highest rate at which 99 queries in 100 are on time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.intervals import Estimate, student_t, wilson_interval
from nearbench.worker.drivers.clients import Trial

MOST_LATE = 0.01
# With fewer queries than this at a rate or above it, one in a hundred cannot be seen.
FEWEST_QUERIES = 100
# The search turns from halving its bracket to testing both ends again when they are this close.
_NARROW = 0.04
# Late queries with fewer than this many others between them belong to one run.
_RUN_GAP = 20
# The interval rests on the trials within this share of the rate.
_NEAR = 0.15
_LEAST_SHARE = 1e-5
_REPLAYED = 60_000
_REPLAY_PARTS = 6


@dataclass(frozen=True)
class Tally:
    queries: int = 0
    late: int = 0
    run_squares: int = 0  # the sum of the squared lengths of the runs of late queries
    seconds: float = 0
    stalled_s: float = 0  # the time beyond the limit in which queries waited, and none at all ended

    @classmethod
    def of(cls, trial: Trial, limit_s: float) -> "Tally":
        late = np.flatnonzero(~trial.is_answered | (trial.latency_s > limit_s))
        runs = np.bincount((np.diff(late, prepend=0) > _RUN_GAP).cumsum())
        ends = np.sort(trial.ended)
        # A stall counts in full, though the trial's arrivals may have ended soon after it began.
        silent_s = ends - np.maximum(np.append(0, ends[:-1]), trial.due)
        stalled_s = float((silent_s - limit_s).clip(min=0).sum())
        return cls(len(trial.due), len(late), int(np.square(runs).sum()), float(trial.due[-1]), stalled_s)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        return cls(*map(sum, zip(*(vars(tally).values() for tally in tallies), strict=True)))

    @property
    def share_late(self) -> float:
        return self.late / self.queries

    @property
    def run_length(self) -> float:
        """That of the run in which a late query typically lies."""
        return self.run_squares / self.late if self.late else 1

    def interval(self, usual_run: float) -> Estimate:
        """Of the share that is late. A run counts as one event, and lucky trials are taken to have usual runs."""
        return wilson_interval(self.share_late, self.queries / max(usual_run, self.run_length))


class RateSearch:
    """A bisection whose answers are noisy. No rate may be less often late than a lower one, so trials that say
    otherwise are pooled."""

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.tallies: dict[float, Tally] = {}

    def add(self, rate: float, tally: Tally) -> None:
        self.tallies[rate] = Tally.total([self.tallies.get(rate, Tally()), tally])
        self.tallies = dict(sorted(self.tallies.items()))

    def _pool(self, lowest: float, highest: float) -> Tally:
        return Tally.total(tally for rate, tally in self.tallies.items() if lowest <= rate <= highest)

    def _holds(self, rate: float) -> bool:
        """By the isotonic regression of the share that is late on the rate."""
        lower = [other for other in self.tallies if other <= rate]
        higher = [other for other in self.tallies if other >= rate]
        share = max(min(self._pool(low, high).share_late for high in higher) for low in lower)
        return share <= MOST_LATE

    def bracket(self) -> tuple[float, float]:
        """The highest rate that holds, or 0, and the next above it."""
        low = max(filter(self._holds, self.tallies), default=0.0)
        return low, min((rate for rate in self.tallies if rate > low), default=self.capacity)

    def next_rate(self) -> float:
        low, high = self.bracket()
        if low and self.tallies[low].queries < FEWEST_QUERIES:
            return low
        if high - low > _NARROW * high:
            return (low + high) / 2
        return min((rate for rate in (low, high) if rate in self.tallies), key=lambda rate: self.tallies[rate].seconds)

    def estimate(self) -> Estimate:
        shown = (rate for rate in self.tallies if self._pool(rate, math.inf).queries >= FEWEST_QUERIES)
        value = max(filter(self._holds, shown), default=0.0)
        above = min((rate for rate in self.tallies if rate > value), default=self.capacity)
        # A stall would delay queries at any rate, so it counts against all, whichever trial met it.
        every = self._pool(0, math.inf)
        if not value or every.stalled_s > MOST_LATE * every.seconds:
            return Estimate(0.0, 0.0, above)
        late = self._pool((1 - _NEAR) * value, (1 + _NEAR) * value).interval(self._pool(0, above).run_length)
        # In a queue, the log of the share that is late falls in proportion to the spare capacity.
        spare = (self.capacity - value) * math.log(MOST_LATE)
        low = self.capacity - spare / math.log(min(max(late.high, MOST_LATE), 0.5))
        high = self.capacity - spare / math.log(min(max(late.low, _LEAST_SHARE), MOST_LATE))
        # Where lower rates are late nearly as often, the queue is not the cause, and no rate is sure.
        is_flat = self._pool(0, low).late > self._pool(0, low).queries * MOST_LATE / 2
        return Estimate(value, 0.0 if is_flat else max(low, 0.0), max(high, above))


def _replayed_rate(service_s: Array, limit_s: float, gaps: Array) -> float:
    """The highest rate at which one client with these service times, over and over, keeps to the limit."""
    work = np.resize(service_s, len(gaps))
    done = work.cumsum()
    arrivals = gaps.cumsum()
    low = 0.0
    high = 1 / float(work.mean())
    for _ in range(12):
        rate = (low + high) / 2
        due = arrivals / rate
        ended = done + np.maximum.accumulate(due - (done - work))  # Lindley's recursion
        low, high = (rate, high) if (ended - due > limit_s).mean() <= MOST_LATE else (low, rate)
    return low


def narrowed_by_replay(found: Estimate, trials: list[Trial], limit_s: float, seed: int) -> Estimate:
    """For one client. Its queries never overlap, so their times do not depend on when they arrive, and playing
    those times against a far longer schedule removes the luck of the short ones."""
    waking_s = float(np.median(np.concatenate([(trial.began - trial.due)[_found_idle(trial)] for trial in trials])))
    parts = []
    for trial in trials:
        held_s = trial.ended - np.maximum(trial.due, np.append(0, trial.ended[:-1]))
        parts.append(np.maximum(held_s - waking_s * _found_idle(trial), trial.ended - trial.began))
    service_s = np.concatenate(parts)
    if not found.value or len(service_s) > _REPLAYED or not all(trial.is_answered.all() for trial in trials):
        return found
    gaps = np.random.default_rng(seed).exponential(size=2 * _REPLAYED)
    value = _replayed_rate(service_s, limit_s - waking_s, gaps)
    rates = [
        _replayed_rate(part, limit_s - waking_s, gaps[:20_000]) for part in np.array_split(service_s, _REPLAY_PARTS)
    ]
    half = student_t(_REPLAY_PARTS - 1) * float(np.std(rates, ddof=1)) / math.sqrt(_REPLAY_PARTS)
    return Estimate(value, max(0.0, value - half), value + half)


def _found_idle(trial: Trial) -> Array:
    return trial.due >= np.append(0, trial.ended[:-1])

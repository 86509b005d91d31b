"""The clocks around `search`. Only the call is timed; checks and copies come after it."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, Vectors, check_ids
from nearbench.base.intervals import time_interval
from nearbench.worker.cpu import SHORTEST_WATCH_S

_MOST_SINGLES = 1000
_FEWEST_SINGLES = 20
_PROBES = 8
_PLENTY_OF_REPEATS = 100
# Half-widths of the throughput interval: one that more repeats would not improve, and one worth extra time.
_NARROW = 0.015
_WIDE = 0.1
# For a glance. FAISS, for one, turns to matrix products only from 20 queries up.
_FAIR_BATCH = 32
_AMPLE_BATCH = 256
_LONG_BATCH_S = 0.3
# Two threads alone halve the time of each query, so only a larger gain speaks for a larger batch.
_WORTH_GROWING = 0.45


@dataclass(frozen=True)
class Pace:
    """How long to time a point, and on which queries."""

    search_time: float
    repeat_time: float  # 0 for a quick look, which sends one batch and repeats nothing
    first_query: int = 0
    last_query: int | None = None
    seed: int = 0  # of any schedule
    is_glance: bool = False  # a first brief look at a point of a proposed matrix


class Stopwatch:
    def __init__(self, search: Callable[[Vectors, int], Any], queries: Vectors, k: int, rows: int) -> None:
        self._search = search
        self._queries = queries
        self._k = k
        self._rows = rows
        self.cpu_s = self.wall_s = 0.0
        self.seconds_per_single = 0.0  # with the work between the timed calls

    def _call(self, start: int, stop: int) -> tuple[float, Array]:
        return self._timed(self._search, self._queries[start:stop])

    def _timed(self, search: Callable[[Vectors, int], Any], queries: Vectors) -> tuple[float, Array]:
        k = self._k
        began = perf_counter()
        answer = search(queries, k)
        seconds = perf_counter() - began
        return seconds, check_ids(answer, queries.shape[0], k, self._rows).copy()

    def _batch(self, size: int) -> tuple[float, Array]:
        cpu = process_time()
        wall = perf_counter()
        result = self._call(0, size)
        self.cpu_s += process_time() - cpu
        self.wall_s += perf_counter() - wall
        return result

    def singles(self, repeat_time: float, search_time: float) -> tuple[Array, Array]:
        """Seconds for each query sent alone, and the answers. A short list of queries is gone through again."""
        count = self._queries.shape[0]
        seconds: list[float] = []
        answers = []
        self._call(count - 1, count)  # the first call after a change of settings may prepare something
        began = perf_counter()
        while len(seconds) < _MOST_SINGLES:
            query = len(seconds) % count
            took, ids = self._call(query, query + 1)
            seconds.append(took)
            answers.append(ids)
            if perf_counter() - began > (repeat_time if len(seconds) >= _FEWEST_SINGLES else search_time / 4):
                break
        self.seconds_per_single = (perf_counter() - began) / len(seconds)
        return np.array(seconds), np.concatenate(answers[:count])

    def largest_batch(self, single_s: float, search_time: float) -> tuple[float, Array]:
        """All the queries in one batch, or as many of the first ones as `search_time` allows."""
        count = self._queries.shape[0]
        size = 1
        each = single_s
        left = search_time
        result: tuple[float, Array] | None = None
        while size < count or result is None:
            # Batches can be far quicker than single queries suggest, so grow until the rate is known.
            affordable = int(left / each)
            grown = min(count, affordable)
            if 16 * size < affordable < count:
                grown = 4 * size
            if result and grown < 1.5 * size and grown < count:
                break
            size = max(1, grown)
            began = perf_counter()
            result = self._batch(size)
            spent = perf_counter() - began  # with any work between the timed calls
            each = spent / size
            left = left - spent
        return result

    def fair_batch(self, seconds: float, ids: Array, single_s: float) -> tuple[float, Array]:
        """A larger batch than this one, while size still pays. A scan that is built for batches needs hundreds."""
        count = self._queries.shape[0]
        gains = len(ids) < _FAIR_BATCH or seconds / len(ids) < _WORTH_GROWING * single_s
        while gains and len(ids) < min(count, _AMPLE_BATCH) and seconds < _LONG_BATCH_S:
            before = seconds / len(ids)
            seconds, ids = self._batch(min(count, max(_FAIR_BATCH, 4 * len(ids))))
            gains = seconds / len(ids) < _WORTH_GROWING * before
        return seconds, ids

    def repeats(self, size: int, first_s: float, repeat_time: float) -> tuple[Array, Array]:
        """Seconds for each repeat of the batch, the first included, and for shorter probes of the noise."""
        seconds = [first_s]
        probes: list[float] = []
        if not repeat_time:
            return np.array(seconds), np.array(probes)
        if first_s > repeat_time / 3:
            part = max(1, int(size * repeat_time / (2 * _PROBES * first_s)))
            while len(probes) < _PROBES and (len(probes) < 2 or sum(probes) < 2 * repeat_time):
                probes.append(self._batch(part)[0])
        began = perf_counter() - first_s
        shortest = repeat_time / 4
        if repeat_time >= SHORTEST_WATCH_S:  # so that a busy machine shows
            shortest = max(shortest, SHORTEST_WATCH_S)
        while True:
            estimate = time_interval(np.array(seconds), np.array(probes))
            median = estimate.value
            width = (estimate.high - estimate.low) / (2 * median)
            spent = perf_counter() - began
            if (width <= _NARROW or len(seconds) >= _PLENTY_OF_REPEATS) and spent > shortest:
                break
            if spent + median > repeat_time * (1 if width <= _WIDE else 4) and len(seconds) + len(probes) > 2:
                break
            # In bursts, so that working out the interval does not cool the caches of a tiny batch.
            seconds += [self._batch(size)[0] for _ in range(1 + min(len(seconds) // 4, int(0.01 / median)))]
        return np.array(seconds), np.array(probes)

"""Clients that send queries when they are due. Each that is free takes the next query, and sleeps until its time.

None spins, for that would keep the GIL from a client whose answer is ready.
"""

import ctypes
import itertools
import math
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter, process_time, sleep

import numpy as np

from nearbench.base.arrays import Array, Vectors
from nearbench.index.searchers import Searcher

_PR_SET_TIMERSLACK = 29
# For the clients to reach their first sleep.
_LEAD_S = 0.001


@dataclass(frozen=True)
class Trial:
    """Seconds from its start, for each query."""

    due: Array
    began: Array
    ended: Array  # when the trial did, for one that was not answered
    is_answered: Array
    ids: Array  # the first answers; -1 where there is none
    errors: list[Exception]
    cpu_per_wall: float
    left_searches_running: bool

    @property
    def latency_s(self) -> Array:
        return self.ended - self.due


def _sleep_precisely() -> None:
    """By default, Linux may wake a thread 50 µs late."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class _Sending:
    def __init__(self, queries: Vectors, k: int, due: Array, sending_s: float) -> None:
        self._queries = queries
        self._k = k
        self._due = due.tolist()
        self._sending_s = sending_s
        self._tickets = itertools.count()
        self.began = [np.nan] * len(due)
        self.ended = [np.nan] * len(due)
        self.failed: dict[int, Exception] = {}
        self.ids = np.full((min(len(due), queries.shape[0]), k), -1)
        self.go = threading.Event()
        self.start = 0.0
        self.last_start = math.inf

    def send(self, search: Searcher) -> None:
        _sleep_precisely()
        queries = self._queries
        count = queries.shape[0]
        self.go.wait()
        for number in self._tickets:
            if number >= len(self._due):
                return
            query = queries[number % count : number % count + 1]
            now = perf_counter()
            if (early_s := self.start + self._due[number] - now) > 0:
                sleep(early_s)
                now = perf_counter()
            if number == 0:
                self.last_start = now + self._sending_s
            if now > self.last_start:
                return
            self.began[number] = now
            try:
                answer = search(query, self._k)
                self.ended[number] = perf_counter()
                if number < count:
                    self.ids[number] = answer
            except Exception as error:
                self.ended[number] = perf_counter()
                self.failed[number] = error.with_traceback(None)


def send_queries(
    searches: Sequence[Searcher], queries: Vectors, k: int, due: Array, sending_s: float, waiting_s: float
) -> Trial:
    """No answer is awaited after `waiting_s`. Sending lasts `sending_s` from the first query, for on a busy machine
    the clients may wake later than that."""
    sending = _Sending(queries, k, due, sending_s)
    threads = [threading.Thread(target=sending.send, args=(search,), daemon=True) for search in searches]
    for thread in threads:
        thread.start()
    start = sending.start = perf_counter() + _LEAD_S + 5e-5 * len(threads)
    cpu = process_time()
    sending.go.set()
    for thread in threads:
        thread.join(max(0, start + waiting_s - perf_counter()))
    sending.last_start = start
    cpu = process_time() - cpu
    end = perf_counter() - start
    ended = np.array(sending.ended) - start
    is_answered = np.isfinite(ended)
    failed = dict(sending.failed)
    is_answered[list(failed)] = False
    return Trial(
        due=due,
        began=np.nan_to_num(np.array(sending.began) - start, nan=end),
        ended=np.nan_to_num(ended, nan=end),
        is_answered=is_answered,
        ids=sending.ids.copy(),
        errors=list(failed.values()),
        cpu_per_wall=cpu / max(end, 1e-6),
        left_searches_running=any(thread.is_alive() for thread in threads),
    )

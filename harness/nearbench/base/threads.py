"""Threads for work that releases the GIL. No pool outlives a call, so forking stays safe."""

from collections import deque
from collections.abc import Callable, Sequence
from threading import Thread
from typing import TypeVar

from nearbench.base.arrays import check_count
from nearbench.base.limits import available_cores

_Item = TypeVar("_Item")


def thread_count(threads: int | None) -> int:
    """The number that a caller asks for, where None means every core."""
    return available_cores() if threads is None else check_count(threads, "threads")


def split_evenly(count: int, threads: int, most: int, multiple: int = 1) -> list[slice]:
    """Even slices of about `most` items at most, as many as keeps every thread equally busy."""
    if count <= multiple:
        return [slice(0, count)]
    pieces = threads * -(-count // (threads * most))
    size = multiple * -(-count // (pieces * multiple))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_parallel(work: Callable[[_Item], object], tasks: Sequence[_Item], threads: int) -> None:
    """Call `work` on each task, on the calling thread and up to `threads - 1` others."""
    helpers = min(threads, len(tasks)) - 1
    if helpers < 1:
        for task in tasks:
            work(task)
        return
    waiting = deque(tasks)
    errors: list[BaseException] = []

    def drain() -> None:
        try:
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                work(task)
        except BaseException as error:
            errors.append(error)
            waiting.clear()  # after an error or Ctrl-C, the other threads stop too

    others = [Thread(target=drain) for _ in range(helpers)]
    try:
        for other in others:
            other.start()
        drain()
    finally:
        waiting.clear()
        for other in filter(Thread.is_alive, others):
            other.join()
    if errors:
        raise errors[0]

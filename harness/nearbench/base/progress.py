"""All that the library says while it works. It goes to standard error, unless it is silenced."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nearbench.base.text import printable

COMPILING = "nearbench: compiling kernels for this CPU; this happens once"


class Progress:
    """Set `silent`, or use `with nearbench.progress.silenced():`, to hear nothing."""

    def __init__(self) -> None:
        self.silent = False
        self.compilations = 0  # here or in a worker

    @contextmanager
    def silenced(self) -> Iterator[None]:
        before = self.silent
        self.silent = True
        try:
            yield
        finally:
            self.silent = before

    def say(self, message: str) -> None:
        if not self.silent:
            print(printable(message), file=sys.stderr, flush=True)

    def say_compiling(self) -> None:
        self.compilations += 1
        self.say(COMPILING)

    @contextmanager
    def task(self, total: float) -> Iterator["Task"]:
        """A bar with the time left on a terminal, and plain lines elsewhere."""
        if self.silent or not sys.stderr.isatty():
            yield Task(self, total, None)
            return
        with _terminal_bar(total) as bar:
            yield Task(self, total, bar)


def _terminal_bar(total: float) -> Any:
    from rich import progress as bars
    from rich.console import Console
    from rich.table import Column

    bar = bars.Progress(
        bars.BarColumn(20),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
        refresh_per_second=1,  # drawing takes CPU time from what is being measured
    )
    bar.add_task("", total=total or None)
    return bar


class Task:
    """Work of a known total, in any unit."""

    def __init__(self, owner: Progress, total: float, bar: Any) -> None:
        self._owner = owner
        self._total = total
        self._bar = bar
        self._done = 0.0
        self._step = ""
        self._started = time.monotonic()

    def begin(self, step: str) -> None:
        self._step = printable(step)
        self._draw()
        if not self._bar:
            self._owner.say(f"[{self._done / (self._total or 1):4.0%}] {self._described()}")

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        self._draw()

    def follow_clock(self) -> None:
        """For a task whose total is a budget in seconds."""
        self._done = min(time.monotonic() - self._started, self._total)

    def _draw(self) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._described())

    def _described(self) -> str:
        if not 0 < self._done < self._total:
            return self._step
        left = (time.monotonic() - self._started) * (self._total - self._done) / self._done
        minutes, seconds = divmod(int(left), 60)
        return f"(about {minutes}:{seconds:02d} left) {self._step}"


progress = Progress()

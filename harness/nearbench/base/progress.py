"""Progress on standard error: a bar with the time left on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from nearbench.base.text import printable


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class Progress:
    def __init__(self, total: float) -> None:
        self._total, self._done, self._started = total, 0.0, time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            transient=True,
            expand=True,
            redirect_stdout=False,
            refresh_per_second=1,  # drawing takes CPU time from what is being measured
        )
        self._task, self._step = self._bar.add_task("", total=total or None), ""

    def _described(self) -> str:
        if not 0 < self._done < self._total:
            return self._step
        left = (time.monotonic() - self._started) * (self._total - self._done) / self._done
        return f"(about {int(left) // 60}:{int(left) % 60:02d} left) {self._step}"

    def begin(self, step: str) -> None:
        self._step = printable(step)
        self._bar.update(self._task, description=self._described())
        if self._bar.disable:
            say(f"[{self._done / (self._total or 1):4.0%}] {self._described()}")

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        self._bar.update(self._task, completed=self._done, description=self._described())

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()


class Countdown(Progress):
    """Progress through a time budget."""

    def __init__(self, deadline: float) -> None:
        super().__init__(max(deadline - time.monotonic(), 0.001))

    def begin(self, step: str) -> None:
        self.advance(min(time.monotonic() - self._started, self._total) - self._done)
        super().begin(step)

"""One build in a fresh process, and the steps that are measured on it: for a run, the tuner and Dask alike."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import replace
from types import NoneType
from typing import IO, Self

from nearbench.base.hashing import digest
from nearbench.base.secrets import secrets_in
from nearbench.index.signature import Traits
from nearbench.results.outcome import KERNEL_VARIABLE, Outcome, Software
from nearbench.running.blas import better_kernel
from nearbench.running.machine import machine_lock, this_machine
from nearbench.running.process import Patience, Worker, WorkerError
from nearbench.running.software import fingerprint
from nearbench.worker.inventory import Inventory
from nearbench.worker.job import Build, Job, Phase, Trouble
from nearbench.worker.step import Step

_START_UP_S = 60
_INVENTORY = Patience(10, "listing its packages took too long")
# By index and environment, so that only the first of their workers has to start twice.
_blas_kernels: dict[str, str] = {}


class Session:
    """Use it in a `with` block, which holds the machine's lock and closes the index whatever happens.

    The first step makes the build, and the worker idles between steps. If a step kills the worker or
    changes the index, the next gets a new build. If the build fails, every step shares its fate. At
    `deadline`, on the monotonic clock, even a worker that is still starting times out. `allowance_s` bounds
    the build and all the steps together, and is not spent by imports or compilation.
    """

    def __init__(
        self,
        job: Job,
        inputs: IO[bytes],
        deadline: float = math.inf,
        allowance_s: float = math.inf,
        on_wait: Callable[[], None] | None = None,
    ) -> None:
        self.job = job
        self._inputs = inputs
        self.deadline = deadline
        self._allowance_s = allowance_s
        self._on_wait = on_wait
        self._held = ExitStack()
        self._worker: Worker | None = None
        self.build: Build | None = None
        self._failed_build: Outcome | None = None
        self._is_warm = False  # its worker has warmed up, and not yet built
        self._early_error: WorkerError | None = None
        self._blas_key = digest(job.index, job.environment, os.environ.get(KERNEL_VARIABLE))
        self._blas_kernel = _blas_kernels.get(self._blas_key, "")
        self._inventory = Inventory()
        self._software: Software | None = None  # of that inventory

    def __enter__(self) -> Self:
        self._held.enter_context(machine_lock())
        self._held.callback(self._stop_worker)
        return self

    def handed_over(self) -> Self:
        """A session with the same worker, which outlives this one's `with` block. Its new owner must close it."""
        heir = copy(self)
        self._worker = None
        heir._held = ExitStack()
        heir._allowance_s = math.inf
        return heir.__enter__()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.deadline = -math.inf  # for a thread that is still in `get_ready`
        self._held.close()

    def measure(self, steps: list[Step], quietly: bool = True) -> Iterator[Outcome]:
        """An outcome for each step. `quietly` measures it once more if the machine was busy."""
        for together in self._requests(steps):
            outcomes = self._measure(together)
            if quietly and outcomes[0].is_busy:
                again = self._measure(together)
                outcomes = again if again[0].status == "ok" else outcomes
            parts = self._to_try_apart(together, outcomes[0])
            for part in parts:
                yield from self.measure(part, quietly)
            if not parts:
                yield from outcomes

    def _requests(self, steps: list[Step]) -> list[list[Step]]:
        if self.job.changes or all(step.pace.is_glance for step in steps):
            return [steps]
        return [[step] for step in steps]

    def _to_try_apart(self, together: list[Step], outcome: Outcome) -> list[list[Step]]:
        """The cause of a request's trouble may be one step's settings, so the others get their turn."""
        if len(together) == 1 or outcome.status == "ok":
            return []
        if not self.job.changes:
            return [[step] for step in together]
        middle = len(together) // 2  # for each pass through a runbook is costly
        return [together[:middle], together[middle:]] if outcome.status in ("failed", "unsupported") else []

    def _measure(self, steps: list[Step]) -> list[Outcome]:
        """In one request, so they share their fate."""
        if self._failed_build:
            return [self._failed_build] * len(steps)
        try:
            worker = self._built_worker(steps[0])
            worker.secrets.update(secrets_in([step.settings.params for step in steps]))
            assert self.build
            spent_s = self.build.build_s - sum(step.pace.search_time for step in steps[1:])
            patience = self._patience("runbook" if self.job.changes else "search", spent_s)
            measured = worker.call("measure", (steps,), list[list[Phase]], patience)
            outcome = replace(self._outcome(None), build=self.build, is_glance=steps[0].pace.is_glance)
            outcomes = [replace(outcome, phases=phases) for phases in measured]
        except _BuildError as error:
            self._failed_build = self._outcome(error.trouble)
            outcomes = [self._failed_build] * len(steps)
        except WorkerError as error:
            outcomes = [self._outcome(error.trouble)] * len(steps)
        is_disturbed = any(phase.left_searches_running for phase in outcomes[0].phases)
        if steps[0].changes_index or self._failed_build or is_disturbed:
            self._stop_worker()
        return outcomes

    def _patience(self, doing: str, spent_s: float = 0) -> Patience:
        timeout = self.job.limits.timeout
        seconds = min(timeout - spent_s, self._allowance_s, self.deadline - time.monotonic())
        return Patience(seconds, f"the timeout of {timeout:g} s ran out during the {doing}")

    def get_ready(self, first_step: Step) -> None:
        """All that comes before the build. None of it is timed, so several sessions may do it at once."""
        try:
            self._warm_up(first_step)
        except WorkerError as error:
            self._early_error = error
        if time.monotonic() > self.deadline:
            self._stop_worker()

    def _built_worker(self, first_step: Step) -> Worker:
        if error := self._early_error:
            self._early_error = None
            raise error
        if not self._worker or not self._worker.alive:
            self._warm_up(first_step)
        worker = self._worker
        assert worker
        if self._is_warm:
            self._is_warm = False
            self.deadline = min(self.deadline, time.monotonic() + self._allowance_s)
            with _blaming_the_build():
                self.build = worker.call("build", (), Build, self._patience("build"))
                worker.check_memory(self.build.resident_bytes)
        return worker

    def _warm_up(self, first_step: Step) -> None:
        with _blaming_the_build():
            worker = self._load(first_step)
            if not self._blas_kernel and (kernel := better_kernel(self._inventory.blas)):
                self._blas_kernel = _blas_kernels[self._blas_key] = kernel
                worker.stop()
                worker = self._load(first_step)
            worker.call("warm_up_build", (), NoneType, self._patience("warm-up"))
        # A crash here is the fault of this step's settings, so the other steps still get their turn.
        worker.call("warm_up_step", (first_step,), NoneType, self._patience("warm-up"))
        self._is_warm = True

    def _load(self, first_step: Step) -> Worker:
        """A new worker that has imported the index."""
        job = self.job
        secrets = secrets_in([job.settings.params, first_step.settings.params])
        worker = Worker(
            job.threads,
            job.limits.max_memory,
            self._inputs.fileno(),
            self._on_wait,
            secrets,
            job.environment,
            self._blas_kernel,
        )
        self._worker = worker
        worker.has_to_close = False
        seconds = min(_START_UP_S, self.deadline - time.monotonic())
        importing = Patience(seconds, f"importing the index took over {_START_UP_S} s")
        worker.has_to_close = worker.call("load", (job,), Traits, importing).closes
        self._take_inventory()  # now, in case the build kills the worker
        return worker

    def _take_inventory(self) -> None:
        if self._worker and self._worker.alive:
            with suppress(WorkerError):
                inventory = self._worker.call("inventory", (), Inventory, _INVENTORY)
                if inventory != self._inventory:
                    self._inventory = inventory
                    self._software = None

    def _outcome(self, trouble: Trouble | None) -> Outcome:
        self._take_inventory()
        self._software = self._software or fingerprint(self._inventory)
        return Outcome(
            status=trouble.status if trouble else "ok",
            error=trouble.error if trouble else None,
            machine=this_machine(),
            software=replace(self._software, blas_kernel=self._blas_kernel),
            limits=self.job.limits,
            printed=self._worker.log if self._worker else "",
        )

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()


class _BuildError(WorkerError):
    """No step can be measured."""


@contextmanager
def _blaming_the_build() -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise _BuildError(error.trouble.status, error.trouble.error) from None

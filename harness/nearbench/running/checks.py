"""`nearbench check`: the conformance kit, run where a crash or a hang fails one promise alone."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import NoneType

from nearbench.base.errors import InputError
from nearbench.base.limits import available_cores
from nearbench.base.secrets import secrets_in
from nearbench.index.conformance import CHECKS, applies
from nearbench.index.protocol import Settings
from nearbench.index.registry import anchored
from nearbench.running.catalog import Edition, describe_one
from nearbench.running.process import Patience, Worker, WorkerError

# Some libraries compile on first use, which can take 8 minutes on a slow machine.
_CHECKING = Patience(900, "it took over 900 s")
# If one of these is broken, the later checks could only fail for the same reason.
_FOUNDATIONS = ("shape", "integer_ids")


@dataclass(frozen=True)
class Checked:
    promise: str
    failure: str | None


def run_checks(index: str, params: Settings, promises: Sequence[str] = CHECKS) -> Iterator[Checked]:
    edition = Edition.of(anchored(index, Path()), params)
    description = describe_one(edition, [params])
    if description.mistake:
        raise InputError(description.mistake.message)
    if trouble := description.trouble:
        if trouble.status == "unsupported":
            raise InputError(trouble.error)
        yield Checked("import", trouble.error)
        return
    environment = edition.environment(description, params)
    with ExitStack() as workers:
        worker = None
        for promise in promises:
            if not applies(promise, description.traits):
                continue
            try:
                if not worker or not worker.alive:
                    worker = Worker(available_cores(), secrets=secrets_in(params), environment=environment)
                    workers.enter_context(worker)
                worker.call("check", (edition.name, promise, params), NoneType, _CHECKING)
            except WorkerError as error:
                yield Checked(promise, str(error).removeprefix(f"AssertionError: {promise}: "))
                if promise in _FOUNDATIONS:
                    return
            else:
                yield Checked(promise, None)

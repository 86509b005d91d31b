"""What each index takes and proposes, asked in processes of their own.

The parent never imports an adapter: some libraries crash beside others, and a broken plug-in must
break only itself.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nearbench.base.atomic import write_whole
from nearbench.base.cache import cache_folder
from nearbench.base.errors import InputError
from nearbench.base.record import digest
from nearbench.base.threads import available_cores, in_parallel
from nearbench.index.protocol import Settings
from nearbench.index.registry import anchored, installed
from nearbench.running.machine import fingerprint, still_current
from nearbench.running.process import Worker, WorkerError

_IMPORT_S = 60
_CHECK_S = 120


@dataclass
class Description:
    unknown: str | None = None  # the name leads nowhere
    problem: tuple[str, str] | None = None  # (status, error): it exists, but cannot be loaded
    summary: str = ""
    build: dict[str, str] = field(default_factory=dict)  # parameter: its default
    search: dict[str, str] = field(default_factory=dict)
    metrics: Sequence[str] = ()
    exact: bool = False
    server: bool = False
    mistakes: list[tuple[int, str]] = field(default_factory=list)
    proposals: list[list[Settings]] = field(default_factory=list)  # for each shape
    source: str = ""  # a hash of the adapter's file, and of the loose files that it imports
    log: str = ""


def describe(values: dict[str, list[Settings]], shapes: Sequence[Sequence[Any]] = ()) -> dict[str, Description]:
    """Describe each index and check its `values`. A shape is (rows, dimensions, metric, k)."""
    found = dict.fromkeys(values, Description())

    def ask(name: str) -> None:
        # Importing a library only to read a signature can take a second, so answers are kept.
        point = installed().get(name)
        question = digest(name, point and point.value, values[name], shapes, sys.path, str(Path.cwd()))
        kept = cache_folder("indexes") / f"{question}.json"
        if kept.exists() and still_current([(facts := json.loads(kept.read_bytes())).pop("software")])[0]:
            found[name] = Description(**facts)
            return
        with Worker() as worker:
            try:
                late = f"importing it took over {_IMPORT_S} s"
                reply = worker.call("describe", _IMPORT_S, late, name=name, values=values[name], shapes=shapes)
                if code := reply.facts.pop("code", None):
                    software = fingerprint(code)
                    reply.facts["source"] = digest(software["files"])
                    write_whole(kept, json.dumps(reply.facts | {"software": software}))
                found[name] = Description(**reply.facts)
            except WorkerError as error:
                found[name] = Description(problem=(error.status, str(error)), log=worker.log)

    in_parallel(ask, list(values), available_cores())
    return found


def run_checks(index: str, params: Settings) -> Iterator[tuple[str, str | None]]:
    """Each promise with its failure, if any. A crash or a hang fails that promise alone."""
    from nearbench.index.conformance import CHECKS

    name = anchored(index, Path())
    description = describe({name: [params]})[name]
    for mistake in [description.unknown] if description.unknown else [text for _, text in description.mistakes]:
        raise InputError(mistake)
    if description.problem:
        if description.problem[0] == "unsupported":
            raise InputError(description.problem[1])
        yield "import", description.problem[1]
        return
    with ExitStack() as workers:
        worker = None
        for promise in CHECKS:
            if not worker or not worker.alive:
                worker = workers.enter_context(Worker(available_cores()))
            try:
                worker.call("check", _CHECK_S, f"it took over {_CHECK_S} s", name=name, promise=promise, params=params)
            except WorkerError as error:
                yield promise, str(error).removeprefix(f"AssertionError: {promise}: ")
                if promise in ("shape", "integer_ids"):
                    return  # the other checks could only fail for the same reason
            else:
                yield promise, None

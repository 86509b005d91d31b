"""What each index takes and proposes, asked in processes of their own.

The parent never imports an adapter: some libraries crash beside others, and a broken plug-in must
break only itself.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nearbench.base.cache import read_cached, write_cached
from nearbench.base.hashing import digest
from nearbench.base.limits import available_cores
from nearbench.base.record import decode, encode
from nearbench.base.secrets import secrets_in
from nearbench.base.threads import in_parallel
from nearbench.index.protocol import Settings
from nearbench.index.registry import installed
from nearbench.results.outcome import Software
from nearbench.running.process import Patience, Worker, WorkerError
from nearbench.running.software import fingerprint, still_current
from nearbench.worker.describe import Description, Shape

_IMPORTING = Patience(60, "importing it took over 60 s")


@dataclass
class _Kept:
    description: Description
    software: Software


def describe(values: dict[str, list[Settings]], shapes: Sequence[Shape] = ()) -> dict[str, Description]:
    """Describe each index, check its `values`, and get its proposals for each shape."""
    found = {}

    def ask(name: str) -> None:
        found[name] = _describe_one(name, values[name], list(shapes))

    in_parallel(ask, list(values), available_cores())
    return {name: found[name] for name in values}


def _describe_one(name: str, values: list[Settings], shapes: list[Shape]) -> Description:
    # Importing a library only to read a signature can take a second, so answers are kept.
    entry_point = installed().get(name)
    # Only a module's name can mean other code in another folder.
    found_from = entry_point.value if entry_point else str(Path.cwd())
    kept_as = f"indexes/{digest(name, found_from, values, shapes, sys.path)}.npz"
    if content := read_cached(kept_as):
        kept = decode(_Kept, content)
        if still_current([kept.software])[0]:
            return kept.description
    with Worker(secrets=secrets_in(values)) as worker:
        worker.has_to_close = False
        try:
            description = worker.call("describe", (name, values, shapes), Description, _IMPORTING)
        except WorkerError as error:
            return Description(trouble=error.trouble, log=worker.log)
    if description.inventory and not description.mistake:
        software = fingerprint(description.inventory)
        description.source = digest(software.files)
        if not secrets_in([values, description.proposals]):
            write_cached(kept_as, encode(_Kept(description, software)))
    return description

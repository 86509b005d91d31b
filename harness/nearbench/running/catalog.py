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
from nearbench.base.secrets import for_hashing, secrets_in
from nearbench.base.threads import in_parallel
from nearbench.index.protocol import Settings
from nearbench.index.registry import installed
from nearbench.index.settings import Wrappers, requirements_in
from nearbench.results.outcome import Software
from nearbench.running.environments import check_requirements, environment_for, with_kernels
from nearbench.running.launchers import sharing_launchers
from nearbench.running.process import Patience, Worker, WorkerError
from nearbench.running.software import fingerprint, still_current
from nearbench.worker.describe import Description, Shape
from nearbench.worker.job import Environment

_IMPORTING = Patience(60, "importing it took over 60 s")


@dataclass(frozen=True)
class Edition:
    """An index, with the packages that the user asks it to run on. Other packages may give it other parameters."""

    name: str
    requires: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, params: Settings) -> Edition:
        requires = requirements_in(params)
        check_requirements(requires)
        return cls(name, requires)

    def environment(self, description: Description, params: Settings) -> Environment | None:
        """The one for a build."""
        environment = environment_for(self.name, self.requires, description.traits.requires)
        return with_kernels(environment) if Wrappers.among(params).rerank else environment


@dataclass
class _Kept:
    description: Description
    software: Software


@sharing_launchers()
def describe(values: dict[Edition, list[Settings]], shapes: Sequence[Shape] = ()) -> dict[Edition, Description]:
    """Describe each index, check its `values`, and get its proposals for each shape."""
    found = {}

    def ask(edition: Edition) -> None:
        found[edition] = describe_one(edition, values[edition], shapes)

    in_parallel(ask, list(values), available_cores())
    return {edition: found[edition] for edition in values}


def describe_one(edition: Edition, values: list[Settings], shapes: Sequence[Shape] = ()) -> Description:
    name = edition.name
    # Importing a library only to read a signature can take a second, so answers are kept.
    entry_point = installed().get(name)
    # Only a module's name can mean other code in another folder.
    found_from = entry_point.value if entry_point else str(Path.cwd())
    kept_as = f"indexes/{digest(for_hashing(vars(edition)), found_from, values, list(shapes), sys.path)}.npz"
    if content := read_cached(kept_as):
        kept = decode(_Kept, content)
        if still_current([kept.software])[0]:
            return kept.description
    try:
        environment = environment_for(name, edition.requires)
        # With a job's usual threads, so that the two share a launcher.
        worker = Worker(available_cores(), secrets=secrets_in(values), environment=environment)
    except WorkerError as error:
        return Description(trouble=error.trouble)
    with worker:
        worker.has_to_close = False
        try:
            description = worker.call("describe", (name, values, list(shapes)), Description, _IMPORTING)
        except WorkerError as error:
            return Description(trouble=error.trouble, log=worker.log)
    if description.inventory and not description.mistake:
        software = fingerprint(description.inventory)
        description.source = digest(software.files)
        if not secrets_in([values, description.proposals]):
            write_cached(kept_as, encode(_Kept(description, software)))
    return description

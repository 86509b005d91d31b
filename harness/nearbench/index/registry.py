"""Finding an adapter by name."""

import importlib
import importlib.machinery
import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, distribution, entry_points
from pathlib import Path
from typing import Any

from nearbench.base.errors import InputError, Unsupported
from nearbench.base.paths import absolute
from nearbench.index.signature import Signature, signature_of


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="nearbench.indexes")}


@cache
def our_names(role: str) -> tuple[str, ...]:
    """The indexes that pyproject.toml gives a role: `baseline`, `in_house` or `strong`."""
    return tuple(point.name for point in distribution("nearbench").entry_points.select(group=f"nearbench.{role}"))


def baseline_name() -> str:
    """The exact scan that the others are compared with, and the default wherever an index can be chosen."""
    (name,) = our_names("baseline")
    return name


def find_signature(index: str | type) -> Signature:
    if isinstance(index, str):
        return signature_of(load_adapter(index), index)
    return signature_of(index, index.__name__)


def loadable_name(signature: Signature) -> str:
    """One by which another process finds the adapter, wherever it starts."""
    adapter = signature.adapter
    if signature.name in installed() or ":" in signature.name:
        return anchored(signature.name, Path())
    return f"{adapter.__module__}:{adapter.__qualname__}"


def anchored(name: str, folder: Path) -> str:
    """`name`, with the file of a `file.py:Class` made absolute from `folder`."""
    place, _, attribute = name.rpartition(":")
    return f"{absolute(folder / Path(place).expanduser())}:{attribute}" if place.endswith(".py") else name


def adapter_file(name: str) -> Path | None:
    place = name.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


class UnknownIndex(InputError):
    """The name leads to no class: a mistake of the caller, where other errors are the adapter's."""


def load_adapter(name: str) -> type:
    """The class behind an entry point's name, `package.module:Class` or `file.py:Class`."""
    if name in installed():
        return _load_entry_point(installed()[name])
    place, _, attribute = name.rpartition(":")
    if not place:
        raise UnknownIndex(
            f"unknown index {name!r}; choose from {', '.join(sorted(installed()))}, "
            "or name your own as file.py:Class or package.module:Class"
        )
    file = adapter_file(name)
    if not file and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = _import_file(absolute(file)) if file else importlib.import_module(place)
    except ModuleNotFoundError as error:
        if file or not f"{place}.".startswith(f"{error.name}."):
            raise
        raise UnknownIndex(f"index {name!r}: there is no module {error.name!r}") from None
    adapter = getattr(module, attribute, None)
    if not all(callable(getattr(adapter, method, None)) for method in ("build", "search")):
        raise UnknownIndex(f"{place} has no class {attribute!r} with `build` and `search` methods")
    return adapter  # type: ignore[return-value]


def libraries_of(name: str) -> list[str]:
    """The requirements of the extras that an index's entry point names."""
    point = installed().get(name)
    if not point or not point.dist:
        return []
    return [
        requirement.partition(";")[0].strip()
        for requirement in point.dist.requires or []
        if any(re.search(rf"extra == ['\"]{re.escape(extra)}['\"]", requirement) for extra in point.extras)
    ]


def install_command(requirements: Iterable[str]) -> str:
    return shlex.join(["pip", "install", *requirements])


def _load_entry_point(point: EntryPoint) -> type:
    try:
        return point.load()
    except ModuleNotFoundError:
        libraries = libraries_of(point.name)
        if not libraries:
            raise
        raise Unsupported(f"{point.name} is not installed; run: {install_command(libraries)}") from None


def _import_file(file: Path) -> Any:
    if not file.is_file():
        raise UnknownIndex(f"the index file {file} does not exist")
    return _import_source(file, file.read_bytes())


@cache
def _import_source(file: Path, source: bytes) -> Any:
    # Compiled from the source each time: a .pyc would hide an edit made within the same second.
    name = f"nearbench_file_{file.stem}_{_import_source.cache_info().currsize}"
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(file)
    # Last, so that a file named after its library cannot shadow it. A link has neighbours in two folders.
    sys.path.extend(dict.fromkeys([str(file.resolve().parent), str(file.parent)]))
    exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    return module

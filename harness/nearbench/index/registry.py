"""Finding an adapter by name, and reading its parameters from its signatures."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from nearbench.base.errors import InputError, Unsupported
from nearbench.base.metrics import DENSE_METRICS, METRICS
from nearbench.index.protocol import Settings

RESERVED = ("name", "datasets", "pca", "rerank")
_SIZE_OR_OFF = Annotated[int, Ge(0)] | None


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="nearbench.indexes")}


def anchored(name: str, folder: Path) -> str:
    """`name`, with the file of a `file.py:Class` made absolute from `folder`."""
    place, _, attribute = name.rpartition(":")
    return f"{(folder / Path(place).expanduser()).resolve()}:{attribute}" if place.endswith(".py") else name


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
        module = _import_file(file.resolve()) if file else importlib.import_module(place)
    except ModuleNotFoundError as error:
        if file or not f"{place}.".startswith(f"{error.name}."):
            raise
        raise UnknownIndex(f"index {name!r}: there is no module {error.name!r}") from None
    adapter = getattr(module, attribute, None)
    if not all(callable(getattr(adapter, method, None)) for method in ("build", "search")):
        raise UnknownIndex(f"{place} has no class {attribute!r} with `build` and `search` methods")
    return adapter  # type: ignore[return-value]


def _load_entry_point(point: EntryPoint) -> type:
    try:
        return point.load()
    except ModuleNotFoundError:
        wanted = [
            f"'{requirement.partition(';')[0].strip()}'"
            for requirement in (point.dist and point.dist.requires) or []
            if any(re.search(rf"extra == ['\"]{re.escape(extra)}['\"]", requirement) for extra in point.extras)
        ]
        if not wanted:
            raise
        raise Unsupported(f"{point.name} is not installed; run: pip install {' '.join(wanted)}") from None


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
    sys.path.append(str(file.parent))  # last, so that a file named after its library cannot shadow it
    exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    return module


@dataclass(frozen=True)
class Signature:
    """An adapter's parameters, with the two that wrap any index."""

    name: str
    build: dict[str, inspect.Parameter]
    search: dict[str, inspect.Parameter]
    metrics: tuple[str, ...]

    def check(self, params: Settings, allowed: Iterable[str] | None = None) -> Settings:
        """`params` with plain Python values, or a ValueError that says what is allowed."""
        kinds = {name: _kind(parameter) for name, parameter in (self.build | self.search).items()}
        kinds |= {"pca": _SIZE_OR_OFF, "rerank": _SIZE_OR_OFF}
        names = list(kinds if allowed is None else allowed)
        for name in params:
            if name not in names:
                what = "parameter" if allowed is None else "search parameter"
                raise InputError(f'{self.name} has no {what} "{name}"; it takes {", ".join(names) or "none"}')
        return {name: _checked(f"{self.name}: {name}", kinds[name], value) for name, value in params.items()}


@cache
def signature_of(adapter: type, name: str) -> Signature:
    build = _parameters(adapter, inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    search = _parameters(adapter.search, inspect.Parameter.KEYWORD_ONLY)  # type: ignore[attr-defined]
    for parameter in (*build.values(), *search.values()):
        if parameter.default is parameter.empty:
            raise TypeError(f'{name}: the parameter "{parameter.name}" needs a default')
        if parameter.name in RESERVED or parameter.name in build.keys() & search.keys():
            raise TypeError(f'{name}: the parameter name "{parameter.name}" is reserved or used twice')
    metrics = tuple(getattr(adapter, "metrics", DENSE_METRICS))
    if not set(metrics) <= set(METRICS):
        raise TypeError(f"{name}: metrics must be a list of names from {', '.join(METRICS)}, not {metrics}")
    return Signature(name, build, search, metrics)


def _parameters(function: Callable[..., Any], *kinds: Any) -> dict[str, inspect.Parameter]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # annotations that name something imported only for type checkers
        signature = inspect.signature(function)
    return {name: parameter for name, parameter in signature.parameters.items() if parameter.kind in kinds}


def _kind(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        return parameter.annotation
    return {bool: bool, str: str, int: int | float, float: int | float}.get(type(parameter.default), Any)


@cache
def _validator(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind, config={"strict": True, "arbitrary_types_allowed": True})


def _checked(where: str, kind: Any, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return _validator(kind).validate_python(value)
    except ValueError as error:
        problem = error.errors()[0]["msg"].removeprefix("Input ")  # type: ignore[attr-defined]
        raise InputError(f"{where} {problem}, not {value!r}") from None

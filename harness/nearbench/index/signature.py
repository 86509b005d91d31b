"""What an adapter takes and offers, read once from its class."""

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
from annotated_types import Ge

from nearbench.base.errors import InputError, Unsupported
from nearbench.base.metrics import DENSE_METRICS, METRICS, SPARSE_METRICS, Kind
from nearbench.base.secrets import hide_params
from nearbench.index.protocol import (
    Closing,
    Deleting,
    ExpectingUpdates,
    Filtering,
    GivingRecipe,
    HavingClients,
    Inserting,
    PreparingFilters,
    Saving,
    Served,
    Settings,
    TakingAttributes,
)
from nearbench.index.settings import REQUIRES, SWITCHES, WRAPPER_KEYS, BuildSettings, requirements_in

RESERVED = ("name", "datasets", *WRAPPER_KEYS, REQUIRES)
_SIZE_OR_OFF = Annotated[int, Ge(0)] | None


@dataclass(frozen=True)
class Traits:
    """An adapter's optional members."""

    metrics: tuple[str, ...] = ()
    sparse_metrics: tuple[str, ...] = ()
    exact: bool = False
    variables: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    closes: bool = False
    served: bool = False
    embedded: bool = False
    filters: bool = False
    prepares_filters: bool = False
    takes_attributes: bool = False
    inserts: bool = False
    deletes: bool = False
    expects_updates: bool = False
    has_clients: bool = False
    saves: bool = False
    gives_recipe: bool = False

    @property
    def runs_only_when_named(self) -> bool:
        """Nobody's vectors go to a database, and nothing is downloaded, unless they ask for that."""
        return self.served or bool(self.requires)

    def metrics_for(self, kind: Kind) -> tuple[str, ...]:
        return self.sparse_metrics if kind == "sparse" else self.metrics

    def check_saves(self, name: str) -> None:
        if not self.saves:
            raise Unsupported(f"{name} cannot be saved; build it where it is needed")

    def check_metric(self, name: str, metric: str, kind: Kind, settings: BuildSettings) -> None:
        if kind != "dense" and settings.is_wrapped:
            raise Unsupported("truncate, pca, binary and rerank are for dense rows")
        searched = settings.searched_metric(metric)
        offered = self.metrics_for(kind)
        rows = "sparse rows" if kind == "sparse" else "dense rows or bits"
        if not offered:
            raise Unsupported(f"{name} does not take {rows}")
        if searched not in offered:
            on_sparse = " on sparse rows" if kind == "sparse" else ""
            cause = ", which `binary` needs" if settings.reductions.binary else ""
            raise Unsupported(f"{name} does not take {searched}{on_sparse}{cause}; it takes {', '.join(offered)}")


@dataclass(frozen=True)
class Signature:
    name: str
    adapter: type
    build: dict[str, inspect.Parameter]
    search: dict[str, inspect.Parameter]
    traits: Traits

    def check(self, params: Settings, search_names: Iterable[str] | None = None) -> Settings:
        """`params` with plain Python values, or an error that says what is allowed: by default, any parameter."""
        kinds = {name: _kind(parameter) for name, parameter in (self.build | self.search).items()}
        kinds |= dict.fromkeys(WRAPPER_KEYS, _SIZE_OR_OFF) | dict.fromkeys(SWITCHES, bool | None)
        kinds[REQUIRES] = Any  # `requirements_in` checks it
        allowed = list(kinds if search_names is None else search_names)
        for name in params:
            if name not in allowed:
                what = "parameter" if search_names is None else "search parameter"
                raise InputError(f'{self.name} has no {what} "{name}"; it takes {", ".join(allowed) or "none"}')
        return {name: _checked(self.name, name, kinds[name], value) for name, value in params.items()}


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
    # A metric that only sparse rows have may stand in either list.
    sparse_metrics = {*getattr(adapter, "sparse_metrics", ()), *set(metrics).difference(DENSE_METRICS)}
    traits = Traits(
        metrics=tuple(metric for metric in metrics if METRICS[metric].kinds != ("sparse",)),
        sparse_metrics=tuple(metric for metric in SPARSE_METRICS if metric in sparse_metrics),
        exact=getattr(adapter, "exact", False) is True,
        variables=tuple(getattr(adapter, "variables", ())),
        requires=requirements_in({REQUIRES: getattr(adapter, REQUIRES, ())}),
        closes=issubclass(adapter, Closing),
        served=issubclass(adapter, Served),
        embedded=getattr(adapter, "embedded", False) is True,
        filters=issubclass(adapter, Filtering),
        prepares_filters=issubclass(adapter, PreparingFilters),
        takes_attributes=issubclass(adapter, TakingAttributes),
        inserts=issubclass(adapter, Inserting),
        deletes=issubclass(adapter, Deleting),
        expects_updates=issubclass(adapter, ExpectingUpdates),
        saves=issubclass(adapter, Saving),
        gives_recipe=issubclass(adapter, GivingRecipe),
        has_clients=issubclass(adapter, HavingClients),
    )
    if issubclass(adapter, Filtering):
        try:
            _signature(adapter.search_where).bind("self", "queries", "k", "where", **search)
        except TypeError as error:
            raise TypeError(
                f"{name}: search_where must take queries, k, where and search's parameters: {error}"
            ) from None
    return Signature(name, adapter, build, search, traits)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # annotations that name something imported only for type checkers
        if sys.version_info < (3, 14):
            return inspect.signature(function)
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)


def _parameters(function: Callable[..., Any], *kinds: Any) -> dict[str, inspect.Parameter]:
    return {name: parameter for name, parameter in _signature(function).parameters.items() if parameter.kind in kinds}


def _kind(parameter: inspect.Parameter) -> Any:
    """Its annotation, or else a type that fits its default."""
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        return parameter.annotation
    by_default: dict[type, Any] = {bool: bool, str: str, int: int | float, float: int | float}
    return by_default.get(type(parameter.default), Any)


@cache
def _validator(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind, config={"strict": True, "arbitrary_types_allowed": True})


def _plainly_fits(kind: Any, value: Any) -> bool:
    """Most values do. Importing pydantic for them would take a third of a worker's start."""
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return any(_plainly_fits(option, value) for option in get_args(kind))
    if origin is Literal:
        return type(value) is str and value in get_args(kind)
    if origin is Annotated:
        base, *bounds = get_args(kind)
        return base is type(value) is int and bounds in ([Ge(0)], [Ge(1)]) and value >= bounds[0].ge
    return kind is Any or kind is type(value)


def _checked(index: str, name: str, kind: Any, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if _plainly_fits(kind, value):
        return value
    try:
        return _validator(kind).validate_python(value)
    except ValueError as error:
        problem = error.errors()[0]["msg"].removeprefix("Input ")  # type: ignore[attr-defined]
        raise InputError(f"{index}: {name} {problem}, not {hide_params(value, name)!r}") from None

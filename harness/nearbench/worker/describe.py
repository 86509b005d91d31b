"""An adapter as plain data, for a parent that must not import it."""

import inspect
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nearbench.base.errors import InputError
from nearbench.base.metrics import Kind
from nearbench.base.secrets import hide_params
from nearbench.index.protocol import Proposing, ProposingCompact, ProposingShrinking, ProposingSparse, Settings
from nearbench.index.registry import UnknownIndex, find_signature
from nearbench.index.signature import Signature, Traits
from nearbench.worker.inventory import Inventory, take_inventory
from nearbench.worker.job import Trouble

Extras: TypeAlias = Literal["shrinking", "compact"]


@dataclass(frozen=True)
class Shape:
    """What an index proposes settings for."""

    rows: int
    dimensions: int
    metric: str
    k: int
    kind: Kind = "dense"
    extras: Extras | None = None


@dataclass(frozen=True)
class Mistake:
    position: int  # among the values that were checked
    message: str


@dataclass
class Description:
    mistake: Mistake | None = None  # the caller's: the name leads nowhere, or a value is wrong
    trouble: Trouble | None = None  # the adapter's: it exists, but cannot be loaded
    summary: str = ""
    build: dict[str, str] = field(default_factory=dict)  # each parameter's default
    search: dict[str, str] = field(default_factory=dict)
    traits: Traits = Traits()
    proposals: list[list[Settings]] = field(default_factory=list)  # for each shape
    compact: list[Settings] = field(default_factory=list)  # those of them that came from `propose_compact`
    inventory: Inventory | None = None
    # The parent adds these.
    source: str = ""  # a hash of the adapter's file, and of the loose files that it imports
    log: str = ""


def describe_adapter(name: str, values: list[Settings], shapes: list[Shape]) -> Description:
    try:
        signature = find_signature(name)
    except UnknownIndex as error:
        return Description(mistake=Mistake(0, str(error)))
    compact = [_compact(signature, shape) for shape in shapes]
    return Description(
        mistake=_first_mistake(signature, values),
        summary=(inspect.getdoc(signature.adapter) or "").partition("\n")[0],
        build=_defaults(signature.build),
        search=_defaults(signature.search),
        traits=signature.traits,
        proposals=[_proposals(signature, shape) + more for shape, more in zip(shapes, compact, strict=True)],
        compact=[settings for more in compact for settings in more],
        inventory=take_inventory(signature.adapter.__module__, signature.traits.variables),
    )


def _defaults(parameters: dict[str, inspect.Parameter]) -> dict[str, str]:
    return {name: repr(hide_params(parameter.default, name)) for name, parameter in parameters.items()}


def _first_mistake(signature: Signature, values: list[Settings]) -> Mistake | None:
    for position, params in enumerate(values):
        try:
            signature.check(params)
        except InputError as error:
            return Mistake(position, str(error))
    return None


def _proposals(signature: Signature, shape: Shape) -> list[Settings]:
    adapter = signature.adapter
    arguments = shape.rows, shape.dimensions, shape.metric, shape.k
    if shape.metric not in signature.traits.metrics_for(shape.kind):
        return []
    if shape.kind == "sparse":
        return adapter.propose_sparse(*arguments) if issubclass(adapter, ProposingSparse) else [{}]
    proposals = adapter.propose(*arguments) if issubclass(adapter, Proposing) else [{}]
    if shape.extras == "shrinking" and issubclass(adapter, ProposingShrinking):
        return proposals + adapter.propose_shrinking(*arguments)
    return proposals


def _compact(signature: Signature, shape: Shape) -> list[Settings]:
    is_wanted = shape.extras == "compact" and shape.kind == "dense" and shape.metric in signature.traits.metrics
    if is_wanted and issubclass(signature.adapter, ProposingCompact):
        return signature.adapter.propose_compact(shape.rows, shape.dimensions, shape.metric, shape.k)
    return []

"""`create` and `check`: in the caller's process, unless the index requires packages that are not there."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearbench.base.errors import InputError
from nearbench.index import facade
from nearbench.index.protocol import Settings
from nearbench.index.registry import anchored, find_signature
from nearbench.index.settings import requirements_in

if TYPE_CHECKING:
    from nearbench.running.hosted import HostedIndex


def _is_lacking(requirements: tuple[str, ...]) -> bool:
    if not requirements:
        return False
    from nearbench.running.environments import is_met_here

    return not all(map(is_met_here, requirements))


def _name_elsewhere(index: str | type, params: Settings) -> str | None:
    """The name by which a worker loads it, if it cannot run here."""
    # The caller's packages come first: without them, the adapter may not even import.
    if not _is_lacking(requirements_in(params)) and not _is_lacking(find_signature(index).traits.requires):
        return None
    if not isinstance(index, str):
        raise InputError(
            f"{index.__name__} requires packages that this Python lacks. Install them, or name it as "
            f"'file.py:{index.__name__}' to run it in an environment of its own"
        )
    return anchored(index, Path())


# Quoted, so that `inspect.signature` works without the slow import.
def create(index: str | type, /, **params: Any) -> "facade.CheckedIndex | HostedIndex":  # noqa: UP037
    """An unbuilt index, by name, `file.py:Class`, `package.module:Class` or class.

    `params` are its build parameters, defaults for its search parameters, `pca` (dimensions to keep),
    `rerank` (candidates to score again on the original vectors) and `requires` (packages). If this Python
    lacks those packages, the index lives in another process, with an environment of its own.
    """
    name = _name_elsewhere(index, params)
    if not name:
        return facade.create(index, **params)
    from nearbench.running.catalog import Edition
    from nearbench.running.hosted import HostedIndex

    return HostedIndex(Edition.of(name, params), params)


def check(index: str | type, promise: str | None = None, /, **params: Any) -> None:
    """Raise AssertionError if the adapter, made with `params`, breaks `promise`; by default, any of CHECKS."""
    from nearbench.index import conformance

    name = _name_elsewhere(index, params)
    if not name:
        conformance.check(index, promise, **params)
        return
    from nearbench.running.checks import run_checks

    for checked in run_checks(name, params, conformance.chosen_promises(promise)):
        if checked.failure:
            raise AssertionError(f"{checked.promise}: {checked.failure}")

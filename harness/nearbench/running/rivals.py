"""Which indexes are our own, and which strong rivals could not run because they are not installed."""

from importlib.metadata import distribution

from packaging.requirements import Requirement

from nearbench.index.registry import installed, libraries_of, our_names
from nearbench.running.environments import is_met_here


def _has_wheels_here(name: str) -> bool:
    requirements = map(Requirement, distribution("nearbench").requires or [])
    return any(wanted.marker.evaluate({"extra": name}) for wanted in requirements if wanted.marker)


def lacks_libraries(name: str) -> bool:
    """Whether a built-in index is sure not to load. Asking a worker would take a process for each."""
    entry_point = installed()[name]
    is_built_in = entry_point.dist is not None and entry_point.dist.name == "nearbench"
    return is_built_in and not all(is_met_here(Requirement(wanted).name) for wanted in libraries_of(name))


def missing_rivals() -> dict[str, list[str]]:
    """For each, the packages to install."""
    libraries = {name: libraries_of(name) for name in our_names("strong") if _has_wheels_here(name)}
    return {name: packages for name, packages in libraries.items() if not all(map(is_met_here, packages))}

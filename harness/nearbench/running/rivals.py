"""Which indexes are our own, and which strong rivals could not run because they are not installed."""

from importlib.metadata import distribution

from packaging.requirements import Requirement

from nearbench.index.registry import libraries_of, our_names
from nearbench.running.environments import is_met_here


def _has_wheels_here(name: str) -> bool:
    requirements = map(Requirement, distribution("nearbench").requires or [])
    return any(wanted.marker.evaluate({"extra": name}) for wanted in requirements if wanted.marker)


def missing_rivals() -> dict[str, list[str]]:
    """For each, the packages to install."""
    libraries = {name: libraries_of(name) for name in our_names("strong") if _has_wheels_here(name)}
    return {name: packages for name, packages in libraries.items() if not all(map(is_met_here, packages))}

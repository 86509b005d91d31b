"""What a verdict must add, because nearbench competes in its own race."""

from collections.abc import Callable, Iterable

from nearbench.base.text import listed
from nearbench.index.registry import install_command
from nearbench.report.groups import Group
from nearbench.results.manifest import Manifest
from nearbench.results.result import Measured

# The strong libraries take no others.
_CONTESTED_METRICS = ("euclidean", "cosine", "inner_product")


def outside_note(
    winner: Measured, order: list[Measured], group: Group, describe: Callable[[Measured], str]
) -> list[str]:
    """A sentence on the best outside library, if the winner is ours. `order` has those that meet the goal."""
    ours = set(group.in_house)
    if winner.point.index not in ours:
        return []
    opening = f"{winner.point.index} is nearbench's own"
    if others := [result for result in order if result.point.index not in ours]:
        return [f"{opening}; the best outside library is {describe(others[0])}."]
    if any(result.point.index not in ours for result in group.measured):
        return [f"{opening}; no outside library that was measured does the job."]
    return [f"{opening}; no outside library was measured."]


def missing_note(results: list[Measured], manifests: Iterable[Manifest]) -> list[str]:
    """A sentence on the strong libraries that were not installed, if there are any."""
    measured = {result.point.index for result in results}
    missing = {name: packages for manifest in manifests for name, packages in manifest.missing.items()}
    names = [name for name in missing if name not in measured]
    if not names or not results or results[0].point.metric not in _CONTESTED_METRICS:
        return []
    command = install_command(package for name in names for package in missing[name])
    return [f"Strong libraries that are not installed, and may be faster: {listed(names)}. To add them: {command}"]

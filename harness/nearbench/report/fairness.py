"""What a verdict must add, because nearbench competes in its own race."""

from collections.abc import Callable, Iterable

from nearbench.base.text import listed
from nearbench.index.registry import install_command
from nearbench.results.goal import Goal
from nearbench.results.manifest import Manifest
from nearbench.results.ranking import verdict
from nearbench.results.result import Measured

# The strong libraries take no others.
_CONTESTED_METRICS = ("euclidean", "cosine", "inner_product")


def outside_note(
    winner: Measured, results: list[Measured], goal: Goal, in_house: Iterable[str], describe: Callable[[Measured], str]
) -> list[str]:
    """A sentence on the best outside library, if the winner is ours."""
    ours = set(in_house)
    if winner.point.index not in ours:
        return []
    others = [result for result in results if result.point.index not in ours]
    if best := verdict(others, goal):
        return [f"That is nearbench's own; the best outside library that was measured is {describe(best.winner)}."]
    if others:
        return ["That is nearbench's own; no outside library that was measured does the job."]
    return ["That is nearbench's own; no outside library was measured."]


def missing_note(results: list[Measured], manifests: Iterable[Manifest]) -> list[str]:
    """A sentence on the strong libraries that were not installed, if there are any."""
    measured = {result.point.index for result in results}
    missing = {name: packages for manifest in manifests for name, packages in manifest.missing.items()}
    names = [name for name in missing if name not in measured]
    if not names or not results or results[0].point.metric not in _CONTESTED_METRICS:
        return []
    command = install_command(package for name in names for package in missing[name])
    return [f"Strong libraries that are not installed, and may be faster: {listed(names)}. To add them: {command}"]

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearbench.base.errors import InputError
from nearbench.base.text import figure, share
from nearbench.cli.flags import json_or_text
from nearbench.cli.terminal import show, show_table

if TYPE_CHECKING:
    from nearbench.results.diff import Change
    from nearbench.results.point import PointId

_ALWAYS_SHOWN = ("recall", "recall_last", "qps", "latency_p50_ms", "runbook_s", "load_qps")
_TOTALS = {"regression": "regressed", "better": "improved", "added": "points added", "gone": "points gone"}


def diff(
    old: Path,
    new: Path,
    floor: Annotated[str, typer.Option(help="The least change in time or memory that counts, as 10% or 0.1.")] = "10%",
    recall_floor: Annotated[float, typer.Option(help="The least change in recall that counts.")] = 0.005,
    allow_gone: Annotated[bool, typer.Option("--allow-gone", help="Pass points that only the old run has.")] = False,
) -> None:
    """Compare two runs; exit 1 on a regression, on points that are gone, or if the new run is unfinished."""
    from nearbench.results.diff import Floors, compare_runs

    comparison = compare_runs(old, new, Floors(_share(floor), recall_floor))
    for point, changes in comparison.changes.items():
        _show_point(point, changes)
        show()
    if versions := sorted({change for changes in comparison.versions.values() for change in changes}):
        show(f"Versions that differ: {'; '.join(versions)}")
    show(", ".join(f"{comparison.count(verdict)} {words}" for verdict, words in _TOTALS.items()), bold=True)
    has_lost_points = comparison.count("gone") > 0 and not allow_gone
    if comparison.shortfall:
        show(f"{new}: {comparison.shortfall}", bold=True)
    elif has_lost_points:
        show("Points that are gone cannot be checked. If they were meant to go, pass --allow-gone.")
    if comparison.count("regression") or has_lost_points or comparison.shortfall:
        raise typer.Exit(1)


def _share(floor: str) -> float:
    is_percent = floor.endswith("%")
    number = json_or_text(floor.removesuffix("%"))
    if not isinstance(number, int | float) or (number > 1 and not is_percent):
        raise InputError(f"--floor should be a share such as 10% or 0.1, not {floor!r}")
    return number / 100 if is_percent else number


def _show_point(point: PointId, changes: list[Change]) -> None:
    details = [point.metric, f"scaling {point.scaling}", f"k = {point.k}", f"threads = {point.threads}"]
    if point.workload_name:
        details.append(point.workload_name)
    title = f"{point.name} on {point.dataset} ({', '.join(details)})"
    first = changes[0]
    if first.measure in ("point", "status"):
        note = f"; {first.note[:400]}" if first.note else ""
        show(f"{title}: {first.verdict}{note}", bold=first.verdict == "regression")
        return
    show(title, bold=True)
    shown = [change for change in changes if change.verdict != "same" or change.measure in _ALWAYS_SHOWN]
    rows = [[change.measure, *_figures(change), change.verdict] for change in shown]
    show_table(["measure", "old", "new", "change", "95% interval", ""], rows)
    for note in dict.fromkeys(change.note for change in changes if change.note):
        show(f"! {note}")


def _figures(change: Change) -> list[str]:
    if change.measure.startswith("recall"):
        interval = f"{change.low:+.4f} to {change.high:+.4f}"
        return [share(change.old), share(change.new), f"{change.change:+.4f}", interval]
    interval = f"{_ratio(change.low)} to {_ratio(change.high)}"
    return [figure(change.old), figure(change.new), f"{_ratio(change.change)}x", interval]


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 1000 else ">999"

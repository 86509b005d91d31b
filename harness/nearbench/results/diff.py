"""`nearbench diff`: what changed between two runs, beyond the noise and beyond a floor."""

import math
import os
from collections import Counter
from dataclasses import dataclass, fields, replace

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.intervals import Estimate, student_t
from nearbench.base.progress import progress
from nearbench.index.settings import without_requirements
from nearbench.results.point import KEY_COLUMNS, PointId, as_json
from nearbench.results.ranking import different, ratio
from nearbench.results.result import Measured, Result
from nearbench.results.scores import ScoredRun, score_run
from nearbench.results.spread import with_least_drift
from nearbench.workloads.updates import RECALL_LAST
from nearbench.workloads.workload import NAN, Answers

# Being busy slows these, and leaves sizes and recall as they are.
_TIMES = ("qps", "latency_p50_ms", "build_s")
_SIZES = ("index_bytes", "peak_bytes")
# One interruption can fill a glance, and a proposed matrix has so many that some always meet one.
_FLOOR_FOR_GLANCES = 1.0


@dataclass(frozen=True)
class Change:
    """`change`, with its interval `low` to `high`, is new / old; for recall, new - old."""

    measure: str
    old: float = NAN
    new: float = NAN
    change: float = NAN
    low: float = NAN
    high: float = NAN
    verdict: str = "same"  # or regression, better, added or gone
    note: str = ""


@dataclass(frozen=True)
class Floors:
    """The least changes that count."""

    share: float  # of time or memory
    recall: float

    def __post_init__(self) -> None:
        if not (self.share >= 0 and 0 <= self.recall < 1):
            raise InputError(f"floors are shares from 0, and under 1 for recall; not {self.share} and {self.recall}")


def _figures(result: Measured) -> dict[str, Estimate]:
    figures = {
        "qps": result.speed.qps,
        "latency_p50_ms": result.speed.latency_p50_ms,
        "build_s": result.costs.build_s,
        "index_bytes": result.costs.index_bytes,
        "peak_bytes": result.costs.peak_bytes,
    }
    if not result.speed.covers_reruns:
        figures |= {measure: with_least_drift(figures[measure]) for measure in _TIMES}
    if result.workload.rate_column:
        figures[result.workload.rate_column] = result.workload.shown_rate(result.speed.rate)
    return figures


def _cost_change(measure: str, old: Estimate, new: Estimate, floor: float) -> Change:
    found = ratio(old, new)
    change = Change(measure, old.value, new.value, found.value, found.low, found.high)
    if not different(old, new, floor) and bool(old.value) == bool(new.value):
        return change
    is_better = found.value > 1 if measure.endswith("qps") else found.value < 1
    return replace(change, verdict="better" if is_better else "regression")


def _cost_changes(old: Measured, new: Measured, floor: float) -> list[Change]:
    changes = []
    for (measure, before), after in zip(_figures(old).items(), _figures(new).values(), strict=True):
        change = _cost_change(measure, before, after, floor)
        if measure not in _SIZES and (old.speed.busy or new.speed.busy):
            change = replace(change, verdict="same", note="timed while the machine was busy, so times are not judged")
        elif measure not in _SIZES and (old.speed.is_one_glance or new.speed.is_one_glance):
            if change.verdict != _cost_change(measure, before, after, max(floor, _FLOOR_FOR_GLANCES)).verdict:
                change = replace(change, verdict="same", note="it had only a glance, so its time must double to count")
        elif (
            measure not in _SIZES
            and old.workload.has_rounds
            and not (old.speed.covers_reruns and new.speed.covers_reruns)
        ):
            change = replace(change, note="one run had no rounds, so its times may be less sure than shown")
        changes.append(change)
    return changes


def _recall_change(old: Answers, new: Answers, floor: float) -> Change:
    """On the queries that both runs answered, where the noise is that of the difference on each."""
    first = max(old.first_query, new.first_query)
    before = old.recalls[first - old.first_query :]
    after = new.recalls[first - new.first_query :]
    count = min(len(before), len(after))
    if count:
        gains = after[:count] - before[:count]
        gain = float(gains.mean())
        half = student_t(count - 1) * float(gains.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0
        means = float(before[:count].mean()), float(after[:count].mean())
        change = Change("recall", *means, gain, gain - half, gain + half)
    else:
        gain = new.recall.value - old.recall.value
        ends = new.recall.low - old.recall.high, new.recall.high - old.recall.low
        change = Change("recall", old.recall.value, new.recall.value, gain, *ends)
    if abs(gain) <= floor or change.low <= 0 <= change.high:
        return change
    return replace(change, verdict="better" if gain > 0 else "regression")


def _changes(old: Result | None, new: Result | None, floors: Floors) -> list[Change]:
    if not old or not new:
        return [Change("point", verdict="gone" if old else "added")]
    if not isinstance(old, Measured) or not isinstance(new, Measured):
        return [_status_change(old, new)]
    recall = _recall_change(old.answers, new.answers, floors.recall)
    return [
        recall,
        *_last_recall_change(old.answers, new.answers, floors.recall),
        *_cost_changes(old, new, floors.share),
        *([Change("saving", verdict="regression", note=new.saving_error)] if old.saving and new.saving_error else []),
    ]


def _last_recall_change(old: Answers, new: Answers, floor: float) -> list[Change]:
    """Under updates, the mean can hide an index that decays."""
    if old.last_checkpoint is None or new.last_checkpoint is None:
        return []
    return [replace(_recall_change(old.last_checkpoint, new.last_checkpoint, floor), measure=RECALL_LAST)]


def _status_change(old: Result, new: Result) -> Change:
    note = f"was {old.status}, is {new.status}"
    if new.status == "ok":
        return Change("status", verdict="better", note=note)
    return Change("status", verdict="regression" if old.status == "ok" else "same", note=f"{note}: {new.error}")


def _by_point(run: ScoredRun) -> dict[PointId, Result]:
    """An adapter's file counts by its name alone, where that tells: its path depends on where a run starts."""
    short = {result.point.index: result.point.index.rpartition("/")[2] for result in run.results}
    if len(set(short.values())) < len(short):
        return {result.point: result for result in run.results}
    return {replace(result.point, index=short[result.point.index]): result for result in run.results}


def _unpinned(point: PointId) -> PointId:
    return replace(point, params=as_json(without_requirements(point.settings)))


def _with_new_pins(before: dict[PointId, Result], after: dict[PointId, Result]) -> dict[PointId, Result]:
    """The old points, where one whose `requires` alone has changed goes by its new id, unless several could."""
    gone = Counter(_unpinned(point) for point in before if point not in after)
    added: dict[PointId, list[PointId]] = {}
    for point in after.keys() - before.keys():
        added.setdefault(_unpinned(point), []).append(point)
    renamed = {}
    for point, result in before.items():
        heirs = added.get(_unpinned(point), [])
        has_one_heir = point not in after and len(heirs) == gone[_unpinned(point)] == 1
        renamed[heirs[0] if has_one_heir else point] = result
    return renamed


def _version_changes(old: Result, new: Result) -> list[str]:
    """Of the packages that both workers imported."""
    before = old.software.versions
    after = new.software.versions
    return [
        f"{name} {before[name]} -> {after[name]}" for name in before if after.get(name, before[name]) != before[name]
    ]


@dataclass(frozen=True)
class Comparison:
    changes: dict[PointId, list[Change]]
    versions: dict[PointId, list[str]]  # those that differ, for the points in both runs
    shortfall: str | None  # of a new run that is unfinished

    def count(self, verdict: str) -> int:
        return sum(change.verdict == verdict for changes in self.changes.values() for change in changes)


def compare_runs(old: str | os.PathLike[str], new: str | os.PathLike[str], floors: Floors) -> Comparison:
    new_run = score_run(new)
    after = _by_point(new_run)
    before = _with_new_pins(_by_point(score_run(old)), after)
    # An index that has other parameters now is still the same index, and its points are gone.
    indexes = [{replace(point, params="") for point in points} for points in (before, after)]
    if indexes[0].isdisjoint(indexes[1]) and not new_run.shortfall():
        raise InputError(f"{old} and {new} have no point in common; a point is its {', '.join(KEY_COLUMNS)}")
    shared = before.keys() & after.keys()
    if changed := {point.dataset for point in shared if before[point].data != after[point].data}:
        raise InputError(f'the dataset "{min(changed)}" has other rows or queries in {new} than in {old}')
    for point in shared:
        if before[point].workload_data != after[point].workload_data:
            raise InputError(
                f'on "{point.dataset}", the workload {point.workload_name} has other data in {new} than in {old}'
            )
    if any(before[point].machine.id != after[point].machine.id for point in shared):
        progress.say("the runs come from different machines, so times may differ for that reason alone")
    changes = {point: _changes(before.get(point), after.get(point), floors) for point in before | after}
    versions = {point: _version_changes(before[point], after[point]) for point in shared}
    return Comparison(changes, versions, new_run.shortfall())


def diff(
    old: str | os.PathLike[str], new: str | os.PathLike[str], floor: float = 0.1, recall_floor: float = 0.005
) -> pd.DataFrame:
    """A row for each measure of each point, with a `verdict`: regression, better, same, added or gone.

    `change`, with its interval `low` to `high`, is new / old; for recall, new - old. `floor` is the
    least change in time or memory that counts, as a share. A new run that is unfinished adds a last row,
    whose measure is `run` and whose verdict is regression. `versions` names the packages that differ.
    """
    comparison = compare_runs(old, new, Floors(floor, recall_floor))
    rows = []
    for point, changes in comparison.changes.items():
        about = {"name": point.name, "versions": "; ".join(comparison.versions.get(point, []))}
        rows += [vars(point) | about | vars(change) for change in changes]
    if comparison.shortfall:
        rows.append(vars(Change("run", verdict="regression", note=comparison.shortfall)))
    return pd.DataFrame(rows, columns=[*KEY_COLUMNS, "name", *(field.name for field in fields(Change)), "versions"])

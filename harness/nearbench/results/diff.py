"""`nearbench diff`: what changed between two runs, beyond the noise and beyond a floor."""

import math
import os
from dataclasses import dataclass, fields, replace

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.intervals import Estimate, student_t
from nearbench.base.progress import progress
from nearbench.results.point import KEY_COLUMNS, PointId
from nearbench.results.result import Measured, Result
from nearbench.results.scores import ScoredRun, score_run
from nearbench.workloads.workload import NAN, Answers

# Repeats in one process cannot show how another process differs: in its memory layout, its core, the
# hour. benchmarks/diff_trials.py tests these allowances for that. Each is (share, absolute).
_BETWEEN_RUNS = {
    "qps": (0.12, 0),
    "latency_p50_ms": (0.15, 0.002),
    "build_s": (0.2, 0.05),
    "index_bytes": (0.02, 1e6),
    "peak_bytes": (0.05, 4e6),
}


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
    return {
        "qps": result.speed.qps,
        "latency_p50_ms": result.speed.latency_p50_ms,
        "build_s": Estimate.certain(result.build.build_s),
        "index_bytes": Estimate.certain(result.build.index_bytes),
        "peak_bytes": Estimate.certain(result.build.peak_bytes),
    }


def _cost_change(measure: str, old: Estimate, new: Estimate, floor: float) -> Change:
    share, absolute = _BETWEEN_RUNS[measure]
    before = max(old.value, 1e-9)
    after = max(new.value, 1e-9)
    own = [math.log(figure.high / figure.low) / 2 for figure in (old, new) if figure.low > 0]
    half = math.hypot(*own, math.log1p(share)) + math.log1p(absolute / min(before, after))
    ratio = after / before
    change = Change(measure, old.value, new.value, ratio, ratio / math.exp(half), ratio * math.exp(half))
    has_risen = change.low > 1 and ratio > 1 + floor
    has_fallen = change.high < 1 and ratio < 1 / (1 + floor)
    if not has_risen and not has_fallen:
        return change
    is_better = has_risen if measure == "qps" else has_fallen
    return replace(change, verdict="better" if is_better else "regression")


def _recall_change(old: Answers, new: Answers, floor: float) -> Change:
    """Both runs answered the same queries, so the noise is that of the difference on each."""
    count = min(len(old.recalls), len(new.recalls))
    gains = new.recalls[:count] - old.recalls[:count]
    gain = float(gains.mean())
    half = student_t(count - 1) * float(gains.std(ddof=1)) / math.sqrt(count) if count > 1 else 0.0
    change = Change("recall", old.recall.value, new.recall.value, gain, gain - half, gain + half)
    if abs(gain) <= max(half, floor):
        return change
    return replace(change, verdict="better" if gain > 0 else "regression")


def _changes(old: Result | None, new: Result | None, floors: Floors) -> list[Change]:
    if not old or not new:
        return [Change("point", verdict="gone" if old else "added")]
    if not isinstance(old, Measured) or not isinstance(new, Measured):
        return [_status_change(old, new)]
    changes = [_recall_change(old.answers, new.answers, floors.recall)]
    after = _figures(new)
    for measure, before in _figures(old).items():
        change = _cost_change(measure, before, after[measure], floors.share)
        if measure == "qps" and (old.speed.busy or new.speed.busy):
            change = replace(change, note="timed while the machine was busy")
        changes.append(change)
    return changes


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


@dataclass(frozen=True)
class Comparison:
    changes: dict[PointId, list[Change]]

    def count(self, verdict: str) -> int:
        return sum(change.verdict == verdict for changes in self.changes.values() for change in changes)


def compare_runs(old: str | os.PathLike[str], new: str | os.PathLike[str], floors: Floors) -> Comparison:
    before = _by_point(score_run(old))
    after = _by_point(score_run(new))
    shared = before.keys() & after.keys()
    if not shared:
        raise InputError(f"{old} and {new} have no point in common; a point is its {', '.join(KEY_COLUMNS)}")
    if changed := {point.dataset for point in shared if before[point].data != after[point].data}:
        raise InputError(f'the dataset "{min(changed)}" has other rows or queries in {new} than in {old}')
    if any(before[point].machine.id != after[point].machine.id for point in shared):
        progress.say("the runs come from different machines, so times may differ for that reason alone")
    return Comparison({point: _changes(before.get(point), after.get(point), floors) for point in before | after})


def diff(
    old: str | os.PathLike[str], new: str | os.PathLike[str], floor: float = 0.1, recall_floor: float = 0.005
) -> pd.DataFrame:
    """A row for each measure of each point, with a `verdict`: regression, better, same, added or gone.

    `change`, with its interval `low` to `high`, is new / old; for recall, new - old. `floor` is the
    least change in time or memory that counts, as a share.
    """
    comparison = compare_runs(old, new, Floors(floor, recall_floor))
    rows = []
    for point, changes in comparison.changes.items():
        rows += [vars(point) | {"name": point.name} | vars(change) for change in changes]
    return pd.DataFrame(rows, columns=[*KEY_COLUMNS, "name", *(field.name for field in fields(Change))])

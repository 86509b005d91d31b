"""`nearbench diff`: what changed between two runs, beyond the noise and beyond a floor."""

import json
import math
import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.intervals import Interval, student_t
from nearbench.base.progress import progress
from nearbench.results.ranking import Row, point_name
from nearbench.results.scores import IDENTITY, score_run

# Repeats in one process cannot show how another process differs: in its memory layout, its core, the
# hour. benchmarks/diff_trials.py tests these allowances for that. Each is (share, absolute).
_BETWEEN_RUNS = {
    "qps": (0.12, 0),
    "latency_p50_ms": (0.15, 0.002),
    "build_s": (0.2, 0.05),
    "index_bytes": (0.02, 1e6),
    "peak_bytes": (0.05, 4e6),
}
_COLUMNS = [*IDENTITY, "name", "measure", "old", "new", "change", "low", "high", "verdict", "note"]


def _ratio(old: Row, new: Row, measure: str) -> Interval:
    share, absolute = _BETWEEN_RUNS[measure]
    before, after = (max(row[measure], 1e-9) for row in (old, new))
    own = [
        math.log(row[f"{measure}_high"] / row[f"{measure}_low"]) / 2 for row in (old, new) if f"{measure}_low" in row
    ]
    half = math.hypot(*own, math.log1p(share)) + math.log1p(absolute / min(before, after))
    return after / before, after / before / math.exp(half), after / before * math.exp(half)


def _recall_change(old: Row, new: Row) -> Interval:
    """Both runs answered the same queries, so the noise is that of the difference on each."""
    count = min(len(old["recalls"]), len(new["recalls"]))
    changes = new["recalls"][:count] - old["recalls"][:count]
    half = student_t(count - 1) * changes.std(ddof=1) / math.sqrt(count) if count > 1 else 0.0
    return float(changes.mean()), float(changes.mean() - half), float(changes.mean() + half)


def _compare(old: Row, new: Row, floor: float, recall_floor: float) -> Iterator[dict[str, Any]]:
    for measure in ("recall", *_BETWEEN_RUNS):
        if measure == "recall":
            change, low, high = _recall_change(old, new)
            direction = (low > 0 and change > recall_floor) - (high < 0 and change < -recall_floor)
        else:
            change, low, high = _ratio(old, new, measure)
            direction = (low > 1 and change > 1 + floor) - (high < 1 and change < 1 / (1 + floor))
        verdict = ("same", "better", "regression")[direction if measure in ("recall", "qps") else -direction]
        note = "timed while the machine was busy" if measure == "qps" and (old["busy"] or new["busy"]) else ""
        yield {
            "measure": measure,
            "old": old[measure],
            "new": new[measure],
            "change": change,
            "low": low,
            "high": high,
            "verdict": verdict,
            "note": note,
        }


def _changes(old: Row | None, new: Row | None, floor: float, recall_floor: float) -> Iterator[dict[str, Any]]:
    if not old or not new:
        yield {"measure": "point", "verdict": "gone" if old else "added"}
    elif old["status"] == new["status"] == "ok":
        yield from _compare(old, new, floor, recall_floor)
    else:
        verdict = "regression" if old["status"] == "ok" else "better" if new["status"] == "ok" else "same"
        cause = f": {new['error']}" if new["status"] != "ok" else ""
        yield {
            "measure": "status",
            "verdict": verdict,
            "note": f"was {old['status']}, is {new['status']}{cause}",
        }


def _by_point(rows: list[Any]) -> dict[tuple[Any, ...], Row]:
    """An adapter's file counts by its name alone, where that tells: its path depends on where a run starts."""
    short = {row["index"]: row["index"].rpartition("/")[2] for row in rows}
    if len(set(short.values())) == len(short):
        rows = [row | {"index": short[row["index"]]} for row in rows]
    return {tuple(row[key] for key in IDENTITY): row for row in rows}


def diff(
    old: str | os.PathLike[str], new: str | os.PathLike[str], floor: float = 0.1, recall_floor: float = 0.005
) -> pd.DataFrame:
    """A row for each measure of each point, with a `verdict`: regression, better, same, added or gone.

    `change`, with its interval `low` to `high`, is new / old; for recall, new - old. `floor` is the
    least change in time or memory that counts, as a share.
    """
    if not (floor >= 0 and 0 <= recall_floor < 1):
        raise InputError(f"floors are shares from 0, and under 1 for recall; not {floor} and {recall_floor}")
    runs = score_run(old), score_run(new)
    before, after = (_by_point(run.table.to_dict("records")) for run in runs)
    shared = before.keys() & after.keys()
    if not shared:
        raise InputError(f"{old} and {new} have no point in common; a point is its {', '.join(IDENTITY)}")
    if changed := {key[0] for key in shared if before[key]["data"] != after[key]["data"]}:
        raise InputError(f'the dataset "{min(changed)}" has other rows or queries in {new} than in {old}')
    if runs[0].machines.keys() != runs[1].machines.keys():
        progress.say("the runs come from different machines, so times may differ for that reason alone")
    rows = [
        dict(zip(IDENTITY, key, strict=True)) | {"name": point_name(key[5], json.loads(key[6])), "note": ""} | change
        for key in before | after
        for change in _changes(before.get(key), after.get(key), floor, recall_floor)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)

"""Which points can be compared, and which of them wins."""

import json
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from nearbench.base.text import figure
from nearbench.results.scores import IDENTITY, ScoredRun

Row: TypeAlias = dict[str, Any]
LEVELS = (0.9, 0.95, 0.99, 1.0)
AIMS = ("throughput", "latency")
# An approximate index must be this much faster than the exact scan to be worth its build and its misses.
_WORTHWHILE = 1.5
# Under this latency, what an index could save is lost in the cost of calling it.
_INSTANT_MS = 0.05
_SETTING = ["dataset", "data", "scaling", "metric", "k", "threads", "machine"]


def cost(row: Row, aim: str) -> tuple[float, float, float]:
    """Time for each query, with its interval."""
    if aim == "latency":
        return row["latency_p50_ms"], row["latency_p50_ms_low"], row["latency_p50_ms_high"]
    return 1 / row["qps"], 1 / row["qps_high"], 1 / row["qps_low"]


def speed(row: Row, aim: str) -> str:
    return f"{figure(row['latency_p50_ms'])} ms" if aim == "latency" else f"{figure(row['qps'])} queries/s"


def point_name(index: str, params: dict[str, Any]) -> str:
    """Such as `faiss HNSW16 ef_search=40 pca=64`: text settings first and bare, the wrappers last."""
    keys = sorted(params, key=lambda key: (not isinstance(params[key], str), key in ("pca", "rerank")))
    return " ".join([index, *(params[key] if isinstance(params[key], str) else f"{key}={params[key]}" for key in keys)])


def level_name(level: float) -> str:
    return "exact" if level == 1 else f"≥ {level:g}"


@dataclass
class Verdict:
    winner: Row
    tied: list[Row]
    speed_up: float  # over the exact scan; NaN if that was not run


@dataclass
class Group:
    """Points of one dataset, scaling, metric, k, thread count and machine: only these share a chart."""

    title: str
    short_title: str  # only what sets it apart from the other groups
    rows: list[Row]

    def __post_init__(self) -> None:
        self.measured = [row for row in self.rows if row["status"] == "ok"]
        scans = [row for row in self.measured if row["index"] == "linear" and not row["settings"].get("pca")]
        self.scan = max(scans, key=lambda row: row["qps"], default=None)
        self.quality = next((q for q in ("accuracy", "rmse") if any(pd.notna(r[q]) for r in self.measured)), None)

    def verdict(self, level: float, aim: str) -> Verdict | None:
        ranked = sorted((row for row in self.measured if row["recall"] >= level - 1e-9), key=lambda row: cost(row, aim))
        if not ranked:
            return None
        winner, tied = ranked[0], dict[str, Row]()
        for row in ranked[1:]:
            if row["build"] != winner["build"] and cost(row, aim)[1] <= cost(winner, aim)[2]:
                tied.setdefault(row["build"], row)
        speed_up = cost(self.scan, aim)[0] / cost(winner, aim)[0] if self.scan else float("nan")
        return Verdict(winner, list(tied.values()), speed_up)

    def advice(self) -> str:
        if not self.measured:
            return "No point could be measured; the table gives the causes."
        sentences, scan = [], self.scan
        if scan and scan["latency_p50_ms"] < _INSTANT_MS:
            return f"The exact scan is the sensible choice: on so little data it answers in {speed(scan, 'latency')}."
        for aim, use in zip(AIMS, ("For batches", "For single queries"), strict=True):
            level, verdict = next((n, v) for n in (0.95, 0.9, 0) if (v := self.verdict(n, aim)))
            winner = verdict.winner
            if scan and (verdict.speed_up < _WORTHWHILE or scan["build"] in [row["build"] for row in verdict.tied]):
                sentences.append(
                    f"{use}, the exact scan is the sensible choice ({speed(scan, aim)}): "
                    f"nothing at recall {level:g} is clearly {_WORTHWHILE:g} times faster."
                )
            else:
                gain = f", {figure(verdict.speed_up)} times the exact scan's speed" if scan else ""
                tie = f" ties with {verdict.tied[0]['name']} as" if verdict.tied else " is"
                reach = f"at recall {level:g}" if level else f"though its recall is only {winner['recall']:.2f}"
                sentences.append(f"{use}, {winner['name']}{tie} the fastest {reach} ({speed(winner, aim)}{gain}).")
        return " ".join(sentences)


def _named(table: pd.DataFrame) -> list[Row]:
    """Rows with their `name`, the `series` they are drawn in, and the `build` that ties are told apart by."""
    rows: list[Any] = table.to_dict("records")
    repeated = table.duplicated([*IDENTITY, "machine"], keep=False).groupby(table["index"]).any()
    kinds: dict[str, set[str]] = {}
    for row in rows:
        row["settings"] = settings = json.loads(row["params"])
        row["kind"] = " ".join(value for value in settings.values() if isinstance(value, str))
        kinds.setdefault(row["index"], set()).add(row["kind"])
    for row in rows:
        run = f" [{row['run']}]" if repeated[row["index"]] else ""
        kind = row["kind"] if len(kinds[row["index"]]) <= 8 else ""
        row["name"] = point_name(row["index"], row["settings"]) + run
        row["series"] = f"{row['index']} {kind}".strip() + " + PCA" * bool(row["settings"].get("pca")) + run
        row["build"] = f"{row['series']} {row['kind']}"
    return rows


def groups_of(runs: list[ScoredRun]) -> list[Group]:
    table = pd.concat([run.table.assign(run=run.name) for run in runs], ignore_index=True)
    members: dict[tuple[Any, ...], list[Row]] = {}
    for row in _named(table):
        members.setdefault(tuple(row[key] for key in _SETTING), []).append(row)
    versions, machines = table.groupby("dataset")["data"].nunique(), table["machine"].nunique()

    def details(row: Row) -> list[str]:
        parts = [row["metric"], f"k = {row['k']}", f"{row['threads']} thread{'s' * (row['threads'] > 1)}"]
        parts += [f"{row['scaling']} scaling"] * (row["scaling"] != "none")
        parts += [f"machine {row['machine']}"] * (machines > 1)
        parts += [f"data {row['data'][:6]}"] * int(versions[row["dataset"]] > 1)
        return parts

    groups, common = (
        [],
        set.intersection(*(set(details(rows[0])) for rows in members.values())) if members else set(),
    )
    for rows in members.values():
        name, own = rows[0]["dataset"], details(rows[0])
        apart = [part for part in own if part not in common]
        groups.append(Group(f"{name} ({', '.join(own)})", ", ".join([name, *apart]), rows))
    return groups

"""Every figure of results.csv, worked out from stored ids and clocks. docs/method.md defines them."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearbench.base.arrays import Array, counted
from nearbench.base.errors import InputError
from nearbench.base.intervals import Interval, quantile_interval, share_interval, time_interval
from nearbench.base.metrics import METRICS
from nearbench.base.record import Record
from nearbench.base.text import spreadsheet_text
from nearbench.results.store import Store
from nearbench.workloads.truth import as_near_as
from nearbench.workloads.voting import neighbor_weights, predict, regression_errors

IDENTITY = ["dataset", "scaling", "metric", "k", "threads", "index", "params"]
_RANGED = ["recall", "accuracy", "qps", "latency_p50_ms", "latency_p95_ms", "latency_p99_ms"]
_TEXTS = ["machine", "status", "error", "memory_method", "cpu", "blas", "versions", "log"]
COLUMNS = [
    *IDENTITY, "machine", "status", "error", "recall", "accuracy", "build_s", "qps", "latency_p50_ms",
    "latency_p95_ms", "latency_p99_ms", "index_bytes", "peak_bytes",
    *(f"{name}_{end}" for name in _RANGED for end in ("low", "high")),
    "n_queries", "n_queries_total", "n_latency_queries", "n_repeats", "recall_single", "recall_p05",
    "share_recall_under_half", "distance_ratio", "label_agreement", "rmse", "mae", "r2", "cpu_per_wall", "busy",
    "memory_method", "cpu", "blas", "versions", "log",
]  # fmt: skip
LATENCY_QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


def _ranged(name: str, interval: Interval) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))


def _recalls(ids: Array, distances: Array, true: Array, metric: str) -> Array:
    return (counted(ids) & as_near_as(distances, true[: len(ids)].max(axis=1, keepdims=True), metric)).mean(axis=1)


def _distance_ratio(ids: Array, distances: Array, true: Array) -> float:
    found = np.sort(np.where(counted(ids), distances, np.inf), axis=1)
    ours, best = (np.where(np.isfinite(found), values, 0).sum(axis=1) for values in (found, true))
    usable = (best > 0) | ((ours == 0) & np.isfinite(found[:, 0]))
    return (
        float(np.divide(ours, best, out=np.ones(len(ours)), where=best > 0)[usable].mean()) if usable.any() else np.nan
    )


def _prediction_scores(ids: Array, true_ids: Array, targets: Array, actual: Array) -> dict[str, float]:
    ours, exact = (predict(found, neighbor_weights(found), targets, [ids.shape[1]])[0] for found in (ids, true_ids))
    if targets.dtype.kind == "f":
        return {name: float(value) for name, value in regression_errors(ours, actual).items()}
    return _ranged("accuracy", share_interval(ours == actual)) | {"label_agreement": float((ours == exact).mean())}


def score(outcome: Record, truth: Record) -> dict[str, Any]:
    """The figures of one measured point."""
    facts, arrays, metric = outcome.facts, outcome.arrays, truth.facts["metric"]
    ids, distances = arrays["ids"], arrays["distances"]
    (count, k), first = ids.shape, facts.get("first_query", 0)
    true = truth.arrays["distances"][first:, :k]
    recalls = _recalls(ids, distances, true, metric)
    seconds, quickest, slowest = time_interval(arrays["batch_s"], arrays["probe_s"])
    row = {
        name: facts[name] for name in ("build_s", "index_bytes", "peak_bytes", "memory_method", "cpu_per_wall", "busy")
    }
    row |= _ranged("recall", (1.0, 1.0, 1.0) if facts["exact"] and recalls.min() == 1 else share_interval(recalls))
    row |= _ranged("qps", (count / seconds, count / slowest, count / quickest))
    for percent in (50, 95, 99):
        row |= _ranged(f"latency_p{percent}_ms", quantile_interval(1000 * arrays["single_s"], percent / 100))
    if "targets" in truth.arrays:
        rows = slice(first, first + count)
        row |= _prediction_scores(
            ids, truth.arrays["ids"][rows, :k], truth.arrays["targets"], truth.arrays["query_targets"][rows]
        )
    return row | {
        "n_queries": count,
        "n_queries_total": len(truth.arrays["ids"]),
        "n_latency_queries": len(arrays["single_s"]),
        "n_repeats": len(arrays["batch_s"]),
        "recall_single": float(_recalls(arrays["single_ids"], arrays["single_distances"], true, metric).mean()),
        "recall_p05": float(np.quantile(recalls, 0.05, method="lower")),
        "share_recall_under_half": float((recalls < 0.5).mean()),
        "distance_ratio": np.nan if METRICS[metric].signed else _distance_ratio(ids, distances, true[:count]),
        "recalls": recalls,
        "latency_ms": (1000 * np.quantile(arrays["single_s"], LATENCY_QUANTILES)).tolist(),
    }


@dataclass
class ScoredRun:
    name: str
    table: pd.DataFrame  # COLUMNS, and what only reports need: `latency_ms`, `recalls` and `data`
    manifest: dict[str, Any]
    machines: dict[str, dict[str, Any]]


def score_run(folder: str | os.PathLike[str]) -> ScoredRun:
    store = Store(Path(folder))
    manifest, rows, machines = store.manifest(), [], {}

    def load(kind: str, key: str) -> Record:
        if record := store.load(kind, key):
            return record
        raise InputError(f"{folder}: the stored file {kind}/{key}.npz is missing or damaged; run the experiment again")

    truth = lru_cache(2)(lambda key: load("truth", key))
    for point in manifest["points"]:
        outcome = load("points", point["file"]) if "file" in point else Record(point["facts"])
        facts, machine = outcome.facts, outcome.facts["machine"]
        machines[machine["id"]] = machine
        row = point["identity"] | {name: facts.get(name) for name in ("status", "error", "blas", "log")}
        versions = facts.get("software", {}).get("versions", {})
        row |= {"machine": machine["id"], "cpu": machine["cpu"], "data": point["data"]}
        row["versions"] = "; ".join(f"{name} {version}" for name, version in versions.items()) or None
        rows.append(row | (score(outcome, truth(point["truth"])) if facts["status"] == "ok" else {}))
    table = pd.DataFrame(rows, columns=[*COLUMNS, "latency_ms", "recalls", "data"]).astype(dict.fromkeys(_TEXTS, "str"))
    return ScoredRun(Path(folder).resolve().name, table, manifest, machines)


def load_results(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """The DataFrame of a stored run's results.csv."""
    return score_run(folder).table[COLUMNS]


def to_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(["str", "object"]).columns
    counts = [name for name in table.columns if name.startswith("n_") or name.endswith("_bytes")]
    safe = table.assign(**{name: table[name].map(spreadsheet_text) for name in texts})
    return safe.astype(dict.fromkeys(counts, "Int64")).to_csv(index=False, lineterminator="\n")

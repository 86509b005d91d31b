"""Results as a DataFrame and as CSV."""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from nearbench.base.errors import InputError
from nearbench.base.intervals import Estimate
from nearbench.base.text import spreadsheet_text
from nearbench.results.point import KEY_COLUMNS, PointId
from nearbench.results.result import Measured, Result
from nearbench.results.scores import ScoredRun, score_manifest, score_run
from nearbench.results.store import Store
from nearbench.workloads.kinds import workload_kinds
from nearbench.workloads.workload import PhaseFigures

type Results = pd.DataFrame | str | os.PathLike[str]  # a run's table, some of its rows, or its folder
_ORIGIN = "nearbench_run"
_RANGED = ["recall", "accuracy", "qps", "latency_p50_ms", "latency_p95_ms", "latency_p99_ms"]
_TEXTS = ["machine", "status", "error", "memory_method", "cpu", "blas", "versions", "log"]
_COLUMNS = [
    *KEY_COLUMNS, "machine", "status", "error", "recall", "accuracy", "build_s", "qps", "latency_p50_ms",
    "latency_p95_ms", "latency_p99_ms", "index_bytes", "peak_bytes",
    *(f"{name}_{end}" for name in _RANGED for end in ("low", "high")),
    "n_queries", "n_queries_total", "n_latency_queries", "n_repeats", "n_rounds", "recall_single", "recall_p05",
    "share_recall_under_half", "distance_ratio", "label_agreement", "rmse", "mae", "r2", "cpu_per_wall", "busy",
    "memory_method", "cpu", "blas", "versions", "log", "disk_bytes",
    "ndcg", "ndcg_low", "ndcg_high", "ndcg_exact", "ndcg_diff", "ndcg_diff_low", "ndcg_diff_high", "n_judged",
    "save_s", "load_s", "file_bytes",
]  # fmt: skip


def _cells(result: Result) -> dict[str, Any]:
    """Each field that is named like a column fills that column."""
    versions = "; ".join(f"{name} {version}" for name, version in result.software.versions.items())
    cells = vars(result.point) | {
        "machine": result.machine.id,
        "cpu": result.machine.cpu,
        "status": result.status,
        "error": result.error,
        "log": result.log,
        "blas": result.software.blas or None,
        "versions": versions or None,
    }
    if isinstance(result, Measured):
        figures = vars(result.build) | vars(result.answers) | vars(result.speed)
        figures |= vars(result.answers.relevance) if result.answers.relevance else {}
        figures |= vars(result.saving) if result.saving else {}
        figures[result.workload.rate_column] = result.workload.shown_rate(result.speed.rate)
        cells |= _spread_out(figures) | result.answers.own
    return cells


def _spread_out(figures: dict[str, Any]) -> dict[str, Any]:
    """An estimate fills three columns."""
    cells: dict[str, Any] = {}
    for name, value in figures.items():
        cells |= value.as_columns(name) if isinstance(value, Estimate) else {name: value}
    return cells


def results_table(results: Sequence[Result]) -> pd.DataFrame:
    kinds = workload_kinds().values()
    own = [column for kind in kinds for column in kind.columns]
    own += [f"{kind.rate_column}{end}" for kind in kinds if kind.rate_column for end in ("", "_low", "_high")]
    own_texts = [column for kind in kinds for column in kind.text_columns]
    table = pd.DataFrame([_cells(result) for result in results], columns=_COLUMNS + list(dict.fromkeys(own)))
    return table.astype(dict.fromkeys(_TEXTS + own_texts, "str"))


def run_table(run: ScoredRun) -> pd.DataFrame:
    """It remembers its run, so that `best` can rank its rows by more than their columns hold."""
    table = results_table(run.results)
    table.attrs[_ORIGIN] = str(run.folder), run.manifest.number
    return table


def run_behind(results: Results) -> ScoredRun:
    """With only the points that a table still has."""
    if not isinstance(results, pd.DataFrame):
        return score_run(results)
    if _ORIGIN not in results.attrs or not set(KEY_COLUMNS) <= set(results.columns):
        raise InputError("give an output folder, or rows of the table that run or load_results gave")
    folder, number = results.attrs[_ORIGIN]
    store = Store(Path(folder))
    manifest = store.manifest(number)
    if not manifest:
        raise InputError(f"the run behind this table is no longer in {folder}")
    kept = {PointId(*key) for key in results[KEY_COLUMNS].itertuples(index=False)}
    run = score_manifest(store, manifest, store.folder.name)
    return replace(run, results=[result for result in run.results if result.point in kept])


def phases_table(results: Sequence[Result]) -> pd.DataFrame:
    """A row for each checkpoint or rate."""
    rows = [
        vars(result.point) | {"machine": result.machine.id} | _spread_out(vars(phase))
        for result in results
        if isinstance(result, Measured)
        for phase in result.answers.phases
    ]
    figures = [field.name for field in fields(PhaseFigures)]
    table = pd.DataFrame(rows, columns=[*KEY_COLUMNS, "machine", *figures, "recall_low", "recall_high"])
    return table.astype({"step": "Int64"})


def load_results(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """The DataFrame of a stored run's results.csv."""
    return run_table(score_run(folder))


def safe_csv(table: pd.DataFrame) -> str:
    """No cell or name of it runs as a formula."""
    safe = table.copy()
    for name in table.select_dtypes(["str", "object"]).columns:
        safe[name] = table[name].map(spreadsheet_text)
    return safe.to_csv(index=False, header=list(map(spreadsheet_text, table.columns)), lineterminator="\n")


def to_csv(table: pd.DataFrame) -> str:
    counts = [name for name in table.columns if name.startswith("n_") or name.endswith("_bytes")]
    return safe_csv(table.astype(dict.fromkeys(counts, "Int64")))

"""The report of one or more runs: the answer first, then the charts, every point, and how to repeat it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nearbench.base.text import figure, printable, share, size
from nearbench.report.charts import comparison_charts, series_styles
from nearbench.report.document import (
    Block,
    Chooser,
    Code,
    Download,
    Heading,
    Table,
    Text,
    to_html,
    write_document,
)
from nearbench.results.ranking import AIMS, LEVELS, Group, Row, cost, groups_of, level_name, speed
from nearbench.results.scores import COLUMNS, ScoredRun, score_run, to_csv
from nearbench.results.store import Store

_QUALITY_NAMES = {"accuracy": "Accuracy", "rmse": "RMSE"}


def quality_text(row: Row, quality: str) -> str:
    return (share if quality == "accuracy" else figure)(row[quality])


def _winners(group: Group) -> Table:
    quality = [group.quality] if group.quality else []
    header = ["By", "Recall", "Fastest", "Its recall", "Speed", "Over exact scan", "Memory", "Build"]
    rows: list[list[Any]] = []
    for aim in AIMS:
        for level in LEVELS:
            verdict = group.verdict(level, aim)
            if not verdict:
                rows.append([aim, level_name(level), "none reaches it", *[("–", 0)] * (5 + len(quality))])
                continue
            row, others = verdict.winner, [tied["name"] for tied in verdict.tied]
            tie = f"; tied with {', '.join(others[:2])}{f' and {len(others) - 2} more' * (len(others) > 2)}" * bool(
                others
            )
            figures = [
                share(row["recall"]),
                speed(row, aim),
                figure(verdict.speed_up) + "×" * bool(group.scan),
                size(row["index_bytes"]),
                f"{figure(row['build_s'])} s",
                *(quality_text(row, name) for name in quality),
            ]
            rows.append([aim, level_name(level), row["name"] + tie, *((text, 0) for text in figures)])
    return Table(header + [_QUALITY_NAMES[name] for name in quality], rows)


def _chooser(group: Group) -> Chooser:
    def offer(row: Row, aim: str) -> dict[str, Any]:
        middle, low, high = cost(row, aim)
        text = f"{row['name']} (recall {share(row['recall'])}, {speed(row, aim)}, {size(row['index_bytes'])})"
        return {"cost": middle, "low": low, "high": high, "text": printable(text)}

    return Chooser(
        [
            {
                "name": printable(row["name"]),
                "build": row["build"],
                "recall": row["recall"] + 1e-9,
                "bytes": row["index_bytes"],
            }
            | {aim: offer(row, aim) for aim in AIMS}
            for row in group.measured
        ]
    )


def remarks(row: Row) -> str:
    if row["status"] != "ok":
        return f"{row['status']}: {row['error']}" + (
            f" (log: {row['log']})" if pd.notna(row["log"]) and row["status"] != "unsupported" else ""
        )
    notes = ["timed while the machine was busy"] * bool(row["busy"])
    if abs(row["recall_single"] - row["recall"]) > 0.05 + row["n_latency_queries"] ** -0.5:
        notes.append(f"recall {share(row['recall_single'])} when queries come one at a time")
    return "; ".join(notes)


def _every_point(groups: list[Group]) -> Table:
    qualities = [name for name in _QUALITY_NAMES if any(group.quality == name for group in groups)]

    def ranged(row: Row, name: str) -> tuple[str, float]:
        spread = (row[f"{name}_high"] - row[f"{name}_low"]) / (2 * row[name])
        return figure(row[name]) + f" ±{spread:.1%}" * (row["status"] == "ok"), row[name]

    rows = [
        [
            *[group.short_title] * (len(groups) > 1),
            row["name"],
            (share(row["recall"]), row["recall"]),
            *((quality_text(row, name), row[name]) for name in qualities),
            ranged(row, "qps"),
            *((figure(row[name]), row[name]) for name in ("latency_p50_ms", "latency_p99_ms", "build_s")),
            *((size(row[name]), row[name]) for name in ("index_bytes", "peak_bytes")),
            (f"{row['n_queries']:,.0f}" if row["status"] == "ok" else "–", row["n_queries"]),
            remarks(row),
        ]
        for group in groups
        for row in group.rows
    ]
    header = [
        *["Dataset"] * (len(groups) > 1),
        "Index",
        "Recall",
        *(_QUALITY_NAMES[name] for name in qualities),
        "Queries/s",
    ]
    header += ["p50 ms", "p99 ms", "Build s", "Memory", "Peak", "Queries", "Notes"]
    remarked = any(row[-1] for row in rows)
    return Table(header[: None if remarked else -1], [row[: None if remarked else -1] for row in rows], sortable=True)


def _provenance(run: ScoredRun, several: bool) -> list[Block]:
    def distinct(column: str) -> str:
        return (
            ", ".join(sorted({item for cell in run.table[column].dropna() for item in cell.split("; ") if item}))
            or "none"
        )

    machines = [
        Text(f"Machine {m['id']}: {m['cpu']}, {m['cores']} cores, {size(m['memory_bytes'])}, {m['system']}.")
        for m in run.machines.values()
    ]
    return [
        *[Heading(run.name, 3)] * several,
        *machines,
        Text(f"Software: {distinct('versions')}. BLAS: {distinct('blas')}."),
        Text(f"Run at {run.manifest['started']} from this experiment, whose paths start at the output folder:"),
        Code(run.manifest["experiment"]),
    ]


def comparison_blocks(runs: list[ScoredRun]) -> list[Block]:
    groups, blocks = groups_of(runs), list[Block]()
    for tuned in (run.manifest["tuned"] for run in runs if "tuned" in run.manifest):
        blocks += [Heading("The tuner's choice"), Text(tuned["headline"], strong=True)]
        blocks += [*[Code(tuned["code"])] * bool(tuned["code"]), Table(["Build", "Outcome"], tuned["fates"])]
    blocks += [Text(note) for note in dict.fromkeys(note for run in runs for note in run.manifest["notes"])]
    for group in groups:
        blocks += [Heading(group.title), Text(group.advice(), strong=True)]
        blocks += [_winners(group), _chooser(group)] if group.measured else []
    styles = series_styles(groups)
    for group in (group for group in groups if group.measured):
        blocks += [Heading(f"Charts: {group.title}"), *comparison_charts(group, styles)]
    blocks += [
        Heading("Every point"),
        Text(
            "Bars and ± are 95% intervals, and overlapping intervals are a tie. In the charts, lines join each "
            "index's best trade-offs, and hollow marks use PCA; click a legend's entries to show only "
            "those. Queries counts those finished within the time bound."
        ),
        _every_point(groups),
        Download("results.csv", to_csv(pd.concat([run.table[COLUMNS] for run in runs]))),
        Heading("To repeat this"),
    ]
    return blocks + [block for run in runs for block in _provenance(run, len(runs) > 1)]


def _title(runs: list[ScoredRun]) -> str:
    return f"nearbench: {' + '.join(dict.fromkeys(run.manifest['title'] for run in runs))}"


def comparison_html(runs: list[ScoredRun]) -> str:
    return to_html(_title(runs), comparison_blocks(runs))


def write_report(
    folders: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
) -> Path:
    """Rebuild or merge the reports of stored runs and studies, as .html or .md. Return the file's path."""
    from nearbench.report.study import study_blocks

    given = [Path(folders)] if isinstance(folders, str | os.PathLike) else [Path(folder) for folder in folders]
    given = list({folder.resolve(): folder for folder in given}.values())
    studies = {folder: study for folder in given if (study := Store(folder).load("study", "latest"))}
    runs = [score_run(folder) for folder in given if folder not in studies or Store(folder).manifest(required=False)]
    if len({run.name for run in runs}) < len(runs):
        for number, run in enumerate(runs, 1):
            run.name = f"{run.name} {number}"
    blocks = comparison_blocks(runs) if runs else []
    blocks += [block for study in studies.values() for block in study_blocks(study)]
    title = _title(runs) if runs else f"nearbench: {' + '.join(study.facts['title'] for study in studies.values())}"
    path = Path(output) if output else (given[0] if len(given) == 1 else Path()) / "report.html"
    if len(given) == 1 and path.resolve() == (given[0] / "report.html").resolve():
        store = Store(given[0])
        with store.writing():
            return store.publish("report.html", to_html(title, blocks))
    write_document(path, title, blocks)
    return path

"""A run's verdict and a line for each index, for the terminal."""

from nearbench.base.text import figure, listed, percent
from nearbench.cli.terminal import show, show_table
from nearbench.report.advice import answer, on_single_queries
from nearbench.report.blocks import text_of
from nearbench.report.choices import by_merit
from nearbench.report.filters import Sweep, findings, sweeps_of
from nearbench.report.groups import Group, groups_of, quality_of
from nearbench.report.sections import findings_of, section_of
from nearbench.report.texts import remarks
from nearbench.results.result import Measured
from nearbench.results.scores import ScoredRun
from nearbench.workloads.filter import SHARE_SHORT

_MOST_POINTS = 10  # beyond this, each index gets one line
_ROUGHLY = "~"
_MOST_REMARKS = 3
_LONGEST_REMARK = 400


def _cells(group: Group, result: Measured) -> dict[str, str]:
    """By the name of their column."""
    answers = result.answers
    cells = {"recall": f"{_ROUGHLY if answers.is_partial else ''}{answers.recall.value:.3f}"}
    if group.quality == "accuracy":
        cells["acc."] = f"{answers.accuracy.value:.3f}"
    elif group.quality:
        cells[group.quality] = figure(quality_of(result, group.quality))
    if group.is_judged:
        cells["nDCG"] = f"{answers.relevance.ndcg.value:.3f}" if answers.relevance else "–"
    if group.is_filtered:
        cells["short"] = percent(answers.own[SHARE_SHORT])
    return cells | {
        "qps": figure(result.speed.qps.value),
        "p99 ms": f"{result.speed.latency_p99_ms.value:.3f}",
        "MB": f"{result.build.index_bytes / 1e6:,.1f}",
        "build": f"{result.build.build_s:.1f}s",
    }


def _show_points(group: Group) -> None:
    results = by_merit(group)
    heading = "index"
    if len(results) > _MOST_POINTS:
        heading = f"each index at its best, of {len(results)} points"
        firsts: dict[str, Measured] = {}
        for result in results:
            firsts.setdefault(result.point.index, result)
        results = [result for result in results if result in firsts.values() or result is group.scan]
    if section := section_of(group):
        table = section.table(group, results)
        places = [table.header.index(name) for name in section.in_brief]
        header = list(section.in_brief.values())[1:]
        rows = [[text_of(row[place]) for place in places] for row in table.rows]
    else:
        header = list(_cells(group, results[0]))
        rows = [[group.name(result), *_cells(group, result).values()] for result in results]
    show_table([heading, *header], rows, one_line_each=True)
    if not section and any(result.answers.is_partial for result in results):
        show(f"{_ROUGHLY} Scored on only some of the queries; the report says how many.")


def _show_remarks(group: Group) -> None:
    names_by_remark: dict[str, list[str]] = {}
    for result in sorted(group.results, key=lambda result: result.status in ("ok", "unsupported")):
        if remark := remarks(result):
            names_by_remark.setdefault(remark, []).append(group.name(result))
    for remark, names in list(names_by_remark.items())[:_MOST_REMARKS]:
        show(f"! {listed(names, 1)}: {remark[:_LONGEST_REMARK]}")
    if len(names_by_remark) > _MOST_REMARKS:
        show(f"! The report has {len(names_by_remark) - _MOST_REMARKS} more such notes.")


def _show_group(group: Group) -> None:
    found = answer(group)
    show(group.title, bold=True)
    show(" ".join([found.opening, *on_single_queries(group, found.choice), *findings_of(group)]))
    for caution in found.cautions:
        show(f"! {caution}")
    if group.measured:
        show()
        _show_points(group)
    _show_remarks(group)


def _show_sweep(sweep: Sweep) -> None:
    """Many filters would fill many screens, so each gets one line."""
    answers = [answer(case.group) for case in sweep.cases]
    show(sweep.title, bold=True)
    show(" ".join([*findings(sweep), *dict.fromkeys(caution for found in answers for caution in found.cautions)]))
    show()
    rows = []
    for case, found in zip(sweep.cases, answers, strict=True):
        winner = found.choice
        rows.append(
            [case.name, case.group.name(winner), figure(winner.speed.qps.value)] if winner else [case.name, "none", ""]
        )
    show_table(["filter", "fastest", "qps"], rows, text_columns=2, one_line_each=True)


def show_run(run: ScoredRun) -> None:
    groups = groups_of([run])
    sweeps = [sweep for sweep in sweeps_of(groups) if len(sweep.cases) > 1]
    alone = [group for group in groups if not any(group in sweep.groups for sweep in sweeps)]
    for group in alone:
        _show_group(group)
        show()
    for sweep in sweeps:
        _show_sweep(sweep)
        show()

"""A run's table and verdict, for the terminal."""

from nearbench.base.text import figure, listed, percent, share
from nearbench.cli.terminal import show, show_table
from nearbench.report.advice import busy_warning, standings
from nearbench.report.filters import findings, sweeps_of
from nearbench.report.groups import Group, groups_of
from nearbench.report.live_charts import representatives
from nearbench.report.sections import conclusion, section_of
from nearbench.report.texts import ndcg_texts, quality_text, remarks, speed_text
from nearbench.results.result import Measured
from nearbench.results.scores import ScoredRun
from nearbench.workloads.filter import FILTER_MS, SHARE_SHORT

_MOST_POINTS = 10  # beyond this, each index gets one line
_MOST_REMARKS = 60


def _filter_cells(result: Measured) -> list[str]:
    own = result.answers.own
    return [percent(own[SHARE_SHORT]), figure(own[FILTER_MS])] if result.is_filtered else []


def _show_points(group: Group) -> None:
    results = group.measured
    if len(results) > _MOST_POINTS:
        show(
            f"Each index's fastest point at recall 0.95, or else its most accurate; results.csv has all {len(results)}."
        )
        results = representatives(group)
    if section := section_of(group):
        table = section.table(group, results)
        texts = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in table.rows]
        places = [table.header.index(name) for name in section.in_brief]
        show_table(list(section.in_brief.values()), [[row[place] for place in places] for row in texts])
        return
    qualities = [group.quality] if group.quality else []
    rows = [
        [
            group.name(result),
            share(result.answers.recall.value),
            *(quality_text(result, quality) for quality in qualities),
            *(ndcg_texts(result)[:1] if group.is_judged else []),
            figure(result.speed.qps.value),
            f"{result.speed.latency_p50_ms.value:.3f}",
            f"{result.build.build_s:.2f}",
            f"{result.build.index_bytes / 1e6:,.1f}",
            f"{result.answers.n_queries:,}",
            *_filter_cells(result),
        ]
        for result in results
    ]
    of_filters = ["short", "prepare ms"] if group.is_filtered else []
    scores = [*qualities, *(["nDCG"] if group.is_judged else [])]
    show_table(["index", "recall", *scores, "qps", "p50 ms", "build s", "MB", "queries", *of_filters], rows)


def _show_remarks(group: Group) -> None:
    names_by_remark: dict[str, list[str]] = {}
    for result in group.results:
        if remark := remarks(result):
            names_by_remark.setdefault(remark, []).append(group.name(result))
    for remark, names in list(names_by_remark.items())[:_MOST_REMARKS]:
        show(f"! {listed(names, 1)}: {remark[:400]}")


def _show_winners(group: Group) -> None:
    rows = []
    for line in standings(group):
        cells = [line.excuse, "", ""]
        if line.verdict:
            name = group.name(line.verdict.winner)
            if line.verdict.tied:
                name += f" (tied with {len(line.verdict.tied)} more)"
            speed = speed_text(line.verdict.winner, line.objective).replace("queries/s", "qps")
            cells = [name, speed, f"{figure(line.speed_up)}x" if line.speed_up else "–"]
        rows.append([line.objective, line.level.removeprefix("≥ "), *cells])
    show_table(["by", "recall", "fastest", "speed", "vs scan"], rows, text_columns=3)


def show_run(run: ScoredRun) -> None:
    groups = groups_of([run])
    for group in groups:
        show(group.title, bold=True)
        show(conclusion(group), bold=True)
        show()
        if group.measured:
            _show_points(group)
        _show_remarks(group)
        show()
        if group.measured and not busy_warning(group.measured):
            _show_winners(group)
            show()
    for sweep in sweeps_of(groups):
        show(sweep.title, bold=True)
        show(" ".join(findings(sweep)))
        show()

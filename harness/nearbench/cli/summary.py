"""A run's verdict and table, for the terminal."""

from nearbench.base.text import figure, share
from nearbench.cli.terminal import show, show_table
from nearbench.report.charts import pareto_front
from nearbench.report.comparison import quality_text, remarks
from nearbench.results.ranking import AIMS, LEVELS, Group, groups_of, level_name, speed
from nearbench.results.scores import ScoredRun

_MOST_ROWS = 60


def _show_points(group: Group) -> None:
    rows = group.measured
    if len(rows) > _MOST_ROWS:
        rows = pareto_front(rows, "qps", 1)[:_MOST_ROWS]
        show(f"The best trade-offs of {len(group.measured)} points; results.csv has them all.")
    quality = [group.quality] if group.quality else []
    show_table(
        ["index", "recall", *quality, "qps", "p50 ms", "build s", "MB", "queries"],
        [
            [
                row["name"], share(row["recall"]), *(quality_text(row, name) for name in quality), figure(row["qps"]),
                f"{row['latency_p50_ms']:.3f}", f"{row['build_s']:.2f}", f"{row['index_bytes'] / 1e6:,.1f}",
                f"{row['n_queries']:,.0f}",
            ]
            for row in rows
        ],
    )  # fmt: skip


def _show_winners(group: Group) -> None:
    rows = []
    for aim in AIMS:
        for level in LEVELS:
            cells = ["none reaches it", "", ""]
            if verdict := group.verdict(level, aim):
                tie = f" (tied with {len(verdict.tied)} more)" * bool(verdict.tied)
                gain = figure(verdict.speed_up) + "x" * bool(group.scan)
                cells = [
                    verdict.winner["name"] + tie,
                    speed(verdict.winner, aim).replace("queries/s", "qps"),
                    gain,
                ]
            rows.append([aim, level_name(level).replace("≥ ", ""), *cells])
    show_table(["by", "recall", "fastest", "speed", "vs scan"], rows, text_columns=3)


def show_run(run: ScoredRun) -> None:
    for group in groups_of([run]):
        show(group.title, bold=True)
        if group.measured:
            _show_points(group)
        remarked: dict[str, list[str]] = {}
        for row in group.rows:
            remarked.setdefault(remarks(row), []).append(row["name"])
        for remark, names in [item for item in remarked.items() if item[0]][:_MOST_ROWS]:
            show(f"! {names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {remark[:400]}")
        show()
        if group.measured:
            _show_winners(group)
            show()
        show(group.advice(), bold=True)
        show()

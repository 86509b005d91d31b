"""The section of a report on one load test."""

from nearbench.base.text import figure, listed, share
from nearbench.report.blocks import Block, Cell, Charts, Number, PointName, Table, Text
from nearbench.report.choices import REPRESENTING, representatives
from nearbench.report.groups import Group
from nearbench.report.live_charts import phase_chart, recall_chart, table_of_representatives
from nearbench.report.styles import Styles
from nearbench.report.vega import number_axis
from nearbench.results.result import Measured
from nearbench.workloads import load

_ONE_CORE = 0.85, 1.15
_MOST_NAMED = 6
IN_BRIEF = {
    "Index": "index",
    "Recall": "recall",
    "Highest rate": "load qps",
    "Interval": "95% interval",
    "Capacity": "capacity",
    "Cores at capacity": "cores",
}


def _is_held_to_one_core(result: Measured) -> bool:
    could_use_more = min(result.point.threads, result.point.workload_settings["clients"]) > 1
    is_here = result.build.memory_method != "server"
    return could_use_more and is_here and _ONE_CORE[0] < result.speed.cpu_per_wall < _ONE_CORE[1]


def findings(group: Group) -> list[str]:
    results = representatives(group)
    sentences = []
    if names := [group.family(result) for result in results if _is_held_to_one_core(result)]:
        sentences.append(
            f"With every client busy, only one core was at work for {listed(names, _MOST_NAMED)}. "
            "That is the sign of a search that holds the GIL; more processes would serve more."
        )
    if names := [group.family(result) for result in results if load.is_near_ceiling(result.answers, result.speed.rate)]:
        sentences.append(
            f"The rate of {listed(names, _MOST_NAMED)} is near the ceiling of the harness itself, so it may be higher."
        )
    return sentences


def table(group: Group, results: list[Measured]) -> Table:
    header = ["Index", "Recall", "Highest rate", "Interval", "Capacity", "Cores at capacity", "Worst, ms", "Errors"]
    rows: list[list[Cell]] = []
    for result in results:
        own = result.answers.own
        rate = result.speed.rate
        figures = own[load.CAPACITY_QPS], result.speed.cpu_per_wall, own[load.WORST_MS], own[load.LOAD_ERRORS]
        rows.append(
            [
                PointName(group.name(result)),
                Number(share(result.answers.recall.value), result.answers.recall.value),
                Number(figure(rate.value), rate.value),
                Number(f"{figure(rate.low)} to {figure(rate.high)}", rate.low),
                *(Number(figure(value), value) for value in figures),
            ]
        )
    return Table(header, rows, sortable=True)


def blocks(group: Group, styles: Styles) -> list[Block]:
    workload = group.measured[0].workload
    assert isinstance(workload, load.Load)
    rate = number_axis("Rate", "Arrivals a second", log=True)
    latency = number_axis("ms", "p99 latency, ms", log=True)
    limit = {
        "data": {"values": [{"ms": 1000 * workload.limit_s}]},
        "mark": {"type": "rule", "strokeDash": [4, 4]},
        "encoding": {"y": latency},
    }
    cores = number_axis("Cores", "CPU seconds each second")
    recall = number_axis("Recall", "Recall")
    specs = {
        "Latency against the rate": phase_chart(
            group, styles, rate, latency, lambda at: (at.rate, at.latency_p99_ms), limit
        ),
        "CPU use against the rate": phase_chart(group, styles, rate, cores, lambda at: (at.rate, at.cpu_per_wall)),
        "Recall against the rate": phase_chart(group, styles, rate, recall, lambda at: (at.rate, at.recall.value)),
    }
    if any(result.speed.rate.value for result in group.measured):
        specs = {
            "Recall against the highest rate": recall_chart(
                group, styles, "Highest rate, queries a second", higher_is_better=True
            )
        } | specs
    explanation = (
        f"The table and the lines against the rate show {REPRESENTING}. "
        f"Queries arrive at random, and each is timed from "
        f"when it was due. The highest rate is the one at which 99 in 100 end within {workload.p99}. Capacity is the "
        "rate when every client always has a query to send. Worst is the longest wait at any rate that was tried."
    )
    return [table_of_representatives(group, table), Text(explanation), Charts(specs)]

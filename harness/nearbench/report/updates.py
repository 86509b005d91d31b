"""The section of a report on one runbook."""

from nearbench.base.text import figure, listed, percent, share, size
from nearbench.report.advice import WORTHWHILE
from nearbench.report.blocks import Block, Cell, Charts, Number, PointName, Table, Text
from nearbench.report.choices import REPRESENTING, representatives
from nearbench.report.groups import Group
from nearbench.report.live_charts import phase_chart, recall_chart, table_of_representatives
from nearbench.report.styles import Styles
from nearbench.report.vega import number_axis
from nearbench.results.ranking import USUAL_GOAL
from nearbench.results.result import Measured
from nearbench.worker.job import MEMORY_RESOLUTION
from nearbench.workloads import updates

_NOTABLE_LOSS = 0.01
_MOST_NAMED = 4
IN_BRIEF = {
    "Index": "index",
    "Updates": "updates",
    "Runbook, s": "total s",
    "Inserts/s": "inserts/s",
    "Recall": "recall",
    "Last": "last",
    "Fresh": "fresh",
}


def _is_rebuilt(result: Measured) -> bool:
    return result.answers.own[updates.UPDATE_METHOD] == updates.REBUILT


def _rebuilding_s(result: Measured) -> float:
    """For a build at every checkpoint, if a build's time follows its rows."""
    live = [phase.n_live for phase in result.answers.phases[:-1]]
    return result.answers.own[updates.REBUILD_S] * sum(live) / live[-1]


def _on_rebuilding(group: Group, results: list[Measured]) -> list[str]:
    sentences = []
    qualified = [result for result in results if USUAL_GOAL.allows(result)]
    if rebuilt := [result for result in qualified if _is_rebuilt(result)]:
        slower = [group.family(each) for each in qualified[qualified.index(rebuilt[0]) :] if not _is_rebuilt(each)]
        if slower:
            sentences.append(
                f"Rebuilding {group.family(rebuilt[0])} before each search is simply better than updating "
                f"{listed(slower, _MOST_NAMED)}."
            )
    costly = [
        f"{group.family(result)} ({figure(changing_s)} s against about {figure(_rebuilding_s(result))} s)"
        for result in results
        if not _is_rebuilt(result)
        and (changing_s := result.answers.own[updates.CHANGING_S]) > WORTHWHILE * _rebuilding_s(result)
    ]
    if costly:
        sentences.append(f"Updates cost more than rebuilding at every checkpoint for {listed(costly, _MOST_NAMED)}.")
    return sentences


def _on_ageing(group: Group, results: list[Measured]) -> list[str]:
    losses = []
    swollen = []
    for result in results:
        own = result.answers.own
        if (loss := own[updates.RECALL_REBUILT] - own[updates.RECALL_LAST]) > _NOTABLE_LOSS:
            losses.append(f"{group.family(result)} (by {loss:.3f})")
        growth = own[updates.LAST_BYTES] / max(own[updates.REBUILT_BYTES], MEMORY_RESOLUTION)
        if growth > WORTHWHILE and own[updates.REBUILT_BYTES] > 2 * MEMORY_RESOLUTION:
            swollen.append(f"{group.family(result)} ({growth:.1f} times)")
    sentences = [f"Recall ends below a fresh build's for {listed(losses, _MOST_NAMED)}."] if losses else []
    if swollen:
        sentences.append(f"Memory ends well above a fresh build's for {listed(swollen, _MOST_NAMED)}.")
    return sentences


def findings(group: Group) -> list[str]:
    results = representatives(group)
    return _on_rebuilding(group, results) + _on_ageing(group, results)


def table(group: Group, results: list[Measured]) -> Table:
    header = ["Index", "Updates", "Runbook, s", "Inserts/s", "Deletes/s", "Recall", "Last", "Fresh", "Unfindable"]
    rows: list[list[Cell]] = []
    for result in results:
        own = result.answers.own
        speeds = 1 / result.speed.rate.value, own[updates.INSERT_PER_S], own[updates.DELETE_PER_S]
        recalls = result.answers.recall.value, own[updates.RECALL_LAST], own[updates.RECALL_REBUILT]
        rows.append(
            [
                PointName(group.name(result)),
                own[updates.UPDATE_METHOD],
                *(Number(figure(value), value) for value in speeds),
                *(Number(share(value), value) for value in recalls),
                Number(percent(own[updates.SHARE_UNFINDABLE]), own[updates.SHARE_UNFINDABLE]),
                *(Number(size(own[key]), own[key]) for key in (updates.LAST_BYTES, updates.REBUILT_BYTES)),
            ]
        )
    return Table([*header, "Last memory", "Fresh memory"], rows, sortable=True)


def blocks(group: Group, styles: Styles) -> list[Block]:
    step = number_axis("Step", "Step of the runbook")
    recall = number_axis("Recall", "Recall")
    throughput = number_axis("Speed", "Queries a second, in one batch", log=True)
    memory = number_axis("MB", "Index size, MB", log=True)
    specs = {
        "Recall against the time for the runbook": recall_chart(
            group, styles, "Seconds for the runbook", higher_is_better=False
        ),
        "Recall at each checkpoint": phase_chart(
            group, styles, step, recall, lambda phase: (phase.step, phase.recall.value)
        ),
        "Throughput at each checkpoint": phase_chart(
            group, styles, step, throughput, lambda phase: (phase.step, phase.qps)
        ),
        "Memory at each checkpoint": phase_chart(
            group, styles, step, memory, lambda phase: (phase.step, phase.index_bytes / 1e6)
        ),
    }
    explanation = (
        f"The table and the checkpoints show {REPRESENTING}. "
        "A runbook's time is that of its first build, its changes, and "
        "one batch of all the queries at each checkpoint. An index that cannot make a change itself is built again "
        "before the next search, and is charged for it. Recall is the mean over the checkpoints. Last is the last of "
        "them, and fresh is a new build of the same rows. Unfindable is the share of the live rows that their own "
        "vector does not find at the end."
    )
    return [table_of_representatives(group, table), Text(explanation), Charts(specs)]

"""The start of a group's section: its answer, the code for it, and the winner at each recall."""

from nearbench.base.text import figure, listed, share
from nearbench.report.advice import answer, busy_warning, full_name, on_single_queries
from nearbench.report.blocks import (
    NO_FIGURE,
    Alternative,
    Alternatives,
    Block,
    Cell,
    Code,
    Number,
    PointName,
    Table,
    Tag,
    Text,
)
from nearbench.report.choices import candidates
from nearbench.report.groups import QUALITY_NAMES, Group
from nearbench.report.sections import findings_of
from nearbench.report.texts import memory_text, outline, quality_text, speed_text
from nearbench.results.code import code_for
from nearbench.results.goal import Goal
from nearbench.results.ranking import REPORT_GOALS, USUAL_GOAL, USUAL_RECALL, is_rankable, ranked, verdict
from nearbench.results.result import Measured

_TIES_NAMED = 2
# Ties lie next to each other in the order of cost, so they are looked for only this far.
_TIES_WITHIN = 12
_USES = {"throughput": "batches", "latency": "single queries"}


def _rankable(group: Group, goal: Goal) -> list[Measured]:
    return [result for result in ranked(group.measured, goal) if is_rankable(result, goal)]


def _tie_text(group: Group, result: Measured, order: list[Measured], goal: Goal) -> str:
    place = order.index(result)
    found = verdict(order[place : place + _TIES_WITHIN] if place else order, goal)
    return listed([group.name(tied) for tied in found.tied], _TIES_NAMED) if found else ""


def _figures(group: Group, result: Measured, goal: Goal) -> list[Cell]:
    speed_up = group.speed_up(result, goal)
    return [
        Number(share(result.answers.recall.value)),
        Number(speed_text(result, goal.objective)),
        Number(f"{figure(speed_up)}×") if speed_up else NO_FIGURE,
        Number(f"{figure(result.speed.latency_p99_ms.value)} ms"),
        Number(memory_text(result)),
        Number(f"{figure(result.build.build_s)} s"),
        *([Number(quality_text(result, quality))] if (quality := group.quality) else []),
    ]


def _winners(group: Group) -> Table:
    """For each line, a row for every point that the reader's limits could make its winner."""
    figure_names = ["Its recall", "Speed", "Over exact scan", "p99", "Memory", "Build"]
    if quality := group.quality:
        figure_names.append(QUALITY_NAMES[quality])
    table = Table(["For", "Fastest", *figure_names, "Ties with"], [], as_cards=True)
    for goal in (goal for goal in REPORT_GOALS if goal.objective in group.objectives):
        use = f"{_USES[goal.objective]}, " if len(group.objectives) > 1 else ""
        line = use + ("recall 1" if goal.recall == 1 else f"recall ≥ {goal.recall:g}")
        order = _rankable(group, goal)
        for result in candidates(group, order):
            ties = _tie_text(group, result, order, goal)
            table.rows.append([line, PointName(group.name(result)), *_figures(group, result, goal), ties])
            table.tags.append(Tag(group.number(result), line))
        excuse = "the machine was busy" if not order and ranked(group.measured, goal) else "none reaches it"
        table.rows.append([line, excuse, *(NO_FIGURE for _ in figure_names), ""])
        table.tags.append(Tag(None, line))
    return table


def _under_limits(group: Group) -> Alternatives:
    alternatives = []
    for objective in group.objectives:
        use = f"For {_USES[objective]}, use" if len(group.objectives) > 1 else "Use"
        for result in candidates(group, _rankable(group, Goal(objective))):
            text = f"{use} {full_name(group, result)}: {outline(result)}."
            code = code_for(result) if objective == USUAL_GOAL.objective else ""
            alternatives.append(Alternative(Tag(group.number(result), objective), text, code))
    alternatives.append(Alternative(Tag(None, USUAL_GOAL.objective), "No measured point meets these limits.", ""))
    return Alternatives(alternatives, USUAL_RECALL)


def verdict_blocks(group: Group) -> list[Block]:
    found = answer(group)
    blocks: list[Block] = [Text(found.opening, "lead"), *(Text(caution, "caution") for caution in found.cautions)]
    if not group.measured:
        return blocks
    if notes := on_single_queries(group, found.choice) + findings_of(group):
        blocks.append(Text(" ".join(notes)))
    if not busy_warning(group.measured):
        blocks.append(_under_limits(group))
    if named := found.choice or found.closest:
        blocks.append(Code(code_for(named), f"To use {full_name(group, named)}:", gives_way_to_limits=True))
    return [*blocks, _winners(group)]


def summary(groups: list[Group]) -> list[Block]:
    """The first group's answer, and a line for each group."""
    table = Table(
        ["Measured on", "Use", "Recall", "Speed", "Over exact scan", "p99", "Memory", "Build"], [], as_cards=True
    )
    figure_count = len(table.header) - 2
    for slot, group in enumerate(groups):
        for result in candidates(group, _rankable(group, USUAL_GOAL)):
            figures = _figures(group, result, USUAL_GOAL)[:figure_count]
            table.rows.append([group.short_title, PointName(group.name(result)), *figures])
            table.tags.append(Tag(group.number(result), str(slot)))
        table.rows.append([group.short_title, "none; see its section", *(NO_FIGURE for _ in range(figure_count))])
        table.tags.append(Tag(None, str(slot)))
    first = answer(groups[0])
    weakeners = [shortfall for group in groups for shortfall in group.shortfalls]
    weakeners += filter(None, [busy_warning([result for group in groups for result in group.measured])])
    return [
        Text(f"On {groups[0].title_without_workload}: {first.opening}", "lead"),
        *(Text(words, "caution") for words in dict.fromkeys(first.cautions + weakeners)),
        Text(
            f"This is the fastest index with recall of at least {USUAL_RECALL:g} in each case. "
            "A case's own section has its runner-up, its ties, what weakens it, and the code."
        ),
        table,
    ]

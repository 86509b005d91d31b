"""The report of one or more runs: the answer first, then the charts, every point, and how to repeat it."""

from collections.abc import Iterable

from nearbench.base.intervals import Estimate
from nearbench.base.text import figure, listed, percent, printable, share, size
from nearbench.report.advice import advised, busy_warning, standings
from nearbench.report.charts import comparison_charts, series_styles
from nearbench.report.document import (
    NO_FIGURE,
    Block,
    Cell,
    Choice,
    Chooser,
    Code,
    Download,
    Heading,
    Number,
    Table,
    Text,
)
from nearbench.report.filter_charts import sweep_blocks
from nearbench.report.filters import sweeps_of
from nearbench.report.groups import QUALITY_NAMES, Group, Quality, groups_of, quality_of
from nearbench.report.sections import conclusion, section_of
from nearbench.report.shrinking import NDCG_FIGURES, ndcg_cells, shrinking_blocks
from nearbench.report.texts import memory_text, quality_text, remarks, speed_text
from nearbench.results.code import code_for
from nearbench.results.goal import RECALL_ROUNDING, Goal
from nearbench.results.manifest import Tuning
from nearbench.results.ranking import is_rankable, possible_winners, ranked, ties_with
from nearbench.results.result import Measured, Result
from nearbench.results.scores import ScoredRun
from nearbench.results.table import results_table, to_csv
from nearbench.workloads.filter import FILTER_MS, SHARE_SHORT

_TIES_NAMED = 2
_FILTER_FIGURES = ("Short answers", "Preparing a filter, ms")


def _winners(group: Group) -> Table:
    header = ["By", "Recall", "Fastest", "Its recall", "Speed", "Over exact scan", "Memory", "Build"]
    quality = group.quality
    if quality:
        header.append(QUALITY_NAMES[quality])
    rows = []
    for line in standings(group):
        row: list[Cell] = [line.objective, line.level]
        if line.verdict:
            winner = line.verdict.winner
            row.append(group.name(winner) + _tie_text([group.name(tied) for tied in line.verdict.tied]))
            row += [
                Number(share(winner.answers.recall.value)),
                Number(speed_text(winner, line.objective)),
                Number(f"{figure(line.speed_up)}×") if line.speed_up else NO_FIGURE,
                Number(memory_text(winner)),
                Number(f"{figure(winner.build.build_s)} s"),
            ]
            if quality:
                row.append(Number(quality_text(winner, quality)))
        else:
            row.append(line.excuse)
            row += [NO_FIGURE for _ in header[len(row) :]]
        rows.append(row)
    return Table(header, rows)


def _tie_text(names: list[str]) -> str:
    return f"; tied with {listed(names, _TIES_NAMED)}" if names else ""


def _chooser(group: Group) -> Chooser:
    """The page only filters these by the reader's limits. The ranking and the ties are worked out here."""
    choices = {}
    for objective in group.objectives:
        goal = Goal(objective)
        order = [result for result in ranked(group.measured, goal) if is_rankable(result, goal)]
        places = {result: place for place, result in enumerate(order)}
        contenders = set(possible_winners(order))
        choices[objective] = [
            Choice(
                name=printable(group.name(result)),
                figures=(
                    f"recall {share(result.answers.recall.value)}, {speed_text(result, objective)}, "
                    f"{memory_text(result)}"
                ),
                # A limit that is copied from the table must admit its own row.
                recall=max(result.answers.recall.value, float(share(result.answers.recall.value))) + RECALL_ROUNDING,
                bytes=min(result.build.sure_bytes, round(float(f"{result.build.sure_bytes:.3g}"))),
                ties=[places[tied] for tied in ties_with(result, order, goal)] if result in contenders else [],
            )
            for result in order
        ]
    return Chooser(choices)


def _code_blocks(group: Group) -> list[Block]:
    blocks: list[Block] = []
    if group.measured[0].point.workload == "search":
        for result in advised(group):
            name = f"the exact scan, {group.name(result)}" if result is group.scan else group.name(result)
            blocks += [Text(f"To use {name}:"), Code(code_for(result))]
    return blocks


def _with_spread(estimate: Estimate) -> Number:
    spread = (estimate.high - estimate.low) / (2 * estimate.value)
    return Number(f"{figure(estimate.value)} ±{spread:.1%}", estimate.value)


def _filter_figures(result: Measured) -> list[Cell]:
    if not result.is_filtered:
        return [NO_FIGURE for _ in _FILTER_FIGURES]
    own = result.answers.own
    return [Number(percent(own[SHARE_SHORT]), own[SHARE_SHORT]), Number(figure(own[FILTER_MS]), own[FILTER_MS])]


def _figures(result: Measured, qualities: list[Quality], with_filters: bool) -> list[Cell]:
    recall = result.answers.recall.value
    times = result.speed.latency_p50_ms.value, result.speed.latency_p99_ms.value, result.build.build_s
    return [
        Number(share(recall), recall),
        *(Number(quality_text(result, quality), quality_of(result, quality)) for quality in qualities),
        _with_spread(result.speed.qps),
        *(Number(figure(time), time) for time in times),
        *(Number(size(count), count) for count in (result.build.index_bytes, result.build.peak_bytes)),
        Number(f"{result.answers.n_queries:,}", result.answers.n_queries),
        *(_filter_figures(result) if with_filters else []),
    ]


def _every_point(groups: list[Group]) -> Table:
    qualities = [quality for quality in QUALITY_NAMES if any(group.quality == quality for group in groups)]
    figure_names = ["Recall", *(QUALITY_NAMES[quality] for quality in qualities), "Queries/s"]
    figure_names += ["p50 ms", "p99 ms", "Build s", "Memory", "Peak", "Queries"]
    with_filters = any(group.is_filtered for group in groups)
    if with_filters:
        figure_names += _FILTER_FIGURES
    is_judged = any(group.is_judged for group in groups)
    if is_judged:
        figure_names += NDCG_FIGURES
    has_disk = any(result.build.disk_bytes for group in groups for result in group.measured)
    if has_disk:
        figure_names.append("Disk")
    has_remarks = any(remarks(result) for group in groups for result in group.results)

    def cells(group: Group, result: Result) -> list[Cell]:
        row: list[Cell] = [group.short_title] if len(groups) > 1 else []
        row.append(group.name(result))
        if isinstance(result, Measured):
            row += _figures(result, qualities, with_filters)
            if is_judged:
                row += ndcg_cells(result)
            if has_disk:
                disk_bytes = result.build.disk_bytes
                row.append(Number(size(disk_bytes), disk_bytes) if disk_bytes else NO_FIGURE)
        else:
            row += [NO_FIGURE for _ in figure_names]
        if has_remarks:
            row.append(remarks(result))
        return row

    header = ["Dataset", "Index", *figure_names] if len(groups) > 1 else ["Index", *figure_names]
    if has_remarks:
        header.append("Notes")
    return Table(header, [cells(group, result) for group in groups for result in group.results], sortable=True)


def _distinct(items: Iterable[str]) -> str:
    return ", ".join(sorted(set(items) - {""})) or "none"


def _command(tuning: Tuning | None) -> str:
    if not tuning:
        return "nearbench run repeat.toml --out repeated"
    flags = "".join(f" --{limit.flag} {limit.value}" for limit in tuning.limits)
    return f"nearbench tune repeat.toml{flags} --out repeated"


def _provenance(run: ScoredRun) -> list[Block]:
    blocks: list[Block] = []
    for machine in dict.fromkeys(result.machine for result in run.results):
        hardware = f"{machine.cpu}, {machine.cores} cores, {size(machine.memory_bytes)}, {machine.system}"
        blocks.append(Text(f"Machine {machine.id}: {hardware}."))
    software = [result.software for result in run.results]
    versions = _distinct(f"{name} {version}" for each in software for name, version in each.versions.items())
    blas = _distinct(kernel for each in software for kernel in each.blas.split("; "))
    return [
        *blocks,
        Text(f"Software: {versions}. BLAS: {blas}."),
        Text(f"Run at {run.manifest.started} from this experiment, whose paths start at the output folder:"),
        Code(run.manifest.experiment),
        Text("Save it in that folder as repeat.toml, and run this there:"),
        Code(_command(run.manifest.tuning)),
    ]


def _tuners_choice(tuning: Tuning) -> list[Block]:
    blocks: list[Block] = [Heading("The tuner's choice"), Text(tuning.headline, strong=True)]
    if tuning.limits:
        blocks.append(Text(f"The goal: {'; '.join(limit.words for limit in tuning.limits)}."))
    if tuning.code:
        blocks.append(Code(tuning.code))
    if tuning.library_code:
        blocks += [Text("The same with the library alone:"), Code(tuning.library_code)]
    return [*blocks, Table(["Build", "Outcome"], [list(fate) for fate in tuning.fates])]


def comparison_blocks(runs: list[ScoredRun]) -> list[Block]:
    groups = groups_of(runs)
    blocks: list[Block] = []
    for run in runs:
        if shortfall := run.shortfall():
            blocks.append(Text(f"{run.name}: {shortfall}" if len(runs) > 1 else shortfall, strong=True))
        if run.manifest.tuning:
            blocks += _tuners_choice(run.manifest.tuning)
    blocks += [Text(note) for note in dict.fromkeys(note for run in runs for note in run.manifest.notes)]
    # The tuner's points were chosen under the user's limits, and a second verdict would ignore those.
    tuned = {result for run in runs if run.manifest.command == "tune" for result in run.results}
    judged = [group for group in groups if not tuned.issuperset(group.results)]
    sweeps = sweeps_of(judged)
    for sweep in sweeps:
        blocks += sweep_blocks(sweep)
    for group in judged:
        blocks += [Heading(group.title), Text(conclusion(group), strong=True)]
        if group.measured:
            blocks.append(_winners(group))
        if group.measured and not busy_warning(group.measured):
            blocks += [_chooser(group), *_code_blocks(group)]
    for group in judged:
        blocks += shrinking_blocks(group)
    styles = series_styles(groups)
    for group in groups:
        if section := section_of(group):
            blocks += [Heading(f"In detail: {group.title}"), *section.blocks(group)]
        elif group.measured:
            # Memory and build time are the same under every filter, so only the first shows them.
            in_brief = any(group is other for sweep in sweeps for other in sweep.groups[1:])
            blocks += [Heading(f"Charts: {group.title}"), *comparison_charts(group, styles, in_brief)]
    blocks += [
        Heading("Every point"),
        Text(
            "Recall is the share of the true k nearest rows that an index finds. Accuracy is the share of queries "
            "whose neighbours vote for the right label. The exact scan is the index linear, and 'over exact scan' "
            "is a speed as a multiple of its speed."
        ),
        Text(
            "Bars and ± are 95% intervals, and for speeds they allow for the drift between runs. Points that were "
            "timed in turns share that drift, so two may differ though their bars overlap. "
            "In the charts, lines join each index's best trade-offs, and hollow marks use PCA. In a large field, "
            "only the fastest indexes have a colour. "
            "Click a legend's entries to show only those, in every chart beside it. "
            "Queries counts those finished within the time bound."
        ),
        _every_point(groups),
        Download("results.csv", to_csv(results_table([result for run in runs for result in run.results]))),
        Heading("To repeat this"),
    ]
    for run in runs:
        if len(runs) > 1:
            blocks.append(Heading(run.name, 3))
        blocks += _provenance(run)
    return blocks

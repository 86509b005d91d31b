"""The report of one or more runs: the answer first, then the charts, every point, and how to repeat it."""

from nearbench.report.blocks import Block, Code, Contents, Download, Heading, Table, Text
from nearbench.report.charts import comparison_charts
from nearbench.report.filter_charts import sweep_blocks
from nearbench.report.filters import sweeps_of
from nearbench.report.groups import Group, groups_of
from nearbench.report.points import controls, every_point
from nearbench.report.provenance import provenance
from nearbench.report.sections import section_of
from nearbench.report.shrinking import shrinking_blocks
from nearbench.report.styles import Styles, report_styles
from nearbench.report.verdicts import summary, verdict_blocks
from nearbench.results.manifest import Tuning
from nearbench.results.scores import ScoredRun
from nearbench.results.table import results_table, to_csv

_WORDS = (
    "Recall is the share of the true k nearest rows that an index finds. The exact scan is the index linear, which "
    "reads every row and finds them all; 'over exact scan' is a speed as a multiple of its speed. p99 is the time "
    "within which 99 queries in 100 end."
)
_ON_ACCURACY = "Accuracy is the share of queries whose neighbours vote for the right label."
_ON_CHARTS = (
    "In the charts, lines join each index's best trade-offs, and hollow marks use PCA. Bars and ± are 95% intervals, "
    "and for speeds they allow for the drift between runs. Points that were timed in turns share that drift, so two "
    "may differ though their bars overlap. Queries counts those that a point answered in its time."
)


def _tuners_choice(tuning: Tuning) -> list[Block]:
    blocks: list[Block] = [Heading("The tuner's choice"), Text(tuning.headline, "lead")]
    if tuning.limits:
        blocks.append(Text(f"The goal: {'; '.join(limit.words for limit in tuning.limits)}."))
    if tuning.library_code:
        blocks.append(Code(tuning.library_code, "With the library alone:"))
    if tuning.code:
        blocks.append(Code(tuning.code, "With nearbench, on every row of the source:"))
    return [*blocks, Table(["Build", "Outcome"], [list(fate) for fate in tuning.fates], as_cards=True)]


def _details(group: Group, styles: Styles, in_brief: bool) -> list[Block]:
    if section := section_of(group):
        return section.blocks(group, styles)
    return list(comparison_charts(group, styles, in_brief)) if group.measured else []


def comparison_blocks(runs: list[ScoredRun]) -> list[Block]:
    groups = groups_of(runs)
    styles = report_styles(groups)
    words = Text(f"{_WORDS} {_ON_ACCURACY}" if any(group.quality == "accuracy" for group in groups) else _WORDS)
    # The tuner's points were chosen under the user's limits, and a second verdict would ignore those.
    tuned = {result for run in runs if run.manifest.tuning for result in run.results}
    judged = [group for group in groups if not tuned.issuperset(group.results)]
    blocks: list[Block] = [controls(groups, styles)] if groups else []
    for run in runs:
        if run.manifest.tuning:
            blocks += _tuners_choice(run.manifest.tuning)
        if (shortfall := run.shortfall()) and not run.results:
            blocks.append(Text(shortfall, "lead"))
    if len(judged) > 1:
        blocks += [Heading("Summary"), *summary(judged), words, Contents()]
    sweeps = sweeps_of(judged)
    for sweep in sweeps:
        if len(sweep.cases) > 1:
            blocks += sweep_blocks(sweep, styles)
    for group in groups:
        blocks.append(Heading(group.title, in_contents=group.short_title))
        if group in judged:
            blocks += verdict_blocks(group)
        if len(judged) <= 1 and group is groups[0]:
            blocks.append(words)
        # Memory and build time are the same under every filter, so only the first shows them.
        blocks += _details(group, styles, in_brief=any(group in sweep.groups[1:] for sweep in sweeps))
        if group in judged:
            blocks += shrinking_blocks(group)
    blocks += [
        Heading("Every point"),
        Text(_ON_CHARTS),
        every_point(groups),
        Download("results.csv", to_csv(results_table([result for run in runs for result in run.results]))),
        Heading("To repeat this"),
        *(Text(note) for note in dict.fromkeys(note for run in runs for note in run.manifest.notes)),
    ]
    for run in runs:
        if len(runs) > 1:
            blocks.append(Heading(run.name, 3))
        blocks += provenance(run)
    return blocks

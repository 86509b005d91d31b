"""The workloads that have a section of their own, in place of the charts of plain search."""

from collections.abc import Callable
from dataclasses import dataclass

from nearbench.report import load, updates
from nearbench.report.advice import busy_warning
from nearbench.report.blocks import Block, Table
from nearbench.report.groups import Group
from nearbench.report.styles import Styles
from nearbench.results.result import Measured
from nearbench.workloads.load import Load
from nearbench.workloads.updates import Updates


@dataclass(frozen=True)
class Section:
    findings: Callable[[Group], list[str]]
    table: Callable[[Group, list[Measured]], Table]
    blocks: Callable[[Group, Styles], list[Block]]
    in_brief: dict[str, str]  # the table's columns that a terminal has room for, with their names there


_SECTIONS = {
    Updates.kind: Section(updates.findings, updates.table, updates.blocks, updates.IN_BRIEF),
    Load.kind: Section(load.findings, load.table, load.blocks, load.IN_BRIEF),
}


def section_of(group: Group) -> Section | None:
    return _SECTIONS.get(group.measured[0].point.workload) if group.measured else None


def findings_of(group: Group) -> list[str]:
    section = section_of(group)
    return section.findings(group) if section and not busy_warning(group.measured) else []

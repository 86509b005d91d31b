"""Results arranged for a reader: the groups that share a chart, with names to show."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from nearbench.index.settings import requirements_text
from nearbench.results.goal import Goal
from nearbench.results.manifest import Manifest
from nearbench.results.ranking import comparable
from nearbench.results.result import Measured, Result
from nearbench.results.scores import ScoredRun

Quality = Literal["accuracy", "rmse"]
QUALITY_NAMES: dict[Quality, str] = {"accuracy": "Accuracy", "rmse": "RMSE"}
# An index with more kinds than this, such as factory strings, is drawn as one series.
_MOST_KINDS = 8
_OVERFETCHED = " (overfetch)"


@dataclass(frozen=True)
class Label:
    number: int  # among all the points of a report
    name: str
    series: str
    family: str  # all the series of one index, for charts of a large field


@dataclass(eq=False)
class Group:
    title: str
    short_title: str  # only what sets it apart from the other groups
    title_without_workload: str
    labels: dict[Result, Label]
    scan: Measured | None  # the exact scan, where it was measured
    manifests: list[Manifest]  # of the runs that it comes from
    shortfalls: list[str]  # what those runs left undone

    @property
    def results(self) -> list[Result]:
        return list(self.labels)

    @cached_property
    def measured(self) -> list[Measured]:
        return [result for result in self.labels if isinstance(result, Measured)]

    @cached_property
    def quality(self) -> Quality | None:
        """The score of predictions, where there are labels."""
        for quality in QUALITY_NAMES:
            if any(not math.isnan(quality_of(result, quality)) for result in self.measured):
                return quality
        return None

    @property
    def in_house(self) -> list[str]:
        return [name for manifest in self.manifests for name in manifest.in_house]

    @property
    def is_judged(self) -> bool:
        return any(result.answers.relevance for result in self.measured)

    @property
    def is_filtered(self) -> bool:
        return any(result.is_filtered for result in self.measured)

    @property
    def objectives(self) -> tuple[str, ...]:
        """The speeds by which it is ranked."""
        return self.measured[0].workload.objectives if self.measured else ()

    def number(self, result: Result) -> int:
        return self.labels[result].number

    def name(self, result: Result) -> str:
        return self.labels[result].name

    def series(self, result: Result) -> str:
        return self.labels[result].series

    def family(self, result: Result) -> str:
        return self.labels[result].family

    def speed_up(self, result: Measured, goal: Goal) -> float | None:
        """Over the exact scan."""
        if not self.scan or self.scan.speed.busy or not self.scan.speed.rate.value:
            return None
        return goal.cost(self.scan).value / goal.cost(result).value


def quality_of(result: Measured, quality: Quality) -> float:
    return result.answers.accuracy.value if quality == "accuracy" else result.answers.rmse


def _kind(result: Result) -> str:
    return " ".join(value for value in result.point.settings.values() if isinstance(value, str))


def _labels(runs: list[ScoredRun]) -> dict[Result, Label]:
    results = [result for run in runs for result in run.results]
    copies = Counter((result.point, result.machine.id) for result in results)
    in_several_runs = {point.index for (point, _), count in copies.items() if count > 1}
    kinds: dict[str, set[str]] = {}
    for result in results:
        kinds.setdefault(result.point.index, set()).add(_kind(result))
    labels: dict[Result, Label] = {}
    for run in runs:
        for result in run.results:
            point = result.point
            series = point.index
            if _kind(result) and len(kinds[point.index]) <= _MOST_KINDS:
                series += f" {_kind(result)}"
            from_run = f" [{run.name}]" if point.index in in_several_runs else ""
            reductions = point.wrappers.reductions
            reduced = "".join(f" + {name}" for name in reductions.names)
            width = reductions.pca or reductions.truncate
            series += f"{reduced}, {width} wide" if width else reduced
            ending = requirements_text(point.settings) + from_run
            name = point.name + from_run
            if isinstance(result, Measured) and result.is_overfetched:
                ending += _OVERFETCHED
                name += "" if point.wrappers.overfetch else _OVERFETCHED
            labels[result] = Label(len(labels), name, series + ending, point.index + reduced + ending)
    return labels


def _details(result: Result, others: list[Result]) -> list[str]:
    """What describes the group of `result`. `others` has a member of each group."""
    point = result.point
    details = [point.metric, f"k = {point.k}", "1 thread" if point.threads == 1 else f"{point.threads} threads"]
    if point.scaling != "none":
        details.append(f"{point.scaling} scaling")
    if point.workload_name:
        details.append(point.workload_name)
    if any(other.machine.id != result.machine.id for other in others):
        details.append(f"machine {result.machine.id}")
    if any(other.point.dataset == point.dataset and other.data != result.data for other in others):
        details.append(f"data {result.data[:6]}")
    if any(other.point.question == point.question and other.workload_data != result.workload_data for other in others):
        details.append(f"workload's data {result.workload_data[:6]}")
    return details


def groups_of(runs: list[ScoredRun]) -> list[Group]:
    labels = _labels(runs)
    scans = {result for run in runs for result in run.scans}
    members = comparable(labels)
    firsts = [results[0] for results in members]
    details = [_details(first, firsts) for first in firsts]
    groups = []
    for results, own in zip(members, details, strict=True):
        dataset = results[0].point.dataset
        workload = results[0].point.workload_name
        apart = [detail for detail in own if not all(detail in other for other in details)]
        its_scans = [result for result in results if isinstance(result, Measured) and result in scans]
        its_runs = [run for run in runs if not set(run.results).isdisjoint(results)]
        shortfalls = {run.name: words for run in its_runs if (words := run.shortfall())}
        groups.append(
            Group(
                title=f"{dataset} ({', '.join(own)})",
                short_title=", ".join([dataset, *apart]),
                title_without_workload=f"{dataset} ({', '.join(each for each in own if each != workload)})",
                labels={result: labels[result] for result in results},
                scan=max(its_scans, key=lambda scan: scan.speed.qps.value, default=None),
                manifests=[run.manifest for run in its_runs],
                shortfalls=[f"{name}: {words}" if len(runs) > 1 else words for name, words in shortfalls.items()],
            )
        )
    return groups

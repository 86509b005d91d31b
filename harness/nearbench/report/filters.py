"""What changes from one filter to the next, in words."""

import math
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from nearbench.base.text import figure, listed, percent
from nearbench.report.advice import WORTHWHILE, busy_warning, sensible_scan
from nearbench.report.choices import first_of_each_family
from nearbench.report.groups import Group
from nearbench.results.ranking import USUAL_GOAL, ranked, verdict
from nearbench.results.result import Measured
from nearbench.workloads.filter import FILTER_MS, N_FILTERS, SHARE_KEPT, SHARE_SHORT

_THE_SCAN = "the exact scan"
_KINDS = {
    "random": "random filters",
    "near": "filters that keep rows near the query",
    "far": "filters that keep rows far from the query",
}
_OTHERS = "filters on columns"
# Preparing the filters is named when it makes another index this much faster than the winner.
_OVERTAKING = 1.2


@dataclass(frozen=True)
class Case:
    """One filter's results."""

    group: Group

    @property
    def _first(self) -> Measured:
        return self.group.measured[0]

    @property
    def share_kept(self) -> float:
        return self._first.point.workload_settings.get("keep") or self._first.answers.own[SHARE_KEPT]

    @property
    def kind(self) -> str:
        return _KINDS.get(self._first.point.workload_settings.get("relation", ""), _OTHERS)

    @property
    def name(self) -> str:
        settings = self._first.point.workload_settings
        if "keep" in settings:
            return f"{percent(self.share_kept)}, {settings['relation']}"
        return settings.get("where", "each query's own")

    @property
    def winner(self) -> Measured | None:
        found = verdict(self.group.measured, USUAL_GOAL)
        return found.winner if found else None

    @property
    def winning_family(self) -> str:
        """The exact scan, unless another is clearly worth more."""
        found = verdict(self.group.measured, USUAL_GOAL)
        if not found:
            return "no index"
        return _THE_SCAN if sensible_scan(self.group, found, USUAL_GOAL) else self.group.family(found.winner)


@dataclass(frozen=True)
class Sweep:
    """The filters that were measured on the same data, in the same way."""

    title: str
    cases: list[Case]

    @property
    def groups(self) -> list[Group]:
        return [case.group for case in self.cases]

    @property
    def by_kind(self) -> dict[str, list[Case]]:
        """The narrowest of each kind first."""
        kinds: dict[str, list[Case]] = {case.kind: [] for case in self.cases}
        for case in sorted(self.cases, key=lambda case: case.share_kept):
            kinds[case.kind].append(case)
        return kinds


def sweeps_of(groups: list[Group]) -> list[Sweep]:
    cases: dict[object, list[Case]] = {}
    for group in groups:
        if group.is_filtered:
            first = group.measured[0]
            question = replace(first.point.question, workload_params="")
            cases.setdefault((question, first.data, first.machine.id), []).append(Case(group))
    return [Sweep(f"Filters on {each[0].group.title_without_workload}", each) for each in cases.values()]


def _at(cases: list[Case]) -> str:
    shares = list(dict.fromkeys(percent(case.share_kept) for case in cases))
    return f"at {shares[0]} kept" if len(shares) == 1 else f"from {shares[0]} to {shares[-1]} kept"


def _course(kind: str, cases: list[Case]) -> list[str]:
    stretches = [(family, list(run)) for family, run in groupby(cases, key=lambda case: case.winning_family)]
    wins = [f"{family} {'is enough' if family == _THE_SCAN else 'wins'} {_at(run)}" for family, run in stretches]
    first_family, first_run = stretches[0]
    if first_family == _THE_SCAN:
        wins[0] = f"{_THE_SCAN} is enough at {percent(first_run[-1].share_kept)} kept and below"
    elif all(case.group.scan for case in cases) and _THE_SCAN not in dict(stretches):
        wins.append(f"{_THE_SCAN} could be enough only below {percent(first_run[0].share_kept)}")
    sentences = [f"Under {kind}, {'; '.join(wins)}."]
    borders = [
        f"between {percent(before[-1].share_kept)} and {percent(after[0].share_kept)} kept"
        for (_, before), (_, after) in pairwise(stretches)
    ]
    if borders:
        sentences.append(f"The winner changes {', and '.join(borders)}.")
    return sentences


def qps_with_preparing(result: Measured) -> float:
    """Of the batch, if each of its filters had to be prepared for it."""
    own = result.answers.own
    return 1 / (1 / result.speed.qps.value + own[FILTER_MS] / 1000 * own[N_FILTERS] / result.answers.n_queries)


def _with_preparing(cases: list[Case]) -> list[str]:
    changes = []
    for case in cases:
        if winner := case.winner:
            best = max(ranked(case.group.measured, USUAL_GOAL), key=qps_with_preparing)
            if qps_with_preparing(best) > _OVERTAKING * qps_with_preparing(winner):
                speeds = [figure(qps_with_preparing(result)) for result in (best, winner)]
                changes.append(f"{case.group.name(best)} under {case.name} ({speeds[0]} queries/s against {speeds[1]})")
    if not changes:
        return []
    return [
        "Those speeds leave out preparing each filter. "
        f"If it serves only one batch, the fastest is {'; '.join(changes)}.",
    ]


def _short_answers(cases: list[Case]) -> list[str]:
    worst: dict[str, float] = {}
    for case in cases:
        for family, result in first_of_each_family(case.group, by_shortness(case.group)).items():
            worst[family] = max(worst.get(family, 0), result.answers.own[SHARE_SHORT])
    names = [f"{family} in up to {percent(short)}" for family, short in worst.items() if short]
    return [f"Some answers come short, at every setting, from {listed(names, 6)}."] if names else []


def by_shortness(group: Group) -> list[Measured]:
    """Those with the fewest short answers first."""
    return sorted(group.measured, key=lambda result: result.answers.own.get(SHARE_SHORT, math.inf))


def findings(sweep: Sweep) -> list[str]:
    if warning := busy_warning([result for group in sweep.groups for result in group.measured]):
        return [warning, *_short_answers(sweep.cases)]
    sentences = [
        f"For batches at recall {USUAL_GOAL.recall:g}, "
        f"{_THE_SCAN} is enough where nothing is {WORTHWHILE:g} times faster."
    ]
    for kind, cases in sweep.by_kind.items():
        sentences.append(" ".join(_course(kind, cases)))
    return sentences + _with_preparing(sweep.cases) + _short_answers(sweep.cases)

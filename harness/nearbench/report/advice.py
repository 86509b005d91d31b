"""The answer in words. The terminal, the page, the Markdown, `best` and `tune` all give this one."""

from dataclasses import dataclass, field

from nearbench.base.text import figure, listed
from nearbench.report.fairness import missing_note, outside_note
from nearbench.report.groups import Group
from nearbench.report.texts import cautions_of, cost_text, outline, speed_text
from nearbench.results.goal import Goal
from nearbench.results.outcome import KERNEL_VARIABLE
from nearbench.results.ranking import USUAL_GOAL, USUAL_RECALL, Verdict, ranked, verdict
from nearbench.results.result import Measured
from nearbench.workloads.kinds import workload_kinds

# An approximate index must be this much faster than the exact scan to be worth its build and its misses.
WORTHWHILE = 1.5
# Under this latency, what an index could save is lost in the cost of calling it.
_INSTANT_MS = 0.05
_AIMS = {"latency": "the quickest single queries", "memory": "the least memory"}
_MOST_NAMED = 2


@dataclass(frozen=True)
class Answer:
    opening: str
    cautions: list[str] = field(default_factory=list)  # whatever weakens it
    choice: Measured | None = None  # None if nothing meets the goal, or nothing can be ranked
    closest: Measured | None = None  # where nothing meets the goal

    @property
    def headline(self) -> str:
        return " ".join([self.opening, *self.cautions])


def busy_warning(results: list[Measured]) -> str | None:
    """What to say before anything else about their speeds."""
    busy = sum(result.speed.busy for result in results)
    if not busy:
        return None
    return (
        f"nearbench cannot rank by speed: the machine was busy while {busy} of {len(results)} points were timed. "
        "Run the same command when it is quiet."
    )


def answer(group: Group, goal: Goal = USUAL_GOAL) -> Answer:
    if not group.measured:
        causes = [f" The first cause: {result.error}" for result in group.results[:1]]
        return Answer("".join(["No point could be measured.", *causes]), group.shortfalls)
    allowed = ranked(group.measured, goal)
    if not allowed:
        closest = goal.closest(group.measured)
        return Answer(_closest_text(group, closest, goal), _cautions(group, closest), closest=closest)
    found = verdict(allowed, goal)
    first = allowed[0]
    if goal.is_speed and (warning := busy_warning(allowed)):
        opening = f"{warning} One that meets the limits is {full_name(group, first)}: {outline(first)}."
        return Answer(opening, _cautions(group, first), found.winner if found else None)
    assert found
    sentences = [
        f"{purpose(first, goal)}, use {full_name(group, first)}: {outline(first)}.",
        *_against_the_scan(group, found, goal),
        *_rivals(group, found, allowed, goal),
        *_not_measured(group),
    ]
    return Answer(" ".join(sentences), _cautions(group, first), first)


def full_name(group: Group, result: Measured) -> str:
    return f"{group.name(result)} (the exact scan)" if result is group.scan else group.name(result)


def purpose(result: Measured, goal: Goal) -> str:
    workload = result.workload
    words = ["For", _AIMS.get(goal.objective, workload.aim), workload.circumstance]
    return f"{' '.join(filter(None, words))}, with {' and '.join(limit.words for limit in goal.limits)}"


def _closest_text(group: Group, closest: Measured, goal: Goal) -> str:
    """A limit is said to bind only where all that was planned has been measured."""
    misses = [
        miss.words if group.shortfalls else f"the {miss.limit} limit binds: {miss.words}"
        for miss in goal.misses(closest)
    ]
    return (
        f"{purpose(closest, goal)}, nothing that was measured will do. "
        f"The closest is {group.name(closest)}, with {outline(closest)}; {'; '.join(misses)}."
    )


def sensible_scan(group: Group, found: Verdict, goal: Goal) -> Measured | None:
    """The exact scan, unless the winner is clearly worth more."""
    scan = group.scan
    speed_up = group.speed_up(found.winner, goal)
    if scan and speed_up and (speed_up < WORTHWHILE or scan.build_key in [tied.build_key for tied in found.tied]):
        return scan
    return None


def _against_the_scan(group: Group, found: Verdict, goal: Goal) -> list[str]:
    scan = group.scan
    if not scan or scan is found.winner or not goal.is_speed or not goal.allows(scan):
        return []
    name = group.name(scan)
    if sensible_scan(group, found, goal):
        return [f"The exact scan, {name}, is nearly as fast and misses nothing, so it is a sensible choice too."]
    speed_up = group.speed_up(found.winner, goal)
    sentences = [f"That is {figure(speed_up)} times as fast as the exact scan, {name}."] if speed_up else []
    if "latency" in group.objectives and scan.speed.latency_p50_ms.value < _INSTANT_MS:
        sentences.append(f"But the scan answers in {speed_text(scan, 'latency')}, so it is a sensible choice too.")
    return sentences


def _rivals(group: Group, found: Verdict, allowed: list[Measured], goal: Goal) -> list[str]:
    def describe(result: Measured) -> str:
        return f"{group.name(result)} ({cost_text(result, goal.objective)})"

    winner = found.winner
    other_indexes = [result for result in allowed if result.point.index != winner.point.index]
    other_builds = [result for result in allowed if result.build_key != winner.build_key]
    runner_up = next(iter(other_indexes + other_builds), None)
    sentences = [f"The runner-up is {describe(runner_up)}."] if runner_up else []
    if found.tied:
        first = "the runner-up" if found.tied[0] is runner_up else group.name(found.tied[0])
        more = f", and with {len(found.tied) - 1} more" if len(found.tied) > 1 else ""
        sentences.append(f"The winner ties with {first}{more}.")
    return sentences + outside_note(
        winner, allowed, group, lambda result: "the runner-up" if result is runner_up else describe(result)
    )


def _not_measured(group: Group) -> list[str]:
    measured = {entry.point.workload for manifest in group.manifests for entry in manifest.points}
    subjects = [kind.subject for name, kind in workload_kinds().items() if kind.subject and name not in measured]
    return [f"Not measured: {', '.join(sorted(subjects))}."] if subjects else []


def _cautions(group: Group, named: Measured) -> list[str]:
    cautions = list(group.shortfalls)
    cautions += [f"Of {group.name(named)}: {words}." for words in cautions_of(named)]
    if broken := [group.name(result) for result in group.results if result.status not in ("ok", "unsupported")]:
        cautions.append(f"Failed, or ran out of time or memory: {listed(broken, _MOST_NAMED)}.")
    if kernel := named.software.blas_kernel:
        cautions.append(
            f"{named.point.index} was given {KERNEL_VARIABLE}={kernel}, "
            "for its BLAS picks a far slower kernel here; set it too."
        )
    if named.workload.has_rounds and not named.speed.covers_reruns:
        cautions.append("Nothing was timed again in rounds, so a rerun may differ by more than the intervals show.")
    return cautions + missing_note(group.measured, group.manifests)


def on_single_queries(group: Group, choice: Measured | None) -> list[str]:
    """A sentence to follow the usual answer, which is for batches."""
    goal = Goal("latency", USUAL_RECALL)
    order = ranked(group.measured, goal)
    if not order or "latency" not in group.objectives or busy_warning(order):
        return []
    winner = order[0]
    if winner is choice:
        return ["The winner is also the quickest for one query at a time."]

    def describe(result: Measured) -> str:
        return f"{full_name(group, result)}, at {speed_text(result, 'latency')}"

    has_outside = any(result.point.index not in group.in_house for result in order)  # or the answer has said so
    outside = outside_note(winner, order, group, describe) if has_outside else []
    return [f"For one query at a time, the quickest is {describe(winner)}.", *outside]

"""A group's verdicts in words, for the page and the terminal alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from nearbench.base.text import figure
from nearbench.report.fairness import missing_note, outside_note
from nearbench.report.groups import Group
from nearbench.report.texts import speed_text
from nearbench.results.goal import Goal
from nearbench.results.ranking import REPORT_GOALS, Verdict, ranked, verdict
from nearbench.results.result import Measured
from nearbench.running.blas import KERNEL_VARIABLE

# An approximate index must be this much faster than the exact scan to be worth its build and its misses.
WORTHWHILE = 1.5
# Under this latency, what an index could save is lost in the cost of calling it.
_INSTANT_MS = 0.05
# The advice is for the first of these recalls that some point reaches.
_LEVELS = (0.95, 0.9, None)


@dataclass(frozen=True)
class Standing:
    """One line of the table of winners."""

    objective: str
    level: str
    verdict: Verdict | None
    speed_up: float | None
    excuse: str  # for having no verdict


def standings(group: Group) -> list[Standing]:
    lines = []
    for goal in (goal for goal in REPORT_GOALS if goal.objective in group.objectives):
        found = verdict(group.measured, goal)
        speed_up = group.speed_up(found.winner, goal) if found else None
        level = "1" if goal.recall == 1 else f"≥ {goal.recall:g}"
        excuse = "the machine was busy" if ranked(group.measured, goal) else "none reaches it"
        lines.append(Standing(goal.objective, level, found, speed_up, excuse))
    return lines


def busy_warning(results: list[Measured]) -> str | None:
    """What to say before anything else about their speeds."""
    busy = sum(result.speed.busy for result in results)
    if not busy:
        return None
    return (
        f"nearbench cannot rank by speed: the machine was busy while {busy} of {len(results)} points were timed. "
        "Run the same command when it is quiet."
    )


def advice(group: Group, findings: Sequence[str] = ()) -> str:
    """`findings` are those of the group's own section."""
    if not group.measured:
        return "No point could be measured; the table gives the causes."
    if warning := busy_warning(group.measured):
        return warning
    scan = group.scan
    if not any(result.speed.rate.value for result in group.measured):
        return " ".join(["No index keeps its p99 within the limit at any rate that was tried.", *findings])
    is_instant = _scan_is_instant(group)
    if scan and is_instant:
        sentences = [f"The exact scan is the sensible choice: it answers in {speed_text(scan, 'latency')}."]
        sentences += _outside_note(group, scan, Goal("latency", _LEVELS[0]))
    else:
        sentences = [sentence for objective in group.objectives for sentence in _advice_for(group, objective)]
    winners = [line.verdict.winner for line in standings(group) if line.verdict]
    sentences += [*findings, *_blas_notes(winners)]
    if not all(result.speed.covers_reruns or not result.workload.has_rounds for result in group.measured):
        sentences.append("Nothing was timed again in rounds, so a rerun may differ by more than the intervals show.")
    if not is_instant:
        sentences += missing_note(group.measured, group.manifests)
    return " ".join(sentences)


def _scan_is_instant(group: Group) -> bool:
    scan = group.scan
    return scan is not None and "latency" in group.objectives and scan.speed.latency_p50_ms.value < _INSTANT_MS


def _first_verdict(group: Group, objective: str) -> tuple[Verdict, Goal]:
    goals = [Goal(objective, level) for level in _LEVELS]
    return next((found, goal) for goal in goals if (found := verdict(group.measured, goal)))


def advised(group: Group) -> list[Measured]:
    """The points that `advice` recommends, for a group that can be ranked."""
    if group.scan and _scan_is_instant(group):
        return [group.scan]
    verdicts = [_first_verdict(group, objective) for objective in group.objectives]
    return list(dict.fromkeys(sensible_scan(group, found, goal) or found.winner for found, goal in verdicts))


def _blas_notes(winners: list[Measured]) -> list[str]:
    kernels = {winner.point.index: winner.software.blas_kernel for winner in winners}
    return [
        f"{index} was given {KERNEL_VARIABLE}={kernel}, for its BLAS picks a far slower kernel here; set it too."
        for index, kernel in kernels.items()
        if kernel
    ]


def _outside_note(group: Group, winner: Measured, goal: Goal) -> list[str]:
    def describe(result: Measured) -> str:
        return f"{group.name(result)} ({speed_text(result, goal.objective)})"

    return outside_note(winner, group.measured, goal, group.in_house, describe)


def sensible_scan(group: Group, found: Verdict, goal: Goal) -> Measured | None:
    """The exact scan, unless the winner is clearly worth more."""
    scan = group.scan
    speed_up = group.speed_up(found.winner, goal)
    if scan and speed_up and (speed_up < WORTHWHILE or scan.build_key in [tied.build_key for tied in found.tied]):
        return scan
    return None


def _advice_for(group: Group, objective: str) -> list[str]:
    found, goal = _first_verdict(group, objective)
    level = goal.recall
    winner = found.winner
    use = "For single queries" if objective == "latency" else winner.workload.use
    speed_up = group.speed_up(winner, goal)
    if scan := sensible_scan(group, found, goal):
        choice = (
            f"{use}, the exact scan is the sensible choice ({speed_text(scan, objective)}): "
            f"nothing that was measured at recall {level or 0:g} is clearly {WORTHWHILE:g} times faster."
        )
        return [choice, *_outside_note(group, scan, goal)]
    gain = f", {figure(speed_up)} times the exact scan's speed" if speed_up else ""
    verb = f"ties with {group.name(found.tied[0])} as" if found.tied else "is"
    reach = f"at recall {level:g}" if level else f"though its recall is only {winner.answers.recall.value:.2f}"
    speed = speed_text(winner, objective)
    choice = f"{use}, {group.name(winner)} {verb} the fastest {reach} ({speed}{gain})."
    return [choice, *_outside_note(group, winner, goal)]

"""A group's verdicts in words, for the page and the terminal alike."""

from dataclasses import dataclass

from nearbench.base.text import figure, share
from nearbench.report.groups import Group, Quality, quality_of
from nearbench.results.goal import SPEEDS, Goal
from nearbench.results.ranking import LEVELS, Verdict, verdict
from nearbench.results.result import Measured, Result

# An approximate index must be this much faster than the exact scan to be worth its build and its misses.
_WORTHWHILE = 1.5
# Under this latency, what an index could save is lost in the cost of calling it.
_INSTANT_MS = 0.05
_USES = {"throughput": "For batches", "latency": "For single queries"}


def speed_text(result: Measured, objective: str) -> str:
    if objective == "latency":
        return f"{figure(result.speed.latency_p50_ms.value)} ms"
    return f"{figure(result.speed.qps.value)} queries/s"


def quality_text(result: Measured, quality: Quality) -> str:
    value = quality_of(result, quality)
    return share(value) if quality == "accuracy" else figure(value)


def remarks(result: Result) -> str:
    if not isinstance(result, Measured):
        has_log = result.log and result.status != "unsupported"
        return f"{result.status}: {result.error}" + (f" (log: {result.log})" if has_log else "")
    notes = []
    if result.speed.busy:
        notes.append("timed while the machine was busy")
    answers = result.answers
    if abs(answers.recall_single - answers.recall.value) > 0.05 + result.speed.n_latency_queries**-0.5:
        notes.append(f"recall {share(answers.recall_single)} when queries come one at a time")
    return "; ".join(notes)


@dataclass(frozen=True)
class Standing:
    """One line of the table of winners."""

    objective: str
    level: str
    verdict: Verdict | None
    speed_up: float | None


def standings(group: Group) -> list[Standing]:
    lines = []
    for objective in SPEEDS:
        for level in LEVELS:
            goal = Goal(objective, level)
            found = verdict(group.measured, goal)
            speed_up = group.speed_up(found.winner, goal) if found else None
            lines.append(Standing(objective, "exact" if level == 1 else f"≥ {level:g}", found, speed_up))
    return lines


def advice(group: Group) -> str:
    if not group.measured:
        return "No point could be measured; the table gives the causes."
    if group.scan and group.scan.speed.latency_p50_ms.value < _INSTANT_MS:
        return f"The exact scan is the sensible choice: it answers in {speed_text(group.scan, 'latency')}."
    return " ".join(_advice_for(group, objective) for objective in SPEEDS)


def _advice_for(group: Group, objective: str) -> str:
    for level in (0.95, 0.9, None):
        goal = Goal(objective, level)
        if found := verdict(group.measured, goal):
            break
    assert found
    winner = found.winner
    scan = group.scan
    speed_up = group.speed_up(winner, goal)
    if scan and speed_up and (speed_up < _WORTHWHILE or scan.build_key in [tied.build_key for tied in found.tied]):
        return (
            f"{_USES[objective]}, the exact scan is the sensible choice ({speed_text(scan, objective)}): "
            f"nothing at recall {level or 0:g} is clearly {_WORTHWHILE:g} times faster."
        )
    gain = f", {figure(speed_up)} times the exact scan's speed" if speed_up else ""
    verb = f"ties with {group.name(found.tied[0])} as" if found.tied else "is"
    reach = f"at recall {level:g}" if level else f"though its recall is only {winner.answers.recall.value:.2f}"
    return (
        f"{_USES[objective]}, {group.name(winner)} {verb} the fastest {reach} ({speed_text(winner, objective)}{gain})."
    )

"""The tuner's verdict in words. It claims only what was measured."""

from nearbench.base.text import listed
from nearbench.report.advice import busy_warning
from nearbench.report.fairness import missing_note, outside_note
from nearbench.results.goal import Goal
from nearbench.results.manifest import Manifest
from nearbench.results.ranking import ranked, ties_with
from nearbench.results.result import Measured
from nearbench.tuning.builds import TOO_SLOW
from nearbench.tuning.tuner import NOT_REACHED, outline


def headline(confirmed: list[Measured], fates: dict[str, str], goal: Goal, manifest: Manifest) -> str:
    sentences = []
    qualified = ranked(confirmed, goal)
    warning = busy_warning(qualified) if goal.is_speed else None
    if warning:
        sentences.append(warning)
    untried = sum(fate in (NOT_REACHED, TOO_SLOW) for fate in fates.values())
    if untried:
        cause = "Time ran out" if manifest.finished else "It was interrupted"
        sentences.append(f"{cause} with {untried} of {len(fates)} builds untried.")
    if qualified:
        sentences += _winner(qualified, goal, is_complete=not untried, is_ranked=not warning)
        if not warning:
            sentences += outside_note(qualified[0], confirmed, goal, manifest.in_house, _described)
    elif confirmed:
        sentences.append(_closest(confirmed, goal, is_complete=not untried))
    else:
        sentences.append(f"Nothing met the limits: no index could be measured ({next(iter(fates.values()), 'none')}).")
    return " ".join(sentences + missing_note(confirmed, [manifest]))


def _described(result: Measured) -> str:
    return f"{result.point.name}, with {outline(result)}"


def _winner(qualified: list[Measured], goal: Goal, is_complete: bool, is_ranked: bool) -> list[str]:
    winner = qualified[0]
    if not is_ranked:
        return [f"One that meets the limits is {winner.point.name}, with {outline(winner)}."]
    among = "" if is_complete else " of those measured"
    sentences = [f"Best by {goal.objective}{among}: {winner.point.name}, with {outline(winner)}."]
    if tied := ties_with(winner, qualified, goal):
        sentences.append(f"It ties with {listed([result.point.name for result in tied], 2)}.")
    return sentences


def _closest(confirmed: list[Measured], goal: Goal, is_complete: bool) -> str:
    closest = goal.closest(confirmed)
    described = f"The closest is {closest.point.name}, with {outline(closest)}"
    if not is_complete:
        misses = "; ".join(miss.words for miss in goal.misses(closest))
        return f"None of those measured met the limits, but an untried one may. {described}; {misses}."
    misses = "; ".join(f"the {miss.limit} limit binds: {miss.words}" for miss in goal.misses(closest))
    return f"Nothing met the limits. {described}; {misses}."

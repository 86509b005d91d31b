"""Measuring the points of a plan that the store lacks."""

from dataclasses import replace

from nearbench.base.progress import Task, progress
from nearbench.results.outcome import Outcome
from nearbench.results.ranking import REPORT_GOALS
from nearbench.running.executor import Executor, LocalExecutor, group_builds
from nearbench.running.inputs import Inputs
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan, Point
from nearbench.running.rounds import Contest

# Of a run's time, roughly; only the progress bar uses it.
_SHARE_OF_ROUNDS = 0.3


def open_executor(scheduler: str | None) -> Executor:
    if not scheduler:
        return LocalExecutor()
    from nearbench.running.cluster import ClusterExecutor

    return ClusterExecutor(scheduler)


def measure_plan(plan: Plan, journal: Journal, executor: Executor, force: bool) -> None:
    """The manifest is saved however this ends, and says whether it finished."""
    for point in plan.points:
        if point.refusal:
            journal.refuse(point)
    pending = [point for point in plan.points if not point.refusal]
    if not force:
        for machine in executor.machines():
            pending = _reuse_stored(pending, journal, executor, machine)
    progress.say(f"{len(plan.points)} points, {len(pending)} to measure")
    journal.save()
    try:
        _measure(plan, journal, executor, pending)
        journal.manifest.finished = True
    finally:
        journal.save()


def can_reuse(point: Point, outcome: Outcome) -> bool:
    """Given the same machine and software. A failure or a lack of memory may have had a passing cause."""
    if outcome.status == "timeout":
        return outcome.limits == point.job.limits
    is_thorough_enough = point.is_proposed or not outcome.is_glance
    return outcome.status in ("ok", "unsupported") and not outcome.is_busy and is_thorough_enough


def _reuse_stored(points: list[Point], journal: Journal, executor: Executor, machine: str) -> list[Point]:
    """Returns the points that are left to measure."""
    stored = {}
    for point in points:
        outcome = journal.earlier_outcome(point, machine)
        if outcome and can_reuse(point, outcome):
            stored[point] = replace(outcome, phases=[], rounds=[])  # thousands of points' ids would fill the memory
    current = executor.still_current(machine, [outcome.software for outcome in stored.values()])
    reused = {point for point, is_current in zip(stored, current, strict=True) if is_current}
    for point in reused:
        journal.reuse(point, stored[point])
    return [point for point in points if point not in reused]


def _effort(points: list[Point]) -> float:
    """Rough seconds for a build and its searches; only the proportions matter, to the progress bar."""
    problem = points[0].problem
    return 0.5 + 0.3 * len(points) + problem.rows * problem.columns * 4e-8 * (1 + len(points) / 4)


def _measure(plan: Plan, journal: Journal, executor: Executor, pending: list[Point]) -> None:
    shares = {point: _effort(points) / len(points) for points in group_builds(pending) for point in points}
    with progress.task(sum(shares.values()) / (1 - _SHARE_OF_ROUNDS)) as task:
        for inputs in plan.inputs:
            problem = inputs.problem
            its_shares = {point: share for point, share in shares.items() if point.problem is problem}
            _measure_problem(plan, inputs, journal, executor, task, its_shares)
            task.advance(sum(its_shares.values()) * _SHARE_OF_ROUNDS / (1 - _SHARE_OF_ROUNDS))
            executor.finish_problem()
            problem.release()


def _measure_problem(
    plan: Plan, inputs: Inputs, journal: Journal, executor: Executor, task: Task, pending: dict[Point, float]
) -> None:
    """`pending` has each point's share of the task."""
    problem = inputs.problem
    if pending:
        task.begin(f"{problem.name}: exact neighbours")
    truths = {workload: journal.truth(inputs, workload) for workload in plan.workloads}
    contest = Contest(journal, REPORT_GOALS, plan.experiment.rounds, plan.experiment.search_time)
    for point in plan.points:
        if point.problem is problem and not point.refusal and point not in pending:
            contest.enter(point, journal.outcome_of(point), truths[point.workload], is_reused=True)

    builds = group_builds(pending)
    last_of_builds = {points[-1] for points in builds}

    def receive(point: Point, outcome: Outcome) -> None:
        journal.add(point, outcome)
        contest.enter(point, outcome, truths[point.workload])
        task.advance(pending[point])
        if point in last_of_builds:
            contest.announce_leaders()

    executor.execute(builds, task, receive, contest.contending_builds)
    contest.hold_rounds(executor, task)

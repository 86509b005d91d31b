"""Measuring the points of a plan that the store lacks."""

from collections.abc import Iterable
from dataclasses import replace

from nearbench.base.progress import progress
from nearbench.results.outcome import Outcome
from nearbench.running.executor import Executor, LocalExecutor
from nearbench.running.journal import Journal
from nearbench.running.plan import Plan, Point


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
        _measure(plan, journal, executor, group_builds(pending))
        journal.manifest.finished = True
    finally:
        journal.save()


def can_reuse(point: Point, outcome: Outcome) -> bool:
    """Given the same machine and software. A failure or a lack of memory may have had a passing cause."""
    if outcome.status == "timeout":
        return outcome.limits == point.job.limits
    return outcome.status in ("ok", "unsupported")


def _reuse_stored(points: list[Point], journal: Journal, executor: Executor, machine: str) -> list[Point]:
    """Returns the points that are left to measure."""
    stored = {}
    for point in points:
        outcome = journal.earlier_outcome(point, machine)
        if outcome and can_reuse(point, outcome):
            stored[point] = replace(outcome, phases=[])  # thousands of points' ids would fill the memory
    current = executor.still_current(machine, [outcome.software for outcome in stored.values()])
    reused = {point for point, is_current in zip(stored, current, strict=True) if is_current}
    for point in reused:
        journal.reuse(point, stored[point])
    return [point for point in points if point not in reused]


def group_builds(points: Iterable[Point]) -> list[list[Point]]:
    builds: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        builds.setdefault((point.id.dataset, point.build_key), []).append(point)
    return list(builds.values())


def _effort(points: list[Point]) -> float:
    """Rough seconds for a build and its searches; only the proportions matter, to the progress bar."""
    problem = points[0].problem
    return 0.5 + 0.3 * len(points) + problem.rows * problem.columns * 4e-8 * (1 + len(points) / 4)


def _measure(plan: Plan, journal: Journal, executor: Executor, builds: list[list[Point]]) -> None:
    shares = {point: _effort(points) / len(points) for points in builds for point in points}
    with progress.task(sum(shares.values())) as task:

        def receive(point: Point, outcome: Outcome) -> None:
            journal.add(point, outcome)
            task.advance(shares[point])

        for problem in plan.problems:
            its_builds = [points for points in builds if points[0].problem is problem]
            if its_builds:
                task.begin(f"{problem.name}: exact neighbours")
            for workload in plan.workloads:
                journal.truth(problem, workload)
            if its_builds:
                executor.execute(its_builds, task, receive)
            problem.release()

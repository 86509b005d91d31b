"""Every figure of a point, worked out from its stored ids and clocks. docs/method.md defines them."""

import json
import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from nearbench.base.errors import InputError
from nearbench.base.intervals import Estimate, quantile_interval, time_interval
from nearbench.base.record import typed
from nearbench.data.naming import Names
from nearbench.results.manifest import Entry, Manifest
from nearbench.results.outcome import Outcome, Round
from nearbench.results.result import LATENCY_QUANTILES, BuildCosts, Measured, Result, Speed, Timing
from nearbench.results.spread import with_least_drift, with_spread
from nearbench.results.store import Store, open_folder
from nearbench.worker.job import Build
from nearbench.workloads.kinds import workload_kinds
from nearbench.workloads.truth import Truth


def _counted_timings(outcome: Outcome) -> list[Round]:
    every = outcome.every_timing
    return [timing for timing in every if not timing.clocks.busy] or every[:1]


def _speed(outcome: Outcome) -> Speed:
    """With the intervals from inside one process. `with_spread` puts those for a rerun in their place."""
    first, *later = _counted_timings(outcome)
    clocks = first.clocks
    single_ms = 1000 * clocks.single_s
    qps = time_interval(clocks.batch_s, clocks.probe_s).dividing(first.batch_size)
    own = clocks.rate
    return Speed(
        qps=qps,
        rate=with_least_drift(Estimate(own.value, own.low, own.high)) if own else qps,
        latency_p50_ms=quantile_interval(single_ms, 0.5),
        latency_p95_ms=quantile_interval(single_ms, 0.95),
        latency_p99_ms=quantile_interval(single_ms, 0.99),
        n_latency_queries=len(single_ms),
        n_repeats=len(clocks.batch_s),
        cpu_per_wall=clocks.cpu_per_wall,
        busy=clocks.busy,
        n_rounds=len(later),
        is_one_glance=outcome.is_glance and not outcome.rounds,
        latency_curve_ms=np.quantile(single_ms, LATENCY_QUANTILES).tolist(),
        rounds_s=sum(map(_cost_s, outcome.rounds)),
    )


def _cost_s(timed: Round) -> float:
    clocks = timed.clocks
    if clocks.rate:
        return clocks.rate.spent_s
    searching_s = float(clocks.single_s.sum() + clocks.batch_s.sum() + clocks.probe_s.sum())
    return searching_s + (timed.build.build_s if timed.build else 0)


def _timings(outcome: Outcome) -> list[Timing]:
    timings = []
    for timed in _counted_timings(outcome):
        latencies_ms = 1000 * np.quantile(timed.clocks.single_s, (0.5, 0.95, 0.99))
        qps = timed.batch_size / float(np.median(timed.clocks.batch_s))
        rate = timed.clocks.rate.value if timed.clocks.rate else qps
        timings.append(Timing(timed.turn, qps, rate, *latencies_ms.tolist()))
    return timings


def _builds(outcome: Outcome) -> list[Build]:
    return [timed.build for timed in outcome.every_timing if timed.build]


def score(entry: Entry, outcome: Outcome, truth: Truth) -> Measured:
    """For an outcome that is `ok`."""
    assert outcome.build
    workload = typed(workload_kinds()[entry.point.workload], json.loads(entry.point.workload_params))
    build = workload.costs(outcome.build, outcome.phases)
    return Measured(
        **vars(_unmeasured(entry, outcome)),
        workload=workload,
        build=build,
        answers=workload.score(outcome.phases, truth, outcome.build.exact),
        speed=_speed(outcome),
        costs=BuildCosts.of(build),
        timings=_timings(outcome),
        builds=_builds(outcome),
        saving=outcome.saving,
        saving_error=outcome.saving_error,
    )


def retimed(result: Measured, outcome: Outcome) -> Measured:
    """After its outcome has gained a round."""
    return replace(result, speed=_speed(outcome), timings=_timings(outcome), builds=_builds(outcome))


def _unmeasured(entry: Entry, outcome: Outcome) -> Result:
    return Result(
        point=entry.point,
        data=entry.data,
        workload_data=entry.workload_data,
        build_key=entry.build,
        status=outcome.status,
        error=outcome.error,
        log=outcome.log,
        machine=outcome.machine,
        software=outcome.software,
    )


@dataclass
class ScoredRun:
    name: str
    manifest: Manifest
    results: list[Result]  # of the points that finished
    folder: Path = Path()  # that holds its store

    @property
    def measured(self) -> list[Measured]:
        return [result for result in self.results if isinstance(result, Measured)]

    @property
    def scans(self) -> list[Measured]:
        """The points of the exact scan."""
        return [result for result in self.measured if self.manifest.is_scan(result.point)]

    def shortfall(self) -> str | None:
        """What to say of a run that did not finish."""
        manifest = self.manifest
        if manifest.tuning and manifest.tuning.untried:
            cause = "Time ran out" if manifest.finished else "It was interrupted"
            return f"{cause} with {manifest.tuning.untried} of {len(manifest.tuning.fates)} builds untried."
        if manifest.finished:
            return None
        if manifest.command == "tune":
            return "This search is unfinished: it was stopped before its time was up."
        return (
            f"This run is unfinished: it stopped after {len(self.results)} of {len(manifest.points)} points. "
            "The same command does the rest."
        )


def _with_builds_saving(results: list[Result]) -> list[Result]:
    """What one point shows of saving holds for every point of its build."""
    measured = [result for result in results if isinstance(result, Measured)]
    tried = {(each.build_key, each.machine.id): each for each in measured if each.saving_error}
    tried |= {(each.build_key, each.machine.id): each for each in measured if each.saving}
    shared: dict[Result, Result] = {}
    for result in measured:
        if other := tried.get((result.build_key, result.machine.id)):
            shared[result] = replace(result, saving=other.saving, saving_error=other.saving_error)
    return [shared.get(result, result) for result in results]


def score_manifest(store: Store, manifest: Manifest, name: str) -> ScoredRun:
    @lru_cache(2)
    def truth(file: str) -> Truth:
        names = store.load(Names, manifest.names[file]) if file in manifest.names else None
        return replace(store.require(Truth, file), names=names)

    results: list[Result] = []
    for entry in manifest.points:
        outcome = store.require(Outcome, entry.file) if entry.file else entry.refusal
        if outcome and outcome.status == "ok":
            results.append(score(entry, outcome, truth(entry.truth)))
        elif outcome:
            results.append(_unmeasured(entry, outcome))
    return ScoredRun(name, manifest, with_spread(_with_builds_saving(results)), store.folder.resolve())


def score_run(folder: str | os.PathLike[str]) -> ScoredRun:
    shown = open_folder(folder)
    if not shown.run:
        raise InputError(f"{folder} holds a kNN study, but no stored run of `run` or `tune`")
    return score_manifest(shown.store, shown.run, Path(folder).resolve().name)

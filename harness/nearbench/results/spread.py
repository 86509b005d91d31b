"""Intervals that describe what a rerun would show. docs/method.md gives the method in full.

Repeats inside one process agree far better than two runs do, for two reasons. Each process has a speed of
its own, which averages out over the rounds. And the machine's speed drifts, which does not average out, but
moves all the points of a round alike. So a timing, on a log scale, is taken to be the sum of its point's
level, its round's drift, and its own noise.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.intervals import Estimate, Z, student_t
from nearbench.results.ranking import comparable
from nearbench.results.result import BuildCosts, Measured, Result, Timing
from nearbench.worker.job import MEMORY_RESOLUTION, Build

# A run cannot see drift that is slower than itself, so this standard deviation is always allowed for.
# benchmarks/intervals.py checks it.
_LEAST_DRIFT = 0.07
# Points are compared after every round, and one of many looks would part twins by chance. This widens the
# noise to Pocock's bound for ten looks.
_FOR_MANY_LOOKS = 2.555 / Z
# One interruption by the scheduler can add this much to a build.
_BUILD_RESOLUTION_S = 0.01
_SWEEPS = 30


@dataclass(frozen=True)
class _Fit:
    levels: Array  # for each point
    noise: Array  # the half-width of the interval for each level
    single_noise: float  # that for a point with one timing
    drift: float  # the half-width that the machine adds to every point


def _fit(logs: Array) -> _Fit:
    """`logs` has a row for each point and a column for each round, with NaN where a point sat out."""
    drifts = np.zeros(logs.shape[1])
    took_part = np.isfinite(logs).astype(float)
    timings = took_part.sum(axis=1)
    entrants = took_part.sum(axis=0)
    point_totals = np.nansum(logs, axis=1)
    round_totals = np.nansum(logs, axis=0)
    for _ in range(_SWEEPS):  # least squares, by fitting rows and columns in turn
        levels = (point_totals - took_part @ drifts) / timings
        drifts = (round_totals - levels @ took_part) / entrants
    squares = np.square(logs - levels[:, None] - drifts)
    degrees = int(timings.sum()) - len(levels) - len(drifts) + 1
    drift = max(Z * _LEAST_DRIFT, student_t(len(drifts) - 1) * float(drifts.std(ddof=1)))
    if degrees < 1:  # one point alone: all that varies counts as drift
        return _Fit(levels, np.zeros(len(levels)), 0, drift)
    pooled = float(np.nansum(squares)) / degrees
    # A few timings say little about a point's own noise, so the others' counts for half.
    variances = (np.nanmean(squares, axis=1) * timings.sum() / degrees + pooled) / 2
    quantile = student_t(degrees)
    return _Fit(levels, quantile * np.sqrt(variances / timings), quantile * math.sqrt(pooled), drift)


def _around(value: float, half: float) -> Estimate:
    return Estimate(value, value / math.exp(half), value * math.exp(half))


def with_least_drift(estimate: Estimate) -> Estimate:
    """For a time that had no rounds, such as one in format 1."""
    return _around(estimate.value, Z * _LEAST_DRIFT).widened_to(estimate)


def _speeds(group: Sequence[Measured], figure: Callable[[Timing], float], within: list[Estimate]) -> list[Estimate]:
    """One figure of each point. `within` are the intervals from inside each point's first process."""
    retimed = [result for result in group if len(result.timings) > 1]
    if not retimed:
        return within
    turns = list(dict.fromkeys(timing.turn for result in retimed for timing in result.timings))
    logs = np.full((len(retimed), len(turns)), np.nan)
    for row, result in enumerate(retimed):
        for timing in result.timings:
            logs[row, turns.index(timing.turn)] = math.log(figure(timing))
    fit = _fit(logs)
    fitted = {}
    for result, level, noise in zip(retimed, fit.levels.tolist(), fit.noise.tolist(), strict=True):
        estimate = _around(math.exp(level), math.hypot(noise, fit.drift))
        fitted[result] = replace(estimate, occasion=result.timings[-1].turn.occasion, own_half=_FOR_MANY_LOOKS * noise)
    borrowed = math.hypot(fit.single_noise, fit.drift)
    return [
        fitted.get(result) or _around(first.value, borrowed).widened_to(first)
        for result, first in zip(group, within, strict=True)
    ]


def _costs(
    group: Sequence[Measured], figure: Callable[[Build], float], resolution: float, least: float
) -> list[Estimate]:
    """One figure of each point's first build, with the spread of the builds that were made again.

    The half-width is never under `least` on a log scale, nor under `resolution` on the figure's own.
    """
    logs: dict[str, list[float]] = {}
    for result in group:
        sample = [math.log(figure(build) + resolution) for build in result.builds]
        logs[result.build_key] = max(logs.get(result.build_key, []), sample, key=len)
    degrees = sum(len(sample) - 1 for sample in logs.values())
    variances = {key: float(np.var(sample, ddof=1)) for key, sample in logs.items() if len(sample) > 1}
    pooled = sum(variance * (len(logs[key]) - 1) for key, variance in variances.items()) / max(degrees, 1)
    quantile = student_t(degrees) if degrees else 0
    estimates = []
    for result in group:
        value = figure(result.build)
        half = quantile * math.sqrt((variances.get(result.build_key, pooled) + pooled) / 2)
        factor = math.exp(max(half, least))
        estimates.append(Estimate(value, max(0.0, value / factor - resolution), value * factor + resolution))
    return estimates


def _with_group_spread(group: Sequence[Measured]) -> list[Measured]:
    speeds = [result.speed for result in group]
    qps = _speeds(group, lambda timing: timing.qps, [speed.qps for speed in speeds])
    rates = _speeds(group, lambda timing: timing.rate, [speed.rate for speed in speeds])
    p50 = _speeds(group, lambda timing: timing.p50_ms, [speed.latency_p50_ms for speed in speeds])
    p95 = _speeds(group, lambda timing: timing.p95_ms, [speed.latency_p95_ms for speed in speeds])
    p99 = _speeds(group, lambda timing: timing.p99_ms, [speed.latency_p99_ms for speed in speeds])
    has_rounds = any(len(result.timings) > 1 for result in group)
    # Whatever disturbs a batch disturbs a build too.
    disturbance = min(estimate.log_half for estimate in qps) if has_rounds else 0
    build_s = _costs(group, lambda build: build.build_s, _BUILD_RESOLUTION_S, disturbance)
    index_bytes = _costs(group, lambda build: build.index_bytes, MEMORY_RESOLUTION, 0)
    peak_bytes = _costs(group, lambda build: build.peak_bytes, MEMORY_RESOLUTION, 0)
    spread = []
    for number, result in enumerate(group):
        speed = replace(
            result.speed,
            qps=qps[number],
            rate=rates[number],
            latency_p50_ms=p50[number],
            latency_p95_ms=p95[number],
            latency_p99_ms=p99[number],
            covers_reruns=has_rounds,
        )
        costs = BuildCosts(build_s[number], index_bytes[number], peak_bytes[number])
        spread.append(replace(result, speed=speed, costs=costs))
    return spread


def with_spread[Kind: Result](results: Sequence[Kind]) -> list[Kind]:
    """The same results in the same order, with intervals for a rerun. Give it results as `score` makes them."""
    spread: dict[Result, Any] = {}
    measured: list[Measured] = [result for result in results if isinstance(result, Measured)]
    for group in comparable(measured):
        spread |= zip(group, _with_group_spread(group), strict=True)
    return [spread.get(result, result) for result in results]

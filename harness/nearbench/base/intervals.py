"""Estimates with their 95% confidence intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nearbench.base.arrays import Array

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    # Figures that were timed in turns on one occasion share the machine's drift, so it cannot set them apart.
    occasion: str = ""
    own_half: float = 0  # the half-width without that drift, on a log scale

    @property
    def log_half(self) -> float:
        return math.log(self.high / self.low) / 2

    @classmethod
    def certain(cls, value: float) -> "Estimate":
        return cls(value, value, value)

    def as_columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def mapped(self, rising: Callable[[float], float]) -> "Estimate":
        return Estimate(rising(self.value), rising(self.low), rising(self.high))

    def widened_to(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value, min(self.low, other.low), max(self.high, other.high))

    def dividing(self, amount: float) -> "Estimate":
        """`amount` over this: a rate from a time, or a time from a rate."""
        value, low, high = (amount / end if end else math.inf for end in (self.value, self.high, self.low))
        return replace(self, value=value, low=low, high=high)


def student_t(degrees: int) -> float:
    """Its 97.5th percentile, within 1%, by Fisher's expansion: a worker cannot wait for SciPy."""
    if degrees == 1:
        return 12.706
    return Z + 2.3723 / degrees + 2.8225 / degrees**2 + 2.5558 / degrees**3 + 1.5895 / degrees**4


def share_interval(shares: Array) -> Estimate:
    """The mean of one share in 0..1 for each query: Wilson's interval, at the effective sample size."""
    mean = float(shares.mean())
    variance = float(shares.var())
    # One query that misses a little says nothing of those that miss much, so add one worst case.
    worst = max(mean, 1 - mean) ** 2 / len(shares)
    spread = min(variance + worst, mean * (1 - mean))
    return wilson_interval(mean, len(shares) * (mean * (1 - mean) / spread if spread > 0 else 1))


def wilson_interval(mean: float, count: float) -> Estimate:
    centre = (mean + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * math.sqrt(mean * (1 - mean) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return Estimate(mean, min(mean, max(0.0, centre - half)), max(mean, min(1.0, centre + half)))


def quantile_interval(samples: Array, quantile: float) -> Estimate:
    """Between order statistics. Where the sample is too small to have one, the tail is taken as exponential."""
    ordered = np.sort(samples)
    count = len(samples)
    ranks = np.arange(1, count + 1)
    log_choose = np.concatenate([[0.0], np.cumsum(np.log((count - ranks + 1) / ranks))])
    hits = np.arange(count + 1)
    below = np.cumsum(np.exp(log_choose + hits * math.log(quantile) + (count - hits) * math.log(1 - quantile)))
    low = int(np.searchsorted(below, 0.025)) - 1
    high = int(np.searchsorted(below, 0.975))
    upper = float(ordered[min(high, count - 1)])
    if high >= count:
        tail = ordered[max(0, count * 3 // 4 - 1) :]
        upper += float((tail - tail[0]).mean()) * (2 + math.log(math.log(0.025) / math.log(quantile) / count))
    estimate = float(np.quantile(ordered, quantile))
    return Estimate(estimate, min(estimate, float(ordered[max(low, 0)])), max(estimate, upper))


def time_interval(repeats: Array, probes: Array) -> Estimate:
    """The median of `repeats`. `probes` are repeats of a shorter batch, which show the noise when repeats are few."""
    if len(repeats) >= 8:
        return quantile_interval(repeats, 0.5)
    groups = [np.log(group) for group in (repeats, probes) if len(group) > 1]
    degrees = sum(len(group) - 1 for group in groups)
    median = float(np.median(repeats))
    if not degrees:
        return Estimate(median, math.nan, math.nan)
    variance = sum(group.var() * len(group) for group in groups) / degrees
    # A median of three or more is a quarter less sure than a mean.
    half = student_t(degrees) * math.sqrt(variance / len(repeats)) * (1.25 if len(repeats) > 2 else 1)
    return Estimate(median, median * math.exp(-half), median * math.exp(half))

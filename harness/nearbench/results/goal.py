"""What a user asks of an index, and how a measured point stands against it."""

import math
from dataclasses import dataclass

from nearbench.base.errors import InputError
from nearbench.base.intervals import Estimate
from nearbench.base.text import figure, parse_bytes, parse_latency, parse_seconds, parsed, size
from nearbench.results.result import Measured
from nearbench.worker.job import MEMORY_RESOLUTION

SPEEDS = ("throughput", "latency")
OBJECTIVES = (*SPEEDS, "memory")
# A mean of shares such as 0.9 may come out a rounding below it.
RECALL_ROUNDING = 1e-9


@dataclass(frozen=True)
class Miss:
    limit: str
    words: str
    distance: float  # a log ratio


@dataclass(frozen=True)
class Limit:
    """One part of a goal, as a flag of tune and in words."""

    flag: str
    value: str
    words: str


@dataclass(frozen=True)
class Goal:
    objective: str = "throughput"
    recall: float | None = None
    accuracy: float | None = None
    max_memory: int | None = None
    max_build: float | None = None
    # The share of the recall's interval that must clear the target too: 0 judges the estimate, 1 its lower end.
    caution: float = 0
    max_p99: float | None = None  # seconds, for single queries
    ndcg: float | None = None  # a share of exact search's

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise InputError(f"the objective must be one of {', '.join(OBJECTIVES)}, not {self.objective!r}")
        for name, target in (("recall", self.recall), ("accuracy", self.accuracy), ("ndcg", self.ndcg)):
            if target is not None and not 0 < target <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, not {target}")

    @property
    def is_speed(self) -> bool:
        return self.objective in SPEEDS

    @property
    def counts_memory(self) -> bool:
        return bool(self.max_memory) or self.objective == "memory"

    @property
    def limits(self) -> list[Limit]:
        limits = []
        for name, target in (("recall", self.recall), ("accuracy", self.accuracy)):
            if target:
                limits.append(Limit(name, str(target), f"{name} of at least {target:g}"))
        if self.ndcg:
            limits.append(Limit("ndcg", str(self.ndcg), f"at least {self.ndcg:g} of exact search's nDCG"))
        if self.max_memory:
            limits.append(Limit("max-memory", str(self.max_memory), f"at most {size(self.max_memory)}"))
        if self.max_build:
            limits.append(Limit("max-build", f"{self.max_build:.9g}s", f"a build of at most {self.max_build:g} s"))
        if self.max_p99:
            ms = f"{1000 * self.max_p99:.9g}"
            limits.append(Limit("p99", f"{ms}ms", f"a p99 of at most {ms} ms"))
        return limits

    def cost(self, result: Measured) -> Estimate:
        """What the objective would have as low as can be."""
        if self.objective == "memory":
            # Sizes that are too small to measure all count alike.
            return result.costs.index_bytes.mapped(lambda size: max(size, MEMORY_RESOLUTION))
        if self.objective == "latency":
            return result.speed.latency_p50_ms
        return result.speed.rate.dividing(1)

    def allows(self, result: Measured) -> bool:
        return not self.misses(result)

    def good_enough(self, result: Measured) -> bool:
        """Whatever it costs."""
        return not self._poor_answers(result)

    def lack(self, result: Measured) -> float:
        """How far its answers are from good enough, as a log ratio."""
        return sum(miss.distance for miss in self._poor_answers(result))

    def misses(self, result: Measured) -> list[Miss]:
        costs = self._too_costly(result.build.sure_bytes, result.build.build_s)
        return self._poor_answers(result) + costs + self._too_late(result)

    def closest(self, results: list[Measured]) -> Measured:
        """One that does the job at too high a cost is closer than one that is cheap and does not."""

        def shortfall(result: Measured) -> tuple[bool, float]:
            return not self.good_enough(result), sum(miss.distance for miss in self.misses(result))

        return min(results, key=shortfall)

    def excess(self, index_bytes: float, build_s: float) -> float:
        """How far over the limits of memory and build time, as a log ratio; 0 within them."""
        return sum(miss.distance for miss in self._too_costly(index_bytes, build_s))

    def _poor_answers(self, result: Measured) -> list[Miss]:
        misses = []
        recall = result.answers.recall
        judged = recall.value - self.caution * (recall.value - recall.low)
        if self.recall and judged < self.recall - RECALL_ROUNDING:
            what = "the lower end of its recall" if self.caution else "its recall"
            words = f"{what} is {judged:.4f}, under {self.recall:g}"
            if recall.value >= self.recall:
                words += ", as there are too few queries to show more"
            misses.append(Miss("recall", words, _error_ratio(judged, self.recall)))
        elif self.recall == 1 and not result.build.exact and result.answers.is_partial:
            words = f"it was scored on only {result.answers.n_queries:,} queries, too few to show a recall of 1"
            misses.append(Miss("recall", words, _error_ratio(recall.low, 1)))
        accuracy = result.answers.accuracy.value
        if self.accuracy and not accuracy >= self.accuracy:
            words = f"its accuracy is {accuracy:.4f}, under {self.accuracy:g}"
            misses.append(Miss("accuracy", words, _error_ratio(accuracy, self.accuracy)))
        return misses + self._irrelevant(result)

    def _irrelevant(self, result: Measured) -> list[Miss]:
        relevance = result.answers.relevance
        if not self.ndcg:
            return []
        if not relevance:
            return [Miss("nDCG", "it answered no query that is judged", _error_ratio(0, self.ndcg))]
        kept = relevance.share
        judged = kept.value - self.caution * (kept.value - kept.low)
        if judged >= self.ndcg - RECALL_ROUNDING:
            return []
        words = f"it may keep only {judged:.4f} of exact search's nDCG, under {self.ndcg:g}"
        return [Miss("nDCG", words, _error_ratio(judged, self.ndcg))]

    def _too_late(self, result: Measured) -> list[Miss]:
        p99_ms = result.speed.latency_p99_ms.value
        if self.max_p99 and p99_ms > 1000 * self.max_p99:
            words = f"its p99 is {figure(p99_ms)} ms, over {figure(1000 * self.max_p99)} ms"
            return [Miss("p99", words, math.log(p99_ms / 1000 / self.max_p99))]
        if not result.speed.rate.value:
            return [Miss("p99", "no rate of arrivals keeps its p99 within the limit", math.log(1 + p99_ms))]
        return []

    def _too_costly(self, index_bytes: float, build_s: float) -> list[Miss]:
        misses = []
        if self.max_memory and index_bytes > self.max_memory:
            words = f"it needs {size(index_bytes)}, over {size(self.max_memory)}"
            misses.append(Miss("memory", words, math.log(index_bytes / self.max_memory)))
        if self.max_build and build_s > self.max_build:
            words = f"its build takes {figure(build_s)} s, over {self.max_build:g} s"
            misses.append(Miss("build time", words, math.log(build_s / self.max_build)))
        return misses


def _error_ratio(share: float, target: float) -> float:
    """The log of how many times more is wrong than the target allows. A target of 1 counts as 0.999."""
    return math.log((1.001 - share) / (1.001 - target))


def make_goal(
    objective: str,
    recall: float | None,
    accuracy: float | None,
    max_memory: str | float | None,
    max_build: str | float | None,
    ndcg: float | None,
    p99: str | None,
    caution: float,
) -> Goal:
    """From limits as a user writes them."""
    return Goal(
        objective=objective,
        recall=recall,
        accuracy=accuracy,
        max_memory=None if max_memory is None else parsed("max_memory", parse_bytes, max_memory),
        max_build=None if max_build is None else parsed("max_build", parse_seconds, max_build),
        caution=caution,
        max_p99=None if p99 is None else parsed("p99", parse_latency, p99),
        ndcg=ndcg,
    )

"""What the user asks of the tuner, and how a measured point stands against it."""

import math
from dataclasses import dataclass

from nearbench.base.errors import InputError
from nearbench.base.text import figure, size
from nearbench.results.ranking import Row, cost

OBJECTIVES = ("throughput", "latency", "memory")


@dataclass(frozen=True)
class Goal:
    objective: str
    recall: float | None
    accuracy: float | None
    max_memory: int | None
    max_build: float | None

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise InputError(f"the objective must be one of {', '.join(OBJECTIVES)}, not {self.objective!r}")
        if self.recall is None and self.accuracy is None:
            raise InputError("tune needs a target; give --recall or --accuracy, such as --recall 0.95")
        for name, target in (("recall", self.recall), ("accuracy", self.accuracy)):
            if target is not None and not 0 < target <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, not {target}")

    @property
    def counts_memory(self) -> bool:
        return bool(self.max_memory) or self.objective == "memory"

    def cost(self, row: Row) -> float:
        return max(row["index_bytes"], 1) if self.objective == "memory" else cost(row, self.objective)[0]

    def good_enough(self, row: Row, doubt: float = 1) -> bool:
        """`doubt` is the share of the recall's interval that must also clear the target."""
        recall = row["recall"] - doubt * (row["recall"] - row["recall_low"])
        return recall >= (self.recall or 0) and (self.accuracy is None or row["accuracy"] >= self.accuracy)

    def misses(self, row: Row) -> dict[str, float]:
        """Each limit that the row breaks, in words, with how far as a log ratio."""
        found = {}
        for name, target, value in (
            ("recall", self.recall, row["recall_low"]),
            ("accuracy", self.accuracy, row.get("accuracy", 0)),
        ):
            if target and value < target:
                what = "the lower end of its recall" if name == "recall" else "its accuracy"
                words = f"the {name} limit binds: {what} is {value:.4f}, under {target:g}"
                if name == "recall" and row["recall"] >= target:
                    words += ", as there are too few queries to show more"
                found[words] = math.log((1.001 - value) / (1.001 - target))
        return found | self._too_costly(row)

    def excess(self, index_bytes: float, build_s: float) -> float:
        """How far over the limits of memory and build time, as a log ratio; 0 within them."""
        return sum(self._too_costly({"index_bytes": index_bytes, "build_s": build_s}).values())

    def _too_costly(self, row: Row) -> dict[str, float]:
        found = {}
        if self.max_memory and row["index_bytes"] > self.max_memory:
            words = f"the memory limit binds: it needs {size(row['index_bytes'])}, over {size(self.max_memory)}"
            found[words] = math.log(row["index_bytes"] / self.max_memory)
        if self.max_build and row["build_s"] > self.max_build:
            words = f"the build time limit binds: it takes {figure(row['build_s'])} s, over {self.max_build:g} s"
            found[words] = math.log(row["build_s"] / self.max_build)
        return found

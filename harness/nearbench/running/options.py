"""What a caller may set beside a source: flags on the command line, and keywords in Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

type OneOrMany[Item] = Item | Sequence[Item]


@dataclass(frozen=True)
class Options:
    """Each is a key of an experiment file, and overrides it. They are checked as the file's values are."""

    # Of every [[dataset]].
    name: Any = None
    queries: Any = None
    label: Any = None
    columns: Any = None
    neighbors: Any = None
    attributes: Any = None
    query_attributes: Any = None
    bits: Any = None
    id: Any = None
    qrels: Any = None
    holdout: Any = None
    task: Any = None
    metric: Any = None
    scaling: Any = None
    # Of the top level.
    k: Any = None
    threads: Any = None
    seed: Any = None
    timeout: Any = None
    max_memory: Any = None
    search_time: Any = None
    repeat_time: Any = None
    rounds: Any = None
    # Of a [[workload]], where `updates` is the key `runbook`. They replace the file's workloads.
    where: Any = None
    keep: Any = None
    relation: Any = None
    updates: Any = None
    clients: Any = None
    p99: Any = None
    # Of [knn].
    weights: Any = None
    folds: Any = None
    repeats: Any = None
    # The only indexes to run: names, or [[index]] tables.
    index: Any = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Options:
        """Those of a function's arguments that are options, so that it need not list them a second time."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

"""The keys of an experiment file, and their types."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nearbench.base.errors import InputError
from nearbench.base.metrics import METRICS
from nearbench.base.text import parse_bytes, parse_seconds
from nearbench.data.dataset import Dataset
from nearbench.data.load import Companions, is_file, is_label_file, is_named, load, name_of, request_for
from nearbench.data.scaling import Scaling
from nearbench.index.protocol import Count, Settings
from nearbench.index.registry import anchored
from nearbench.index.settings import REQUIRES
from nearbench.results.store import STORE
from nearbench.workloads.updates import is_runbook_file


def as_list(value: Any) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


type Axis[Item] = Annotated[list[Item], Field(min_length=1), BeforeValidator(as_list)]
type Seconds = Annotated[float, BeforeValidator(parse_seconds)]
type Bytes = Annotated[int, BeforeValidator(parse_bytes)]
if TYPE_CHECKING:
    type MetricName = str
else:
    MetricName = Literal[tuple(METRICS)]


# The keys of a dataset that may name a file, as may `label`.
FILE_KEYS = ("source", "queries", "neighbors", "attributes", "query_attributes", "qrels")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class DatasetSpec(Strict):
    source: Any
    name: str | None = None
    queries: Any = None
    label: Any = None
    columns: Axis[str | int] | None = None
    neighbors: Any = None
    attributes: Any = None
    query_attributes: Any = None
    bits: bool | None = None
    id: str | None = None
    qrels: Any = None
    holdout: Count | None = None
    task: Literal["classification", "regression"] | None = None
    metric: Axis[MetricName] | None = None
    scaling: Axis[Scaling] | None = None

    @property
    def title(self) -> str:
        return self.name or name_of(self.source) or "data"

    def load(
        self, seed: int, for_study: bool = False, tested: tuple[str, ...] = (), keeps_every_row: bool = False
    ) -> Dataset:
        request = replace(request_for(self.label, self.columns, for_study, self.bits), tested=tested)
        companions = Companions(self.neighbors, self.attributes, self.query_attributes, self.qrels, self.id)
        if for_study:
            companions = Companions(self.neighbors, id=self.id)
        holdout = 0 if keeps_every_row else self.holdout
        data = load(self.source, self.queries, self.label, request, holdout, seed, companions)
        data.name = self.title
        return data

    def as_arguments(self, **others: Any) -> str:
        """Python's arguments to load it. An array that came from Python goes by the name of its argument."""

        def literal(name: str, value: Any) -> str:
            if name in self.path_keys():
                return repr(str(value))
            return repr(value) if isinstance(value, str | int) or name == "columns" else name

        source = repr(str(self.source)) if is_file(self.source) or is_named(self.source) else "source"
        given = {"queries": self.queries, "label": self.label, "columns": self.columns, "bits": self.bits or None}
        given |= others
        keywords = [f"{name}={literal(name, value)}" for name, value in given.items() if value is not None]
        return ", ".join([source, *keywords])

    def path_keys(self) -> list[str]:
        """The keys whose values are files."""
        keys = [key for key in FILE_KEYS if is_file(getattr(self, key))]
        if is_label_file(self.label):
            keys.append("label")
        return keys


class _Matrix(Strict):
    """A table whose further keys are parameters, where a list is an axis."""

    model_config = ConfigDict(extra="allow")

    @property
    def axes(self) -> dict[str, list[Any]]:
        return {name: as_list(values) for name, values in (self.model_extra or {}).items()}

    def combinations(self) -> Iterator[Settings]:
        axes = self.axes
        for values in product(*axes.values()):
            yield dict(zip(axes, values, strict=True))


class IndexSpec(_Matrix):
    name: str
    datasets: Axis[str] | None = None

    @property
    def axes(self) -> dict[str, list[Any]]:
        """One value of `requires` is itself a list, so only a list of lists is an axis."""
        axes = super().axes
        if REQUIRES in axes and not any(isinstance(value, list) for value in axes[REQUIRES]):
            axes[REQUIRES] = [axes[REQUIRES]]
        return axes

    def runs_on(self, dataset: str) -> bool:
        return self.datasets is None or dataset in self.datasets


class WorkloadSpec(_Matrix):
    kind: str

    def with_paths(self, change: Callable[[Path], Path | str]) -> WorkloadSpec:
        """With that change to each value that names a file."""
        if "runbook" not in self.axes:
            return self
        runbooks = [str(change(Path(each))) if is_runbook_file(each) else each for each in self.axes["runbook"]]
        return self.model_copy(update={"runbook": runbooks})


class StudySpec(Strict):
    """The `[knn]` table. Its k, metric and scaling are the file's own."""

    weights: Axis[Literal["uniform", "distance"]] = ["uniform", "distance"]
    folds: Annotated[int, Field(ge=2)] = 5
    repeats: Count | None = None


class Experiment(Strict):
    k: Axis[Count] | None = None
    threads: Axis[Count] | None = None
    metric: Axis[MetricName] | None = None
    scaling: Axis[Scaling] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    timeout: Seconds = 600
    max_memory: Bytes | None = None
    search_time: Seconds = 10
    repeat_time: Seconds = 0.3
    rounds: Annotated[int, Field(ge=0)] = 20
    dataset: Annotated[list[DatasetSpec], Field(min_length=1)]
    index: list[IndexSpec] = []
    workload: list[WorkloadSpec] = []
    knn: StudySpec | None = None
    # Not keys of the file: where it came from, and the indexes that flags ask for.
    _origin: Path | None = None
    _only: list[str] = []

    def came_from(self, origin: Path | None, only: list[str]) -> None:
        self._origin = origin
        self._only = only

    @property
    def title(self) -> str:
        return self._origin.stem if self._origin else self.dataset[0].title

    @property
    def where(self) -> str:
        """The start of an error message."""
        return f"{self._origin}: " if self._origin else ""

    @property
    def only(self) -> list[str]:
        return self._only

    @property
    def chosen_tables(self) -> list[IndexSpec]:
        """The `[[index]]` tables that flags ask for, or all of them."""
        return [table for table in self.index if not self._only or table.name in self._only]

    def metrics_of(self, spec: DatasetSpec, default: list[str]) -> list[str]:
        return list(dict.fromkeys(spec.metric or self.metric or default))

    def scalings_of(self, spec: DatasetSpec, default: list[str]) -> list[str]:
        return list(dict.fromkeys(spec.scaling or self.scaling or default))

    def locate(self, index: str) -> str:
        """An index's name as a worker can load it."""
        in_the_file = self._origin is not None and index not in self._only
        return anchored(index, self._origin.parent if self._origin and in_the_file else Path())

    def out_folder(self, out: str | os.PathLike[str] | None) -> Path:
        if not isinstance(out, str | os.PathLike | None):
            raise InputError("the second argument is the output folder; pass labels as label=, and queries as queries=")
        if out is not None:
            return Path(out).expanduser()
        if self._origin and self.title == "experiment" and (self._origin.parent / STORE).is_dir():
            return self._origin.parent  # a proposed matrix goes on in the folder that it was written to
        return Path("results", self.title.replace(":", "-").replace("/", "-"))

    def only_dataset(self, command: str) -> DatasetSpec:
        if len(self.dataset) > 1:
            raise InputError(f"{self.where}{command} takes one dataset, and the file has {len(self.dataset)}")
        return self.dataset[0]

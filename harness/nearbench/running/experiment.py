"""The experiment file: its keys, their checks, and the flags that override them."""

import json
import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypeVar

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nearbench.base.errors import InputError
from nearbench.base.metrics import METRICS
from nearbench.base.text import parse_bytes, parse_seconds
from nearbench.data.dataset import Dataset
from nearbench.data.load import is_file, is_label_file, is_named, load_dataset, name_of
from nearbench.data.readers.formats import naming
from nearbench.data.scaling import Scaling
from nearbench.index.protocol import Count, Settings
from nearbench.index.registry import anchored
from nearbench.results.store import STORE


def as_list(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


_Item = TypeVar("_Item")
if TYPE_CHECKING:
    Metric: TypeAlias = str
else:
    Metric = Literal[tuple(METRICS)]
Axis: TypeAlias = Annotated[list[_Item], Field(min_length=1), BeforeValidator(as_list)]
Seconds: TypeAlias = Annotated[float, BeforeValidator(parse_seconds)]
Bytes: TypeAlias = Annotated[int, BeforeValidator(parse_bytes)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class DatasetSpec(Strict):
    source: Any
    name: str | None = None
    queries: Any = None
    label: Any = None
    columns: Axis[str | int] | None = None
    neighbors: Any = None
    holdout: Count | None = None
    task: Literal["classification", "regression"] | None = None
    metric: Axis[Metric] | None = None
    scaling: Axis[Scaling] | None = None

    @property
    def title(self) -> str:
        return self.name or name_of(self.source) or "data"

    def load(self, seed: int) -> Dataset:
        columns = [str(column) for column in self.columns or ()]
        data = load_dataset(
            self.source,
            self.queries,
            self.label,
            columns=columns,
            neighbors=self.neighbors,
            holdout=self.holdout,
            seed=seed,
        )
        data.name = self.title
        return data

    def path_keys(self) -> list[str]:
        keys = [key for key in ("source", "queries", "neighbors") if is_file(getattr(self, key))]
        return keys + ["label"] * is_label_file(self.label)


class IndexSpec(Strict):
    model_config = ConfigDict(extra="allow")
    name: str
    datasets: Axis[str] | None = None

    @property
    def axes(self) -> dict[str, list[Any]]:
        return {name: as_list(values) for name, values in (self.model_extra or {}).items()}


class StudySpec(Strict):
    """The `[knn]` table. Its k, metric and scaling are the file's own."""

    weights: Axis[Literal["uniform", "distance"]] = ["uniform", "distance"]
    folds: Annotated[int, Field(ge=2)] = 5
    repeats: Count | None = None


class Experiment(Strict):
    k: Axis[Count] | None = None
    threads: Axis[Count] | None = None
    metric: Axis[Metric] | None = None
    scaling: Axis[Scaling] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    timeout: Seconds = 600
    max_memory: Bytes | None = None
    search_time: Seconds = 10
    repeat_time: Seconds = 0.3
    dataset: Annotated[list[DatasetSpec], Field(min_length=1)]
    index: list[IndexSpec] = []
    knn: StudySpec | None = None
    # Not keys of the file: where it came from, and the indexes that flags ask for.
    _origin: Path | None = None
    _only: list[str] = []

    @property
    def title(self) -> str:
        return self._origin.stem if self._origin else self.dataset[0].title

    @property
    def where(self) -> str:
        return f"{self._origin}: " if self._origin else ""

    @property
    def only(self) -> list[str]:
        return self._only

    @property
    def chosen_tables(self) -> list[IndexSpec]:
        """The `[[index]]` tables that flags ask for, or all of them."""
        return [table for table in self.index if not self._only or table.name in self._only]

    def locate(self, index: str) -> str:
        """An index's name as a worker can load it."""
        return anchored(index, self._origin.parent if self._origin and index not in self._only else Path())

    def out_folder(self, out: str | os.PathLike[str] | None) -> Path:
        if not isinstance(out, str | os.PathLike | None):
            raise InputError("the second argument is the output folder; pass labels as label=, and queries as queries=")
        if out is None and self._origin and self.title == "experiment" and (self._origin.parent / STORE).is_dir():
            return self._origin.parent  # a proposed matrix goes on in the folder that it was written to
        return (
            Path("results", self.title.replace(":", "-").replace("/", "-")) if out is None else Path(out).expanduser()
        )

    def only_dataset(self, command: str) -> DatasetSpec:
        if len(self.dataset) > 1:
            raise InputError(f"{self.where}{command} takes one dataset, and the file has {len(self.dataset)}")
        return self.dataset[0]

    def to_toml(self, folder: Path) -> str:
        """A file to keep in `folder`. Arrays given from Python are left for the user to save and name."""

        def relative(path: Any) -> str:
            near = os.path.relpath(Path(path).resolve(), folder.resolve())
            return near if near.count("..") <= 3 and not is_named(near) else str(Path(path).resolve())

        document = self.model_dump(exclude_defaults=True, exclude={"dataset", "index"})
        tables = [tomli_w.dumps(_unwrapped(document))]
        for spec in self.dataset:
            table = {key: value for key, value in spec if value is not None} | {"name": spec.title}
            table |= {key: relative(table[key]) for key in spec.path_keys()}
            for key in ("source", "queries", "label"):
                if not isinstance(table.get(key, ""), str | int):
                    table[key] = f"{key}.npy"
                    tables.append(f"# `{key}` came from Python: save it as {key}.npy beside this file.\n")
            tables.append("[[dataset]]\n" + tomli_w.dumps(_unwrapped(table)))
        for index in self.index:
            place, colon, attribute = self.locate(index.name).rpartition(":")
            name = f"{relative(place) if place.endswith('.py') else place}{colon}{attribute}"
            tables.append(
                "[[index]]\n" + tomli_w.dumps(_unwrapped(index.model_dump(exclude_none=True) | {"name": name}))
            )
        return "\n".join(tables).lstrip().replace("[\n    ", "[").replace(",\n    ", ", ").replace(",\n]", "]")


def _unwrapped(table: Settings) -> Settings:
    single = {key: value[0] for key, value in table.items() if isinstance(value, list) and len(value) == 1}
    return table | {key: value for key, value in single.items() if not isinstance(value, list)}


_TABLES: dict[str, type[Strict]] = {"dataset": DatasetSpec, "index": IndexSpec, "knn": StudySpec}


def _explained(error: ValidationError) -> str:
    problems = error.errors()
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path, model, place = list(problem["loc"]), _TABLES.get(str(problem["loc"][0])), ""
    if model and len(path) > 1:
        table = path.pop(0)
        place = f"[[{table}]] {int(path.pop(0)) + 1}: " if isinstance(path[0], int) else f"[{table}]: "
    key = path[0] if path else "it"
    if problem["type"] == "extra_forbidden":
        return f'{place}unknown key "{key}"; the keys are {", ".join((model or Experiment).model_fields)}'
    if key in ("dataset", "index") and not place:
        return f"it needs each {key} in a table of its own, headed [[{key}]]"
    if problem["type"] == "missing":
        return f'{place}the key "{key}" is missing'
    if problem["type"] == "value_error":
        return f"{place}{key} {problem['ctx']['error']}"
    return f"{place}{key} {problem['msg'].partition(' ')[2]}, not {problem['input']!r}"


def _read_file(path: Path) -> Settings:
    with naming(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        document = tomllib.loads(text)
        json.dumps(document, allow_nan=False)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except (TypeError, ValueError):
        raise InputError(f"{path}: values must be finite numbers, text or booleans; put quotes around a date") from None
    return document


def load_experiment(source: Any, options: Settings) -> Experiment:
    """An experiment file, or any other source as an experiment of one dataset. `options` override it."""
    origin = Path(source) if is_file(source) and Path(source).suffix.lower() == ".toml" else None
    document = _read_file(origin) if origin else {"dataset": [{"source": source}]}
    options = {key: value for key, value in options.items() if value is not None}
    only = as_list(options.pop("index", []))
    per_dataset = {key: options.pop(key) for key in list(options) if key in DatasetSpec.model_fields}
    if "knn" in options and isinstance(document.get("knn"), dict):
        options["knn"] = document["knn"] | options["knn"]
    try:
        experiment = Experiment.model_validate(document | options)
    except ValidationError as error:
        raise InputError(f"{f'{origin}: ' if origin else ''}{_explained(error)}") from None
    experiment._origin, experiment._only = origin, only
    if not all(isinstance(name, str) for name in only):
        raise InputError("index must be names, such as 'faiss' or 'file.py:Class', that a fresh process can load")
    for number, spec in enumerate(experiment.dataset):
        for key in ("source", "queries", "neighbors", "label") if origin else ():
            if not isinstance(getattr(spec, key), str | None) and (key != "label" or type(spec.label) is not int):
                raise InputError(
                    f"{origin}: [[dataset]] {number + 1}: {key} should be one text, not {getattr(spec, key)!r}"
                )
        for key in spec.path_keys() if origin else ():
            setattr(spec, key, (origin or Path()).parent / Path(getattr(spec, key)).expanduser())
        try:
            experiment.dataset[number] = DatasetSpec.model_validate(dict(spec) | per_dataset)
        except ValidationError as error:
            raise InputError(_explained(error)) from None
    return experiment

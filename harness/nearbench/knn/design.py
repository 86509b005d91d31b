"""What a study will try, with every mistake found before any work."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, is_sparse
from nearbench.base.errors import Failure, InputError, Unsupported
from nearbench.base.kinds import kind_of, pack_bits
from nearbench.base.limits import available_cores
from nearbench.base.metrics import DENSE_METRICS, Kind
from nearbench.base.progress import progress
from nearbench.base.secrets import hide_text, secrets_in
from nearbench.base.text import listed
from nearbench.data.copies import Copies, find_copies
from nearbench.data.dataset import Dataset, EncodedLabels, encode_labels
from nearbench.data.load import load_queries, request_for
from nearbench.data.scaling import SCALINGS
from nearbench.data.split import assign_folds
from nearbench.index.pca import check_components
from nearbench.index.protocol import Settings
from nearbench.index.registry import baseline_name, find_signature
from nearbench.index.settings import IndexSettings, Wrappers
from nearbench.knn.neighbors import Neighbors, Searching
from nearbench.knn.preparation import Preparation, plan_preparation
from nearbench.running.experiment import Experiment, StudySpec
from nearbench.workloads.voting import check_weights

DEFAULT_KS = (1, 2, 3, 4, 5, 6, 7, 9, 11, 15, 21, 31, 45)
_DEFAULT_METRICS = ("euclidean", "manhattan", "chebyshev")
# From this many columns, as in texts and images, a row's direction often says more than its length.
_WIDE = 32
# Small data is shuffled and validated again, until about this many rows have been predicted.
_ENOUGH_PREDICTIONS = 2000
_MOST_REPEATS = 10


@contextmanager
def _blaming(searching: Searching) -> Iterator[None]:
    """An index runs in this process, and its error may quote a secret, so the error itself is not passed on."""
    secrets = secrets_in(searching.params)
    try:
        yield
    except InputError as error:
        kind = Unsupported if isinstance(error, Unsupported) else InputError
        raise kind(hide_text(str(error), secrets)) from None
    except Exception as error:
        message = hide_text(f"{searching.index} failed: {type(error).__name__}: {error}", secrets)
        raise Failure(message).with_traceback(error.__traceback__) from None


@dataclass(frozen=True)
class Fold:
    training: Array  # row numbers
    validation: Array


@dataclass(frozen=True)
class Design:
    data: Dataset
    labels: EncodedLabels
    preparation: Preparation
    new: Dataset | None  # the rows to predict
    scalings: list[str]
    metrics: list[str]
    weights: list[str]
    ks: list[int]
    folds: int
    fold_of: list[Array]  # for each repeat, the fold of each row
    seed: int
    searching: Searching
    notes: list[str]

    @property
    def repeats(self) -> int:
        return len(self.fold_of)

    def every_fold(self) -> Iterator[Fold]:
        for fold_of in self.fold_of:
            for fold in range(self.folds):
                yield Fold(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold))

    def neighbors(self, vectors: Array, queries: Array, metric: str, k: int) -> tuple[Array, Array]:
        with _blaming(self.searching), closing(Neighbors(vectors, metric, self.searching)) as found:
            return found.of(queries, k)


def make_design(experiment: Experiment, index_params: Settings, predict: Any = None) -> Design:
    spec = experiment.only_dataset("knn")
    settings = experiment.knn or StudySpec()
    searching = _searching(experiment, index_params)
    offered = _offered_metrics(searching)
    data = spec.load(experiment.seed, for_study=True)
    request = request_for(None, spec.columns, for_study=True, bits=spec.bits)
    new = None if predict is None else load_queries(predict, data, request)
    preparation = plan_preparation(data, new)
    data.notes += preparation.remarks
    progress.say(data.summary())
    labels = _labels(data, spec.task)
    rows = len(labels.targets)
    if settings.folds > rows:
        raise InputError(f"{data.name} has {rows} base rows, too few for {settings.folds} folds")
    copies = find_copies(data.vectors)
    repeats = settings.repeats or max(1, min(_MOST_REPEATS, _ENOUGH_PREDICTIONS // rows))
    seeds = range(experiment.seed + 1, experiment.seed + 1 + repeats)
    fold_of = [assign_folds(copies, labels.targets, settings.folds, seed) for seed in seeds]
    training_rows = rows - max(int(np.bincount(folds).max()) for folds in fold_of)
    ks = sorted(set(experiment.k or [k for k in DEFAULT_KS if k <= training_rows]))
    if ks[-1] > training_rows:
        raise InputError(f"k = {ks[-1]} is more than the {training_rows} rows that a training fold holds")
    check_components(Wrappers.among(searching.params).pca, training_rows, preparation.width)
    metrics = experiment.metrics_of(spec, _default_metrics(data, offered))
    are_dense = all(kind_of(data.vectors, metric) == "dense" for metric in metrics)
    scalings = experiment.scalings_of(spec, list(SCALINGS) if are_dense else ["none"])
    if not are_dense and scalings != ["none"]:
        raise InputError(f"{data.name}: scaling is for dense rows, and not for bits or sparse rows")
    if data.bits and metrics != ["hamming"]:
        raise InputError(f"{data.name} has packed bits, which a study compares by hamming")
    if "hamming" in metrics and not data.bits:
        pack_bits(data.vectors, data.name)  # it refuses values that are not bits
    for weights, metric in product(settings.weights, metrics):
        check_weights(weights, metric)
    return Design(
        data=data,
        labels=labels,
        preparation=preparation,
        new=new,
        scalings=scalings,
        metrics=metrics,
        weights=list(dict.fromkeys(settings.weights)),
        ks=ks,
        folds=settings.folds,
        fold_of=fold_of,
        seed=experiment.seed,
        searching=searching,
        notes=_notes(labels, copies, settings.folds),
    )


def _searching(experiment: Experiment, given: Settings) -> Searching:
    tables = experiment.chosen_tables
    names = experiment.only or [table.name for table in tables] or [baseline_name()]
    combinations = [params for table in tables for params in islice(table.combinations(), 2)]
    if len(names) > 1 or len(combinations) != len(tables) or len(tables) > 1:
        raise InputError(
            f"{experiment.where}a study runs on one index with one value for each parameter; choose it with --index"
        )
    params = combinations[0] | given if combinations else given
    return Searching(experiment.locate(names[0]), params, max(experiment.threads or [available_cores()]))


def _default_metrics(data: Dataset, offered: dict[Kind, list[str]]) -> list[str]:
    if data.bits:
        return ["hamming"]
    if is_sparse(data.vectors):
        return [metric for metric in ("cosine", "jaccard") if metric in offered["sparse"]] or ["cosine"]
    usual = (*_DEFAULT_METRICS, "cosine") if data.vectors.shape[1] >= _WIDE else _DEFAULT_METRICS
    return [metric for metric in usual if metric in offered["dense"]] or offered["dense"][:1] or [usual[0]]


def _offered_metrics(searching: Searching) -> dict[Kind, list[str]]:
    """The index's parameters are checked on the way."""
    with _blaming(searching):
        signature = find_signature(searching.index)
    build = IndexSettings.split(signature.check(searching.params), signature.search).build
    dense = [metric for metric in DENSE_METRICS if build.searched_metric(metric) in signature.traits.metrics]
    return {"dense": dense, "sparse": list(signature.traits.sparse_metrics)}


def _labels(data: Dataset, task: str | None) -> EncodedLabels:
    if data.labels is None:
        # A label is most often the last column, or one of text.
        names = [*reversed(data.columns or []), *data.left_out]
        hint = f"; it has {listed(names)}" if len(names) > 1 else ""
        raise InputError(f"{data.name} has no label to predict; name its column or .npy file with --label{hint}")
    labels = encode_labels(data, task)
    if len(np.unique(labels.targets)) < 2:
        raise InputError(f'{data.name}: one class only, "{data.labels[0]}", so there is nothing to predict')
    return labels


def _notes(labels: EncodedLabels, copies: Copies, folds: int) -> list[str]:
    notes = []
    if copies.count:
        notes.append(f"Among the base rows, {copies.remark('each fold')}.")
    values, counts = np.unique(labels.targets, return_counts=True)
    if labels.classes is not None and (counts < folds).any():
        small = listed([str(name) for name in labels.classes[values[counts < folds]]])
        notes.append(
            f"Classes with fewer rows than the {folds} folds are kept, and validated in only some folds: {small}."
        )
    if labels.query_targets is None:
        notes.append("The queries have no labels, so there is no test score.")
    return notes

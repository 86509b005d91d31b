"""scikit-learn estimators on any index."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nearbench.base.arrays import Array, check_count, check_k
from nearbench.base.kinds import as_kind
from nearbench.base.metrics import SPARSE_METRICS, check_metric
from nearbench.base.threads import thread_count
from nearbench.index.protocol import Settings
from nearbench.index.registry import baseline_name
from nearbench.index.settings import Wrappers
from nearbench.knn.neighbors import Neighbors, Searching
from nearbench.workloads.voting import NO_VOTE, check_weights, neighbor_weights, predict, tallies

_EXACT_SCAN = baseline_name()


class _KNN(BaseEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "uniform",
        metric: str = "euclidean",
        index: str | type = _EXACT_SCAN,
        index_params: Settings | None = None,
        pca: int | None = None,
        rerank: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.threads = threads
        self.index = index
        self.index_params = index_params
        self.pca = pca
        self.rerank = rerank

    @property
    def _checks(self) -> dict[str, Any]:
        """For scikit-learn's own. Ours name the value that is not finite, and the metrics that sparse rows take."""
        return {"accept_sparse": "csr", "ensure_all_finite": False}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric in SPARSE_METRICS
        return tags

    def _fit(self, X: Array, targets: Array) -> Self:
        check_count(self.n_neighbors, "n_neighbors")
        check_metric(self.metric)
        check_weights(self.weights, self.metric)
        params = (self.index_params or {}) | Wrappers(self.pca or 0, self.rerank or 0).as_params()
        self._recipe = (
            as_kind(X, self.metric, "X"),
            self.metric,
            Searching(self.index, params, thread_count(self.threads)),
        )
        if hasattr(self, "_neighbors"):
            self._neighbors.close()
        self._neighbors: Neighbors = Neighbors(*self._recipe)
        self.targets_ = targets
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """(distances, ids) of each row's neighbours. With no `X`, those of the fitted rows, without themselves."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if X is None:
            ids, distances = self._others(check_k(k, len(self.targets_) - 1))
        else:
            queries = as_kind(validate_data(self, X, reset=False, **self._checks), self.metric, "X", self._recipe[0])
            ids, distances = self._neighbors.of(queries, k)
        return (distances, ids) if return_distance else ids

    def _others(self, k: int) -> tuple[Array, Array]:
        ids, distances = self._neighbors.of(self._recipe[0], k + 1)
        is_itself = ids == np.arange(len(ids))[:, None]
        # A row with many copies, or in an approximate index, may not find itself, and then loses its furthest.
        kept = np.argsort(is_itself, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(ids, kept, axis=1), np.take_along_axis(distances, kept, axis=1)

    def _ballots(self, X: Any) -> tuple[Array, Array]:
        distances, ids = self.kneighbors(X)
        return ids, neighbor_weights(ids, distances if self.weights == "distance" else None)

    def _predict(self, X: Any) -> Array:
        return predict(*self._ballots(X), self.targets_, [self.n_neighbors])[0]

    # Most indexes cannot be pickled, so a loaded estimator builds its own again.
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_neighbors"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_recipe" in state:
            self._neighbors = Neighbors(*self._recipe)


class KNNClassifier(ClassifierMixin, _KNN):
    """The vote of the nearest neighbours; a tie goes to the lowest class.

    `index` and `index_params` are as for `create`. A query with no neighbour gets the commonest class.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, **self._checks)
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        return self._fit(X, targets)

    def predict(self, X: Any) -> Array:
        winners = self._predict(X)
        return self.classes_[np.where(winners == NO_VOTE, np.bincount(self.targets_).argmax(), winners)]

    def predict_proba(self, X: Any) -> Array:
        ids, weights = self._ballots(X)
        votes = next(tallies(self.targets_[ids], weights, len(self.classes_), [self.n_neighbors]))
        votes[~votes.any(axis=1)] = np.bincount(self.targets_)
        return votes / votes.sum(axis=1, keepdims=True)


class KNNRegressor(RegressorMixin, _KNN):
    """The mean of the nearest neighbours' targets. A query with no neighbour gets the mean of all."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, **self._checks)
        return self._fit(X, y.astype(np.float64))

    def predict(self, X: Any) -> Array:
        return self._predict(X)

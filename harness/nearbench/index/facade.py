"""`create`: the one wrapper that checks, converts, reduces and re-ranks for every adapter."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nearbench.base.arrays import Array, Vectors, as_float32, as_matrix, check_ids, check_k
from nearbench.base.errors import InputError, Unsupported
from nearbench.base.metrics import check_metric
from nearbench.base.threads import thread_count
from nearbench.index.helpers import shift_for
from nearbench.index.pca import Projection, metric_after_pca
from nearbench.index.protocol import Settings
from nearbench.index.registry import load_adapter, signature_of

if TYPE_CHECKING:
    from nearbench.kernels.exact import Rescorer


def searched_metric(metric: str, pca: int | None) -> str:
    return metric_after_pca(metric) if pca else metric


def check_supported(name: str, metrics: tuple[str, ...], metric: str, pca: int | None) -> None:
    if searched_metric(metric, pca) not in metrics:
        raise Unsupported(f"{name} does not take {searched_metric(metric, pca)}; it takes {', '.join(metrics)}")


class CheckedIndex:
    """An adapter that takes any real 2-D array, with optional PCA before it and re-ranking after."""

    def __init__(self, index: str | type, params: Settings) -> None:
        adapter = load_adapter(index) if isinstance(index, str) else index
        self.signature = signature_of(adapter, index if isinstance(index, str) else index.__name__)
        params = self.signature.check(params)
        self._pca: int | None = params.pop("pca", None)
        self._rerank: int = params.pop("rerank", None) or 0
        self._defaults = {name: params.pop(name) for name in list(params) if name in self.signature.search}
        self.adapter: Any = adapter(**params)
        self._shape: tuple[int, ...] | None = None

    def build(self, vectors: Any, metric: str = "euclidean", threads: int | None = None) -> None:
        """Index `vectors`. A float32 array may be borrowed, so do not change it while the index lives."""
        check_metric(metric)
        threads = thread_count(threads)
        matrix = as_matrix(vectors, "vectors")
        shift = shift_for(matrix, metric)
        self.build_prepared(as_float32(matrix, shift, "vectors"), metric, threads, shift)

    def build_prepared(self, vectors: Vectors, metric: str, threads: int, shift: Array | None = None) -> None:
        """`build` without the checks: the part that the runner times."""
        check_supported(self.signature.name, self.signature.metrics, metric, self._pca)
        self._shape, self._shift = None, shift
        self._project = Projection(vectors, self._pca, metric, threads) if self._pca else None
        self._rescorer: Rescorer | None = None
        if self._rerank:
            from nearbench.kernels import exact as search

            self._rescorer = search.Rescorer(vectors, metric, threads, shrink=True)
        reduced = self._project(vectors) if self._project else vectors
        self.adapter.build(reduced, searched_metric(metric, self._pca), threads)
        self._shape = vectors.shape

    def search(self, queries: Any, k: int = 10, **params: Any) -> Array:
        """(queries, k) int64 row numbers, nearest first, padded with -1."""
        if self._shape is None:
            raise InputError("the index is not built; call build(vectors, metric, threads) first")
        rows, columns = self._shape
        search, k = self.searcher(**params), check_k(k, rows)
        prepared = as_float32(as_matrix(queries, "queries", columns), self._shift, "queries")
        if not len(prepared):
            return np.empty((0, k), np.int64)
        return check_ids(search(prepared, k), len(prepared), k, rows)

    def searcher(self, **params: Any) -> Callable[[Vectors, int], Any]:
        """`search` without the checks: the part that the runner times."""
        if params:
            params = self.signature.check(params, [*self.signature.search, *["rerank"] * bool(self._rerank)])
        rerank = params.pop("rerank", self._rerank)
        search = partial(self.adapter.search, **self._defaults | params)
        project, rescorer, rows = self._project, self._rescorer, self._shape[0] if self._shape else 0

        def search_reduced(queries: Vectors, k: int) -> Any:
            return search(project(queries) if project else queries, k)

        def search_and_rerank(queries: Vectors, k: int) -> Array:
            assert rescorer
            wanted = min(max(rerank, k), rows)
            return rescorer.nearest(queries, check_ids(search_reduced(queries, wanted), len(queries), wanted, rows), k)

        return search_and_rerank if rerank else search_reduced if project else search

    def close(self) -> None:
        self._shape = None
        if hasattr(self.adapter, "close"):
            self.adapter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def create(index: str | type, /, **params: Any) -> CheckedIndex:
    """An unbuilt index, by name, `file.py:Class`, `package.module:Class` or class.

    `params` are its build parameters, defaults for its search parameters, `pca` (dimensions to
    keep) and `rerank` (candidates to score again on the original vectors).
    """
    return CheckedIndex(index, params)

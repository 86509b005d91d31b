"""Measure nearest-neighbour indexes on your own vectors: accuracy, time and memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearbench.data.load import load_dataset as load_dataset
    from nearbench.index.conformance import CHECKS as CHECKS
    from nearbench.index.conformance import check as check
    from nearbench.index.facade import create as create
    from nearbench.index.protocol import Count as Count
    from nearbench.index.protocol import Ids as Ids
    from nearbench.index.protocol import Index as Index
    from nearbench.index.protocol import Settings as Settings
    from nearbench.index.protocol import Unsupported as Unsupported
    from nearbench.index.protocol import Vectors as Vectors
    from nearbench.kernels.exact import exact_neighbors as exact_neighbors
    from nearbench.knn.estimators import KNNClassifier as KNNClassifier
    from nearbench.knn.estimators import KNNRegressor as KNNRegressor
    from nearbench.knn.study import knn_study as knn_study
    from nearbench.report.comparison import write_report as write_report
    from nearbench.results.diff import diff as diff
    from nearbench.results.scores import load_results as load_results
    from nearbench.running.runner import run as run
    from nearbench.tuning.tune import tune as tune
    from nearbench.workloads.truth import write_truth as write_truth

__version__ = "0.1.0"

# Imported on first use, so that `--help` and a worker pay only for what they call.
_HOMES = {
    "CHECKS": "index.conformance",
    "check": "index.conformance",
    "load_dataset": "data.load",
    "exact_neighbors": "kernels.exact",
    "create": "index.facade",
    "KNNClassifier": "knn.estimators",
    "KNNRegressor": "knn.estimators",
    "knn_study": "knn.study",
    "Count": "index.protocol",
    "Ids": "index.protocol",
    "Index": "index.protocol",
    "Settings": "index.protocol",
    "Unsupported": "index.protocol",
    "Vectors": "index.protocol",
    "diff": "results.diff",
    "write_report": "report.comparison",
    "run": "running.runner",
    "load_results": "results.scores",
    "write_truth": "workloads.truth",
    "tune": "tuning.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearbench' has no attribute {name!r}")
    return getattr(import_module(f"nearbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]

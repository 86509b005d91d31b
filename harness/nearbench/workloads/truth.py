"""The exact neighbours of a problem, and the true distances of an index's answers."""

from dataclasses import dataclass, field

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import Failure
from nearbench.base.limits import available_cores
from nearbench.base.metrics import METRICS, plain_distances
from nearbench.data.dataset import Judgements
from nearbench.data.naming import Names
from nearbench.data.problem import Problem, Targets

TIE_TOLERANCE = 1e-5
SPOT_CHECKS = 3


@dataclass(frozen=True)
class Truth:
    """With an outcome, all that its scores need. Queries are in the problem's order."""

    metric: str
    ids: Array
    distances: Array
    targets: Targets | None
    own: dict[str, Array] = field(default_factory=dict)  # any further values of a workload
    judgements: Judgements | None = None
    names: Names | None = None  # stored apart, for they can change while the truth stays the same


def as_near_as(distances: Array, kth: Array, metric: str) -> Array:
    return distances <= kth + TIE_TOLERANCE * np.abs(kth) + METRICS[metric].rounding


def checked_neighbors(problem: Problem, k: int, threads: int) -> tuple[Array, Array]:
    """The exact scan's ids and distances. It also serves as an index, so NumPy grades it on a few queries."""
    from nearbench.kernels.any_kind import exact_scan

    ids, distances = exact_scan(problem.vectors, problem.metric, threads, keep=False).search(problem.queries, k)
    for number, plain in enumerate(plain_distances(problem.vectors, problem.queries[:SPOT_CHECKS], problem.metric)):
        spot_check(problem.metric, plain, slice(None), ids[number], distances[number])
    return ids, distances


def spot_check(name: str, plain: Array, among: Array | slice, ids: Array, distances: Array) -> None:
    """One query's neighbours, against NumPy's distances to every row."""
    metric = METRICS[name]
    # Products of opposite signs cancel, and leave the rounding of the largest.
    rounding = 1e-12 * np.abs(plain).max() if metric.signed else 100 * metric.rounding
    expected = np.sort(np.partition(plain[among], len(ids) - 1)[: len(ids)])
    if not all(np.allclose(found, expected, 1e-9, rounding) for found in (plain[ids], distances)):
        raise Failure("the exact scan disagrees with NumPy; please report this, with your CPU's model")


def true_distances(problem: Problem, ids: Array, asked: Array | slice = slice(None)) -> Array:
    """The float64 distance from each of the first `asked` queries to each of its `ids`."""
    from nearbench.kernels.any_kind import distances_to

    queries = problem.queries[np.arange(problem.query_count)[asked][: len(ids)]]
    return distances_to(problem.vectors, queries, ids, problem.metric)


def compute_truth(problem: Problem, k: int) -> Truth:
    ids, _ = checked_neighbors(problem, k, available_cores())
    # Measured again as answers will be, so that the same row has the same distance to the last bit.
    distances = true_distances(problem, ids)
    narrow_ids = ids.astype(np.min_scalar_type(-problem.rows))
    return Truth(problem.metric, narrow_ids, distances, problem.source.targets, judgements=problem.source.judgements)


def disagreement(problem: Problem, distances: Array, asked: Array | slice = slice(None)) -> str | None:
    """A remark if the file's own neighbours of the `asked` queries are not ours."""
    data = problem.source.data
    theirs = data.neighbors
    if theirs is None or problem.scaling != "none" or data.metric not in (None, problem.metric):
        return None
    if theirs.ndim != 2 or len(theirs) != data.queries.shape[0] or theirs.dtype.kind not in "iu" or not theirs.size:
        return f"{data.name}: its own neighbours disagree with its queries in shape or type; using ours"
    k = min(theirs.shape[1], distances.shape[1])
    theirs = theirs[problem.source.order[asked], :k].astype(np.int64)
    found = true_distances(problem, np.where((theirs < problem.rows) & (theirs >= 0), theirs, -1), asked)
    wrong = int((~as_near_as(found, distances[:, k - 1 : k], problem.metric)).any(axis=1).sum())
    if not wrong:
        return None
    return (
        f"{data.name}: its own neighbours disagree with the exact ones on "
        f"{wrong:,} of {len(found):,} queries; using ours"
    )

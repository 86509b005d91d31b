"""The exact neighbours of a problem, and the true distances of an index's answers."""

from dataclasses import dataclass, field

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import Failure
from nearbench.base.limits import available_cores
from nearbench.base.metrics import METRICS, plain_distances
from nearbench.base.threads import split_evenly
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


def as_near_as(distances: Array, kth: Array, metric: str) -> Array:
    return distances <= kth + TIE_TOLERANCE * np.abs(kth) + METRICS[metric].rounding


def checked_neighbors(problem: Problem, k: int, threads: int) -> tuple[Array, Array]:
    """The exact scan's ids and distances. It also serves as an index, so NumPy grades it on a few queries."""
    from nearbench.kernels.exact import ExactScan

    ids, distances = ExactScan(problem.vectors, problem.metric, threads, keep=False).search(problem.queries, k)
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
    from nearbench.kernels.distance import stored_type
    from nearbench.kernels.exact import Rescorer

    vectors = problem.vectors
    queries = problem.queries[asked][: len(ids)] if isinstance(asked, slice) else problem.queries[asked[: len(ids)]]
    if vectors.flags.c_contiguous and vectors.flags.aligned and stored_type(vectors) == vectors.dtype:
        return Rescorer(vectors, problem.metric, available_cores()).distances(queries, ids)
    # Other layouts would be converted whole, so fetch only the rows that are needed.
    distances = np.empty(ids.shape)
    for part in split_evenly(len(ids), 1, max(1, (1 << 22) // (ids.shape[1] * problem.columns))):
        places = np.where(ids[part] >= 0, np.arange(ids[part].size).reshape(-1, ids.shape[1]), -1)
        distances[part] = Rescorer(vectors[ids[part].ravel()], problem.metric, 1).distances(queries[part], places)
    return distances


def compute_truth(problem: Problem, k: int) -> Truth:
    ids, _ = checked_neighbors(problem, k, available_cores())
    # Measured again as answers will be, so that the same row has the same distance to the last bit.
    distances = true_distances(problem, ids)
    return Truth(problem.metric, ids.astype(np.min_scalar_type(-problem.rows)), distances, problem.source.targets)


def disagreement(problem: Problem, distances: Array, asked: Array | slice = slice(None)) -> str | None:
    """A remark if the file's own neighbours of the `asked` queries are not ours."""
    data = problem.source.data
    theirs = data.neighbors
    if theirs is None or problem.scaling != "none" or data.metric not in (None, problem.metric):
        return None
    if theirs.ndim != 2 or len(theirs) != len(data.queries) or theirs.dtype.kind not in "iu" or not theirs.size:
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

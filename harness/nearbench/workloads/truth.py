"""The exact neighbours of a problem, the true distances of an index's answers, and `nearbench truth`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array, check_k
from nearbench.base.atomic import replacing
from nearbench.base.errors import Failure, InputError
from nearbench.base.metrics import METRICS, plain_distances
from nearbench.base.progress import progress
from nearbench.base.record import Record
from nearbench.base.threads import available_cores, split_evenly
from nearbench.data.problem import Problem

TIE_TOLERANCE = 1e-5
_SPOT_CHECKS = 3


def as_near_as(distances: Array, kth: Array, metric: str) -> Array:
    return distances <= kth + TIE_TOLERANCE * np.abs(kth) + METRICS[metric].rounding


def checked_neighbors(vectors: Array, queries: Array, k: int, metric: str, threads: int) -> tuple[Array, Array]:
    """The exact scan's answer. It also serves as an index, so NumPy grades it on a few queries."""
    from nearbench.kernels.exact import ExactScan

    ids, distances = ExactScan(vectors, metric, threads, keep=False).search(queries, k)
    for number, plain in enumerate(plain_distances(vectors, queries[:_SPOT_CHECKS], metric)):
        # Products of opposite signs cancel, and leave the rounding of the largest.
        rounding = 1e-12 * np.abs(plain).max() if METRICS[metric].signed else 100 * METRICS[metric].rounding
        expected = np.sort(np.partition(plain, k - 1)[:k])
        if not all(np.allclose(found, expected, 1e-9, rounding) for found in (plain[ids[number]], distances[number])):
            raise Failure("the exact scan disagrees with NumPy; please report this, with your CPU's model")
    return ids, distances


def true_distances(problem: Problem, ids: Array, first_query: int = 0) -> Array:
    """The float64 distance from each query, in order from `first_query`, to each of its `ids`."""
    from nearbench.kernels.distance import stored_type
    from nearbench.kernels.exact import Rescorer

    vectors, queries = problem.arrays[0], problem.arrays[1][first_query : first_query + len(ids)]
    if vectors.flags.c_contiguous and vectors.flags.aligned and stored_type(vectors) == vectors.dtype:
        return Rescorer(vectors, problem.metric, available_cores()).distances(queries, ids)
    # Other layouts would be converted whole, so fetch only the rows that are needed.
    distances = np.empty(ids.shape)
    for part in split_evenly(len(ids), 1, max(1, (1 << 22) // (ids.shape[1] * problem.columns))):
        places = np.where(ids[part] >= 0, np.arange(ids[part].size).reshape(-1, ids.shape[1]), -1)
        distances[part] = Rescorer(vectors[ids[part].ravel()], problem.metric, 1).distances(queries[part], places)
    return distances


def add_distances(problem: Problem, outcome: Record, first_query: int = 0) -> None:
    """With these beside the ids, every score can be worked out later without the data."""
    for prefix in ("", "single_") if outcome.arrays else ():
        outcome.arrays[f"{prefix}distances"] = true_distances(problem, outcome.arrays[f"{prefix}ids"], first_query)


def compute_truth(problem: Problem, k: int) -> Record:
    ids, _ = checked_neighbors(*problem.arrays, k, problem.metric, available_cores())
    # Measured again as answers will be, so that the same row has the same distance to the last bit.
    distances = true_distances(problem, ids)
    arrays = {"ids": ids.astype(np.min_scalar_type(-problem.rows)), "distances": distances}
    return Record({"metric": problem.metric}, arrays | problem.source.targets)


def disagreement(problem: Problem, distances: Array) -> str | None:
    """A note if the file's own neighbours are not ours."""
    data = problem.source.data
    theirs = data.neighbors
    if theirs is None or problem.scaling != "none" or data.metric not in (None, problem.metric):
        return None
    if theirs.ndim != 2 or len(theirs) != len(distances) or theirs.dtype.kind not in "iu" or not theirs.size:
        return f"{data.name}: its own neighbours disagree with its queries in shape or type; using ours"
    k = min(theirs.shape[1], distances.shape[1])
    theirs = theirs[problem.source.order, :k].astype(np.int64)
    found = true_distances(problem, np.where((theirs < problem.rows) & (theirs >= 0), theirs, -1))
    wrong = int((~as_near_as(found, distances[:, k - 1 : k], problem.metric)).any(axis=1).sum())
    if not wrong:
        return None
    return (
        f"{data.name}: its own neighbours disagree with the exact ones on "
        f"{wrong:,} of {len(found):,} queries; using ours"
    )


def write_truth(source: Any, output: str | os.PathLike[str], **options: Any) -> None:
    """Write the data and its exact neighbours (100, unless `k` says otherwise) as ann-benchmarks' HDF5."""
    from nearbench.data.readers.hdf5 import write_hdf5, written_by_us
    from nearbench.running.experiment import load_experiment
    from nearbench.running.plan import single_problem

    output, experiment = Path(output), load_experiment(source, options)
    if output.exists() and output.stat().st_size and not written_by_us(output):
        raise InputError(f"{output} exists, and nearbench did not write it; choose another name")
    problem = single_problem(experiment, "truth")
    k = check_k(max(experiment.k or [min(100, problem.rows)]), problem.rows)
    (vectors, queries), restore = problem.arrays, np.argsort(problem.source.order)
    ids, distances = checked_neighbors(
        vectors, queries, k, problem.metric, max(experiment.threads or [available_cores()])
    )
    if note := disagreement(problem, distances):
        progress.say(note)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as temporary:
        write_hdf5(temporary, vectors, queries[restore], problem.metric, ids[restore], distances[restore])

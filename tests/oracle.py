"""A brute force too simple to be wrong, and the awkward data that exact indexes must survive."""

import numpy as np


def distances_to(vectors, query, metric):
    vectors, query = np.asarray(vectors, np.float64), np.asarray(query, np.float64)
    if metric == "inner_product":
        return -(vectors * query).sum(axis=1)
    if metric == "cosine":
        lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(query)
        return 1 - (vectors * query).sum(axis=1) / np.where(lengths == 0, 1, lengths)
    order = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[metric]
    return np.linalg.norm(vectors - query, ord=order, axis=1)


def assert_nearest(vectors, queries, metric, ids, distances=None):
    """Compared by distance, so that any order of tied rows passes."""
    for number, query in enumerate(queries):
        truth = distances_to(vectors, query, metric)
        rounding = {"cosine": 1e-14, "inner_product": 1e-14 * np.abs(truth).max()}.get(metric, 0)
        expected = np.sort(truth)[: ids.shape[1]]
        assert ids[number].min() >= 0 and len(set(ids[number])) == ids.shape[1]
        np.testing.assert_allclose(truth[ids[number]], expected, rtol=1e-12, atol=rounding)
        if distances is not None:
            np.testing.assert_allclose(distances[number], expected, rtol=1e-12, atol=rounding)


def _with_zero_rows(rng, shape):
    return rng.normal(size=shape) * (rng.random((shape[0], 1)) > 0.1)


AWKWARD = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "pixels": lambda rng, shape: rng.integers(0, 256, shape).astype(float),
    "nearly whole": lambda rng, shape: rng.integers(-9, 9, shape) + (rng.random(shape) < 1e-4) * 300.5,
    "duplicates": lambda rng, shape: rng.normal(size=(7, shape[1]))[rng.integers(0, 7, shape[0])],
    "constant": lambda rng, shape: np.full(shape, 0.3),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e5,
    "huge column": lambda rng, shape: rng.normal(size=shape) * np.r_[1e6, np.ones(shape[1] - 1)],
    "far clusters": lambda rng, shape: (
        rng.normal(size=(4, shape[1]))[rng.integers(0, 4, shape[0])] * 1e3 + rng.normal(size=shape) * 0.01
    ),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-20,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e20,
    "every magnitude": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-20, 21, (shape[0], 1)),
    "zero rows": _with_zero_rows,
}


def awkward(kind, rows, columns, queries, dtype=np.float32, seed=0):
    data = AWKWARD[kind](np.random.default_rng(seed), (rows + queries, columns)).astype(dtype)
    return data[:rows], data[rows:]

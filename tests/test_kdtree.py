import numpy as np
import pytest

import nearbench
from oracle import AWKWARD, assert_nearest, awkward, distances_to

# rows, columns, queries, k, leaf size
SHAPES = [
    (1, 3, 5, 1, 128),
    (70, 1, 9, 70, 1),
    (900, 33, 5, 10, 7),
    (3000, 3, 70, 4, 2),
    (45_000, 4, 8, 9, 128),
]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_kdtree_gives_the_float64_answer(kind, metric):
    for seed, (rows, columns, count, k, leaf_size) in enumerate(SHAPES):
        vectors, queries = awkward(kind, rows, columns, count, seed=seed)
        index = nearbench.create("kdtree", leaf_size=leaf_size)
        index.build(vectors, metric, 3)
        assert_nearest(vectors, queries, metric, index.search(queries, k))


def test_ties_go_to_the_lowest_id():
    vectors, queries = awkward("ties", 5000, 4, 20)
    index = nearbench.create("kdtree", leaf_size=16)
    index.build(vectors)
    expected = [np.argsort(distances_to(vectors, q, "euclidean"), kind="stable")[:90] for q in queries]
    np.testing.assert_array_equal(index.search(queries, 90), expected)

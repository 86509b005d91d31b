"""The worst queries of a point, by the source's own ids."""

import numpy as np
import pandas as pd
import pytest

import nearbench
from nearbench.results.scores import score_run

ROWS = np.random.default_rng(0).normal(size=(400, 3))
# It sees only the first column, so it loses neighbours.
BLIND = {"index": {"name": "linear", "truncate": 1}, "k": 4, "rounds": 0, "repeat_time": 0.002, "holdout": 40}


def worst_in(folder):
    worst = score_run(folder).measured[0].answers.worst
    assert len(worst) == 3
    return worst


def distance(query, row):
    return np.linalg.norm(ROWS[query] - ROWS[row])


def test_the_lost_neighbours_are_those_of_a_brute_force():
    nearbench.run(ROWS, "out", **BLIND)
    base = nearbench.load_dataset(ROWS, holdout=40).row_ids.tolist()
    for bad in worst_in("out"):
        query = int(bad.id)
        true = sorted(base, key=lambda row: distance(query, row))[:4]
        returned = sorted(base, key=lambda row: abs(ROWS[query, 0] - ROWS[row, 0]))[:4]
        assert [int(row.id) for row in bad.lost] == [row for row in true if row not in returned]
        assert {int(row.id) for row in bad.instead} == set(returned) - set(true)
        assert (bad.found, bad.wanted) == (4 - len(bad.lost), 4)


@pytest.mark.parametrize("workload", [{}, {"where": "odd == query.odd"}, {"updates": "sliding_window"}])
def test_ids_are_the_sources_own_under_every_workload_and_follow_a_change(workload):
    frame = pd.DataFrame(ROWS, columns=[*"xyz"]).assign(odd=np.arange(400) % 2)
    for prefix in ("doc ", "größe "):
        source = frame.assign(key=[f"{prefix}{number}" for number in range(400)])
        nearbench.run(source, "out", id="key", columns=[*"xyz"], **BLIND, **workload)
        for bad in worst_in("out"):
            for row in (*bad.lost, *bad.instead):
                numbers = (int(each.id.removeprefix(prefix)) for each in (bad, row))
                assert row.distance == pytest.approx(distance(*numbers))


def test_a_row_that_ties_with_the_last_neighbour_is_not_lost():
    rows = np.array([[0, 1.0], [9, 0], [0, 3], [3, 0], [1, 50]])
    nearbench.run(rows, "out", queries=np.zeros((1, 2)), **BLIND | {"k": 3, "holdout": None})
    (bad,) = score_run("out").measured[0].answers.worst
    assert ([row.id for row in bad.lost], [row.id for row in bad.instead]) == (["3"], ["4"])

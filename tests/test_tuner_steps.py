"""The tuner's decisions, on made-up figures: no index is built and no clock is read."""

import math

import numpy as np
import pytest

import nearbench
from made_up import figures
from nearbench.results.goal import Goal
from nearbench.tuning.agenda import Agenda
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.dimensions import Dimensions
from nearbench.tuning.prospects import Prospect, behind_pca, from_sample, from_similar
from nearbench.tuning.trial import Found, Trial

GOAL = Goal("throughput", 0.9, None, None, None)
KNOB = Candidate("x", {}, {}, "n", (1, 100))


@pytest.mark.parametrize("needed", [1, 7, 40, 300])
def test_bisection_finds_the_least_value_in_few_looks(needed):
    looks = []

    def look(params):
        looks.append(params["n"])
        return figures(0.9 * params["n"] / needed, params["n"])

    found = Trial(KNOB, look, GOAL).cheapest({}, math.inf, polish=True)
    assert found.params["n"] == min(rung for rung in KNOB.ladder() if rung >= needed) and len(looks) <= 11


@pytest.mark.parametrize(("needed", "expected"), [(3, 10), (10, 10), (11, 11), (17, 17)])
def test_confirming_turns_the_knob_up_and_never_down(needed, expected):
    trial = Trial(KNOB, lambda params: figures(0.95 * (params["n"] >= needed), 1), GOAL)
    assert trial.turned_up({"n": 10}, math.inf).params == {"n": expected}


def test_one_slow_look_does_not_end_a_trial():
    costs = iter([1.8])
    trial = Trial(KNOB, lambda params: figures(params["n"] / 50, next(costs, 0.9)), GOAL)
    assert trial.cheapest({"n": 5}, 1, polish=True).good


def test_a_build_that_is_too_slow_is_dropped_at_one_look():
    looks = []
    trial = Trial(KNOB, lambda params: looks.append(params) or figures(0.5, 3), GOAL)
    assert not trial.cheapest({}, 1, polish=True).good and len(looks) == 1


@pytest.mark.parametrize("start", [4, 9, 20])
def test_a_second_search_parameter_moves_to_its_cheapest(start):
    def look(params):
        return figures(0.9 * params["n"] * params["m"] / 120, params["n"] + 1.5 * params["m"])

    candidate = Candidate("x", {}, {"m": start}, "n", (1, 100))
    least = min(n + 1.5 * m for n in range(1, 121) for m in range(1, 121) if n * m >= 120)
    found = Trial(candidate, look, GOAL).cheapest({}, math.inf, polish=True)
    assert found.good and GOAL.cost(found.result).value <= 1.1 * least


def scan(pca, index="linear"):
    return Candidate(index, {}, {}, "rerank", (10, 250), pca)


@pytest.mark.parametrize("start", [16, 64, 400])
@pytest.mark.parametrize("power", [1.5, 3, 5])
@pytest.mark.parametrize("row_cost", [0.1, 1, 5])
def test_dimensions_home_in_on_the_cheapest(start, power, row_cost):
    def needed(pca):
        return 10 + math.ceil(16 * (120 / pca) ** power)

    def cost(pca):
        return pca + row_cost * needed(pca)

    dimensions, candidate, tried = Dimensions(1000, 10), scan(start), []
    while candidate:
        tried.append(pca := candidate.pca)
        candidate = dimensions.following(candidate, needed(pca), True, row_cost * needed(pca) / cost(pca))
    assert len(tried) <= 5 and min(map(cost, tried)) < 1.15 * min(map(cost, range(1, 1000)))


@pytest.mark.parametrize("start", [8, 24, 48])
@pytest.mark.parametrize("row_cost", [0.2, 1])
def test_dimensions_home_in_on_real_data(start, row_cost):
    """The rows that re-ranking needs are counted on digits, and follow no law that the tuner assumes."""
    data = nearbench.load_dataset("digits")
    true = nearbench.exact_neighbors(data.vectors, data.queries[:100])[0]
    axes = np.linalg.svd(data.vectors - data.vectors.mean(axis=0), full_matrices=False).Vh

    def needed(pca):
        reduced = (rows @ axes[:pca].T for rows in (data.vectors, data.queries[:100]))
        ranks = nearbench.exact_neighbors(*reduced, len(data.vectors))[0].argsort(axis=1)
        return 1 + int(np.quantile(np.take_along_axis(ranks, true, axis=1), 0.99))

    rows = {pca: needed(pca) for pca in range(8, 64, 8)}
    costs = {pca: pca + row_cost * rows[pca] for pca in rows}
    dimensions, candidate, tried = Dimensions(64, 10), scan(start), []
    while candidate:
        tried.append(pca := candidate.pca)
        candidate = dimensions.following(candidate, rows[pca], True, row_cost * rows[pca] / costs[pca])
    assert len(tried) <= 4 and min(costs[pca] for pca in tried) < 1.15 * min(costs.values())


def test_a_variation_waits_for_the_builds_that_may_tie():
    agenda = Agenda(GOAL)
    agenda.add(from_similar(scan(8), figures(1, 10), {}, GOAL))
    agenda.add(Prospect(KNOB, 12))
    assert agenda.take().candidate == KNOB


def test_pca_is_expected_to_save_memory_only_without_reranking():
    plain = Prospect(KNOB, 9, 6, index_bytes=1000)
    reranked, lean = (behind_pca(each, plain, 0.25, 3, 800) for each in (scan(8), scan(8).without_rerank()))
    assert (reranked.index_bytes, lean.index_bytes) == (1050, 250) and reranked.guess < lean.guess


def test_the_share_of_a_parameter():
    trial = Trial(KNOB, lambda params: figures(1, 60 + 2 * params["n"]), GOAL)
    assert trial.share_of("n", trial.turned_up({"n": 10}, math.inf)) == pytest.approx(0.25)


def test_dimensions_rule_out_only_their_own_series():
    dimensions = Dimensions(1000, 10)
    assert dimensions.following(scan(64), 300, False, 0.7).pca > 64
    assert "other way" in dimensions.ruled_out(scan(32)) and "as fast" in dimensions.ruled_out(scan(68))
    assert not dimensions.ruled_out(scan(200)) and not dimensions.ruled_out(scan(32, "kdtree"))
    assert dimensions.following(scan(800), 5000, False, 0.7) is None  # no reduction is left to try


def test_the_agenda_learns_which_family_a_sample_flatters():
    agenda = Agenda(GOAL)
    for name, knob, guess in [("lists", "probes", 30), ("graph", "effort", 11), ("other graph", "effort", 10)]:
        agenda.add(Prospect(Candidate(name, {}, {}, knob, (1, 2)), guess, sampled=True))
    first = agenda.take()
    agenda.learn(first, 55)
    agenda.add(first)
    assert [first.candidate.index] + [agenda.take().candidate.index for _ in "ab"] == ["graph", "lists", "other graph"]
    assert not agenda.waiting


def test_a_size_guessed_from_a_sample_orders_builds_but_drops_only_the_certain():
    goal, agenda = Goal("throughput", 0.9, None, 1000, None), {}
    for name, size, cost in [("certain", 1100, 1), ("far over", 600, 1), ("just over", 150, 5), ("fits", 50, 20)]:
        found = Found({}, figures(1, cost, size), True)
        agenda[name] = from_sample(Candidate(name, {}, {}, "n", (1, 2)), found, 10, goal)
    assert [name for name, prospect in agenda.items() if prospect.hopeless(100)] == ["certain"]
    waiting = Agenda(goal)
    for prospect in agenda.values():
        waiting.add(prospect)
    assert [waiting.take().candidate.index for _ in agenda] == ["just over", "fits", "far over", "certain"]


@pytest.mark.parametrize("values", [(97, "all"), (0.5, 1.0), (80, 40, 5)])
def test_only_rising_whole_numbers_are_filled_in(values):
    candidate = Candidate("x", {}, {}, "n", values)
    assert candidate.ladder() == list(values) and [*map(candidate.rung, values)] == [*range(len(values))]
    assert candidate.rung(60) in range(len(values))


def test_builds_with_and_without_reranking_have_their_own_names():
    for candidate in (scan(8), Candidate("x", {}, {"rerank": 50}, "n", (1, 2))):
        assert candidate.name != candidate.without_rerank().name

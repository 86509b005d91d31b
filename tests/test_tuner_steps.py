"""The tuner's decisions, on made-up figures: no index is built and no clock is read."""

import pytest

from made_up import figures
from nearbench.results.goal import Goal
from nearbench.tuning.candidates import Candidate
from nearbench.tuning.race import Entrant, Mark, Race, stage_sizes
from nearbench.tuning.trial import Trial

GOAL = Goal("throughput", 0.9, None, None, None)
KNOB = Candidate("x", {}, {}, "n", (1, 100))


@pytest.mark.parametrize("needed", [1, 7, 40, 300])
def test_bisection_finds_the_least_value_in_few_looks(needed):
    looks = []

    def look(params):
        looks.append(params["n"])
        return figures(0.9 * params["n"] / needed, params["n"])

    found = Trial(KNOB, look, GOAL).cheapest({})
    assert found.params["n"] == min(rung for rung in KNOB.ladder() if rung >= needed) and len(looks) <= 11


@pytest.mark.parametrize(("needed", "expected"), [(3, 10), (10, 10), (11, 11), (17, 17)])
def test_confirming_turns_the_knob_up_and_never_down(needed, expected):
    trial = Trial(KNOB, lambda params: figures(0.95 * (params["n"] >= needed), 1), GOAL)
    assert trial.turn_knob({"n": 10}, only_up=True).params == {"n": expected}


def test_one_slow_look_on_a_plateau_of_recall_does_not_end_a_trial():
    costs = iter([1, 9])
    trial = Trial(KNOB, lambda params: figures(0.95 if params["n"] > 60 else 0.5, next(costs, 1)), GOAL)
    assert not trial.cheapest({"n": 20}).lack


def test_a_build_that_is_too_slow_is_dropped_at_one_look():
    looks = []
    trial = Trial(KNOB, lambda params: looks.append(params) or figures(0.5, 3), GOAL, bar=1)
    assert trial.cheapest({}).lack and len(looks) == 1


@pytest.mark.parametrize("start", [4, 9, 20])
def test_a_second_search_parameter_moves_to_its_cheapest(start):
    def look(params):
        return figures(0.9 * params["n"] * params["m"] / 120, params["n"] + 1.5 * params["m"])

    candidate = Candidate("x", {}, {"m": start}, "n", (1, 100))
    least = min(n + 1.5 * m for n in range(1, 121) for m in range(1, 121) if n * m >= 120)
    found = Trial(candidate, look, GOAL).cheapest({})
    assert not found.lack and GOAL.cost(found.result).value <= 1.1 * least


@pytest.mark.parametrize(
    ("rows", "k", "sizes"),
    [(100, 10, [100]), (100_000, 10, [6250, 25_000, 100_000]), (100_000, 1000, [25_000, 100_000])],
)
def test_each_stage_has_four_times_the_rows(rows, k, sizes):
    assert stage_sizes(rows, k) == sizes


def order_of(marks, ours=""):
    """The stages of a race of two, as letters: a sample's in lower case, and those on all the rows in upper."""
    race = Race()
    for name in marks:
        race.enter(Entrant(Candidate(name, {}, {}, None, ()), is_ours=name in ours))
    order = ""
    while entrant := race.choose(100):
        name = entrant.candidate.index
        order += name.upper() if entrant.marks else name
        if entrant.marks:
            race.waiting.remove(entrant)
        entrant.marks.append(marks[name])
    return order


def test_a_leader_goes_on_at_once_and_the_rest_wait_in_order():
    costs = {"a": 5, "b": 9, "c": 1, "d": 7}
    assert order_of({name: Mark(0, 0, cost) for name, cost in costs.items()}) == "aAbcCdDB"


def test_a_build_within_the_noise_of_the_leader_goes_on_too():
    assert order_of({"a": Mark(0, 0, 1), "b": Mark(0, 0, 1.1), "c": Mark(0, 0, 9)}) == "aAbBcC"


def test_builds_that_would_not_fit_come_last_however_fast():
    marks = {"a": Mark(0, 2, 1), "b": Mark(0, 1, 2), "c": Mark(1, 0, 1), "d": Mark(0, 0, 9)}
    assert order_of(marks) == "abcdDBAC"


def test_outside_libraries_race_only_each_other():
    costs = {"a": 1, "b": 2, "c": 8, "d": 9}
    assert order_of({name: Mark(0, 0, cost) for name, cost in costs.items()}, ours="ab")[:6] == "aAbcCd"


def test_a_slow_build_does_not_take_the_time_of_those_that_wait():
    race = Race()
    slow = Entrant(KNOB, False, [Mark(0, 0, 1)], next_s=30)
    new = Entrant(Candidate("y", {}, {}, None, ()), False)
    for entrant in (slow, new):
        race.enter(entrant)
    assert (race.choose(100), race.choose(40)) == (slow, new)
    race.waiting.remove(new)
    assert (race.choose(40), race.choose(20)) == (slow, None)


@pytest.mark.parametrize("values", [(97, "all"), (0.5, 1.0), (80, 40, 5)])
def test_only_rising_whole_numbers_are_filled_in(values):
    candidate = Candidate("x", {}, {}, "n", values)
    assert candidate.ladder() == list(values) and [*map(candidate.rung, values)] == [*range(len(values))]
    assert candidate.rung(60) in range(len(values))


def test_builds_with_and_without_reranking_have_their_own_names():
    for candidate in (Candidate("x", {}, {}, "rerank", (10, 250), 8), Candidate("x", {}, {"rerank": 50}, "n", (1, 2))):
        assert candidate.name != candidate.without_rerank().name

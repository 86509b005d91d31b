"""What a verdict says of our own indexes and of missing rivals, and the charts of a large field."""

from dataclasses import replace
from pathlib import Path

import pytest

import nearbench
from made_up import figures
from nearbench.report.advice import answer, on_single_queries
from nearbench.report.charts import comparison_charts
from nearbench.report.groups import groups_of
from nearbench.report.styles import report_styles
from nearbench.results.manifest import Manifest
from nearbench.results.result import LATENCY_QUANTILES
from nearbench.results.scores import ScoredRun
from nearbench.running import rivals


def group(*results, **keys):
    manifest = Manifest(1, "run", "", "", "", "scan", in_house=["scan", "ours"], **keys)
    return groups_of([ScoredRun("run", manifest, list(results))])[0]


def advice(group):
    return answer(group).headline


@pytest.mark.parametrize("winner", ["scan", "ours"])
def test_a_win_of_our_own_names_the_best_outside_library(winner):
    others = figures(0.5, 0.1, index="sloppy"), figures(0.96, 4, index="best"), figures(0.99, 5, index="slow")
    said = advice(group(figures(1, 1, index=winner), *others))
    assert "The runner-up is best (" in said and "nearbench's own; the best outside library is the runner-up" in said
    field = group(figures(1, 1, index="scan"), figures(1, 2, index="ours"), *others)
    assert "the best outside library is best (" in advice(field)
    assert "the best outside library is best, at" in " ".join(on_single_queries(field, None))


def test_an_outside_winner_needs_no_such_note_and_a_lone_one_says_so():
    assert "own" not in advice(group(figures(1, 9, index="scan"), figures(0.96, 1, index="theirs")))
    assert "no outside library was measured" in advice(group(figures(1, 9, index="scan")))


def test_missing_libraries_are_named_with_one_command_unless_they_ran_or_cannot_apply():
    missing = {"quick": ["quick-lib>=2"], "pinned": ["pinned"]}
    result = figures(1, 1, index="pinned")
    assert advice(group(result, missing=missing)).endswith("faster: quick. To add them: pip install 'quick-lib>=2'")
    manhattan = replace(result, point=replace(result.point, metric="manhattan"))
    assert "pip install" not in advice(group(manhattan, missing=missing))


def test_only_libraries_that_are_not_installed_are_missing(monkeypatch):
    monkeypatch.setattr(rivals, "is_met_here", lambda requirement: not requirement.startswith("lorann"))
    assert list(rivals.missing_rivals()) == ["lorann"]


def test_tune_confirms_an_outside_library_however_far_behind(experiment):
    Path("slow.py").write_text(
        "import time, fakes\nclass Slow(fakes.Dial):\n    def search(self, queries, k, *, effort=100):\n"
        "        time.sleep(len(queries) / 20_000)\n        return super().search(queries, k, effort=effort)"
    )
    matrix = experiment({"name": "linear"}, {"name": "slow.py:Slow", "effort": [50, 100]}, source="digits")
    headline = nearbench.tune(matrix, 0.9).headline
    assert (
        "use linear" in headline and "runner-up is slow.py:Slow" in headline and "library is the runner-up" in headline
    )


def test_a_large_field_is_ranked_and_only_its_leaders_have_colours():
    results = []
    for number in range(25):
        for recall in (0.9, 0.96, 0.995):
            result = figures(recall, (25 - number) * recall**9, index=f"index{number}")
            speed = replace(result.speed, latency_curve_ms=list(LATENCY_QUANTILES))
            results.append(replace(result, speed=speed, point=replace(result.point, params=f'{{"knob": {recall}}}')))
    field = group(*results)
    specs = comparison_charts(field, report_styles([field]))[0].specs
    fastest_first = [f"index{number}" for number in reversed(range(25))]
    ranks = specs["Each index at its best, by throughput"]["data"]["values"]
    assert {row["place"]: row["family"] for row in ranks} == dict(enumerate(fastest_first))
    strokes = specs["Recall against throughput"]["layer"][-1]["encoding"]["stroke"]["scale"]
    assert strokes["domain"] == fastest_first
    assert len(set(strokes["range"][:10])) == 10 and len(set(strokes["range"][10:])) == 1


def test_each_pca_size_has_its_own_mark_and_a_caption_holds_for_every_line():
    results = []
    for pca, recall in ((8, 0.8), (16, 0.95), (32, 0.99)):
        result = figures(recall, pca)
        results.append(replace(result, point=replace(result.point, params=f'{{"pca": {pca}}}')))
    field = group(*results)
    styles = report_styles([field])
    assert len({styles[field.series(result)] for result in results}) == 3
    caption, spec = comparison_charts(field, styles)[0].specs.popitem()
    assert "recall 0.9" in caption and [row["pca"] for row in spec["data"]["values"]] == [16, 32]

"""Reports and `diff`, on a stored run whose clocks are set by hand."""

import html
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import nearbench
from conftest import cli, words
from nearbench.base.text import markdown_text
from nearbench.report.advice import answer
from nearbench.report.groups import groups_of
from nearbench.results.goal import Goal
from nearbench.results.ranking import verdict
from nearbench.results.scores import score_run
from nearbench.results.store import Store
from stored_run import CLOCKS, NASTY, original, renamed, stored  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)


def group_of(folder):
    return groups_of([score_run(folder)])[0]


def test_the_winner_at_each_level(stored):
    markdown = nearbench.write_report(stored("a"), "a.md").read_text(encoding="utf-8")
    lines = re.findall(r"\| batches, recall (.*?) \| .*effort=(\d+) \|.* (\S+)× ", markdown)
    assert lines == [("≥ 0.9", "90", "10"), ("≥ 0.95", "100", "2"), ("≥ 0.99", "100", "2"), ("1", "100", "2")]
    assert "sensible" not in markdown


def test_the_terminal_the_page_the_markdown_and_python_give_one_answer(experiment):
    done = cli("run", experiment({"name": "kdtree"}, {"name": "linear", "truncate": [0, 1]}), "--out", "out")
    choice = nearbench.best("out")
    opening = answer(group_of("out")).opening
    assert choice.headline.startswith(opening) and opening in repr(nearbench.show("out"))
    assert opening in words(done.stdout) and len(done.stdout.splitlines()) <= 24
    assert opening in html.unescape(Path("out/report.html").read_text(encoding="utf-8"))
    assert markdown_text(opening) in nearbench.write_report("out", "a.md").read_text(encoding="utf-8")
    parts = (
        f"recall of at least 0.95, use {choice.index}",
        "queries/s",
        "p99",
        "of memory",
        "built in",
        "The runner-up is",
    )
    assert all(part in opening for part in parts) and opening.endswith("concurrent clients, filters, updates.")


def test_whatever_weakens_the_answer_stands_beside_it(stored):
    store = Store(stored("a"))
    store.save_manifest(replace(store.manifest(1), finished=False))
    cautions = " ".join(answer(group_of("a")).cautions)
    assert "unfinished" in cautions and "BadSearch" in cautions and "Nothing was timed again" in cautions
    assert cautions in nearbench.best("a").headline


def test_a_default_runs_terminal_fits_one_screen_with_a_line_for_each_index(experiment):
    graphs = {
        "name": "hnswlib",
        "m": 8,
        "ef_construction": 100,
        "ef_search": list(range(10, 22)),
        "pca": 3,
        "rerank": 20,
    }
    lines = cli("run", experiment(graphs, {"name": "linear"}, {"name": "kdtree"})).stdout.splitlines()
    table = lines[next(number for number, line in enumerate(lines) if "of 14 points" in line) + 1 : -1]
    assert sorted(line.split()[0] for line in table) == ["hnswlib", "kdtree", "linear"]
    assert len(lines) <= 24 and max(map(len, lines)) <= 80


def test_a_merged_report_opens_with_a_summary_and_its_contents(stored):
    other = stored("b", edit=lambda _, entry, outcome: renamed(entry, threads=99))
    page = nearbench.write_report([stored("a"), other], "both.html").read_text(encoding="utf-8")
    assert re.findall("<h2.*?>(.*?)</h2>", page)[:2] == ["Summary", "Contents"]
    assert set(re.findall('href="#(part-.*?)"', page)) == set(re.findall('<h2 id="(.*?)"', page))


def test_overlapping_intervals_are_a_tie_and_the_scan_is_then_sensible(stored):
    group = group_of(stored("a", [(1.0, 1), (0.98, 1)] * 2, noise=0.2))
    assert [tied.point.index for tied in verdict(group.measured, Goal("latency", 1)).tied] == ["linear"]
    assert "exact scan, linear, is nearly as fast" in answer(group).opening


def test_builds_that_differ_only_in_a_number_can_tie(experiment):
    nearbench.run(experiment({"name": "annoy", "trees": [2, 3], "search_k": [500, 600]}), "out")
    results = score_run("out").measured
    alike = [replace(result, speed=results[0].speed) for result in results]
    assert [tied.point.settings["trees"] for tied in verdict(alike, Goal()).tied] == [3]


def test_other_machines_and_thread_counts_never_share_a_chart(stored):
    folders = [
        stored("a"),
        stored("b", edit=lambda _, entry, outcome: replace(outcome, machine=replace(outcome.machine, id="other"))),
        stored("c", edit=lambda _, entry, outcome: renamed(entry, threads=99)),
        stored("d"),
    ]
    groups = groups_of([score_run(folder) for folder in folders])
    assert [len(group.results) for group in groups] == [10, 5, 5]
    assert {"linear [a]", "linear [d]"} <= {label.series for label in groups[0].labels.values()}
    assert cli("report", *folders, "--output", "all.html").returncode == 0


def test_users_text_stays_text(stored):
    folder = stored("a")
    markdown = nearbench.write_report(folder, "a.md").read_text(encoding="utf-8")
    prose = re.sub(r"```.*```", "", markdown, flags=re.S)
    assert not re.search(r"<img|</script|[^\\]\[a\]|http://|\x1b", prose)
    assert all(Path(picture).stat().st_size for picture in re.findall(r"\]\((a_files/.*)\)", markdown))
    assert pd.read_csv(folder / "results.csv").dataset[0].startswith("'=1+1")
    assert nearbench.load_results(folder).dataset[0] == NASTY
    shown = cli("diff", folder, folder).stdout
    assert "\x1b" not in shown and "[bold]" in shown


def test_a_report_never_replaces_a_users_file(stored):
    Path("notes.md").write_text("mine")
    assert cli("report", stored("a"), "--output", "notes.md").returncode == 2 and Path("notes.md").read_text() == "mine"


@pytest.mark.parametrize("flags", [[], ["--recall", 0.8, "--max-memory", "1GB", "--max-build", "1m", "--p99", "1s"]])
def test_the_command_on_the_page_repeats_the_work(flags, experiment, monkeypatch):
    path = experiment({"name": "kdtree"}, {"name": "linear"})
    assert cli("tune" if flags else "run", path, *flags, "--index", "kdtree", "-k", 3, "--out", "out").returncode == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    *_, toml, command = map(html.unescape, re.findall("<pre[^>]*>(.*?)</pre>", page.partition("</main>")[0], re.S))
    monkeypatch.chdir("out")
    Path("repeat.toml").write_text(toml)
    assert cli(*command.split()[1:]).returncode == 0
    first, again = (score_run(folder) for folder in (".", "repeated"))
    assert {result.point for result in first.results} == {result.point for result in again.results}
    if flags:
        assert first.manifest.tuning.goal == again.manifest.tuning.goal and "recall of at least 0.8" in page


def regressed(old, new, **floors):
    changes = nearbench.diff(old, new, **floors)
    return set(changes.measure[changes.verdict == "regression"])


def test_diff_needs_both_the_floor_and_the_noise(stored):
    old, slow = stored("old"), stored("slow", [(1.3, 100), *CLOCKS[1:]])
    assert regressed(old, old) == regressed(slow, old) == regressed(old, slow, floor=0.5) == set()
    assert regressed(old, slow) == {"qps", "latency_p50_ms"}
    assert regressed(old, stored("noisy", [(1.3, 100), *CLOCKS[1:]], noise=1)) == set()
    assert regressed(old, stored("fat", [(1.0, 120), *CLOCKS[1:]])) == {"index_bytes"}
    done = cli("diff", old, slow)
    assert done.returncode == 1 and "0.77x" in done.stdout and cli("diff", old, slow, "--floor", "50%").returncode == 0


@pytest.mark.parametrize("finished_points", [0, 5])
def test_diff_never_passes_an_unfinished_run(stored, finished_points):
    store = Store(stored("new"))
    manifest = store.manifest(1)
    manifest.points[finished_points:] = [replace(e, status=None, file=None) for e in manifest.points[finished_points:]]
    store.save_manifest(replace(manifest, finished=False))
    done = cli("diff", stored("old"), "new", "--allow-gone")
    assert done.returncode == 1 and "unfinished" in done.stdout and regressed("old", "new") == {"run"}


def test_diff_pairs_queries_by_identity(experiment):
    path = experiment({"name": "annoy", "trees": 1, "search_k": 10}, source="digits", threads=1)
    nearbench.run(path, "ran")
    nearbench.tune(path, 0.1, out="tuned")
    recall = nearbench.diff("ran", "tuned").query("measure == 'recall'").iloc[0]
    assert (recall.change, recall.low, recall.high) == (0, 0, 0) and recall.old == recall.new < 0.9


def test_diff_sees_lost_recall_broken_points_and_changed_matrices(stored):
    def lose_a_neighbor(number, entry, outcome):
        if number == 1:
            outcome.phases[0].ids[:20, -1] = -1

    old = stored("old")
    assert regressed(old, stored("worse", edit=lose_a_neighbor)) == {"recall"}
    assert regressed(
        old, stored("broken", edit=lambda n, entry, outcome: replace(outcome, status="failed", error="x"))
    ) == {"status"}
    changes = nearbench.diff(stored("first", keep=slice(2)), stored("last", keep=slice(1, 3)))
    assert changes.verdict[changes.measure == "point"].tolist() == ["gone", "added"]
    assert [cli("diff", "first", "last", *flag).returncode for flag in ([], ["--allow-gone"])] == [1, 0]
    assert cli("diff", stored("was", keep=slice(1, 2)), stored("is", keep=slice(2, 3))).returncode == 1
    with pytest.raises(ValueError, match="no point in common"):
        nearbench.diff(stored("one", keep=slice(1)), stored("other", keep=slice(1, 2)))

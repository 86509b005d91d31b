"""Reports and `diff`, on a stored run whose clocks are set by hand."""

import html
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, fake, write_experiment
from inline import inline_workers
from nearbench.report.advice import advice, standings
from nearbench.report.groups import groups_of
from nearbench.results.goal import Goal
from nearbench.results.outcome import Outcome
from nearbench.results.ranking import verdict
from nearbench.results.scores import score_run
from nearbench.results.store import Store
from nearbench.worker.job import Build, Clocks

NASTY = "=1+1</script><img src=x onerror=alert(1)>|[a](http://b.example) \x1b[31m[bold]`"
# Seconds for a batch, and megabytes: linear, then the dial at 100, 90 and 50.
CLOCKS = [(1.0, 100), (0.5, 50), (0.1, 10), (0.01, 1)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    indexes = {"name": "linear"}, fake("Dial", effort=[100, 90, 50]), fake("BadSearch", how="raise")
    with inline_workers():
        nearbench.run(write_experiment(folder, *indexes, dataset={"name": NASTY}), folder / "run")
    return folder / "run"


@pytest.fixture
def stored(original, tmp_path):
    def copy(name, clocks=CLOCKS, noise=0.01, edit=lambda number, entry, outcome: outcome, keep=slice(None)):
        store = Store(Path(shutil.copytree(original, tmp_path / name)))
        manifest = store.manifest(1)
        for number, entry in enumerate(manifest.points):
            outcome = store.load(Outcome, entry.file)
            if number < len(clocks):
                seconds, megabytes = clocks[number]
                times = seconds * np.exp(np.linspace(-noise, noise, 21))
                outcome.phases[0].clocks = Clocks(times / 100, times, np.empty(0), 1, False)
                outcome = replace(outcome, build=Build(1, megabytes * 10**6, 10**9, "linux", False))
            store.save(entry.file, edit(number, entry, outcome) or outcome)
        store.save_manifest(replace(manifest, points=manifest.points[keep]))
        return store.folder

    return copy


def renamed(entry, **changes):
    entry.point = replace(entry.point, **changes)


def group_of(folder):
    return groups_of([score_run(folder)])[0]


def test_the_winner_at_each_level(stored):
    group = group_of(stored("a"))
    lines = [line for line in standings(group) if line.objective == "throughput"]
    assert [line.verdict.winner.point.settings["effort"] for line in lines] == [90, 100, 100, 100]
    assert [line.speed_up for line in lines] == pytest.approx([10, 2, 2, 2]) and not lines[0].verdict.tied
    assert "sensible" not in advice(group)


def test_overlapping_intervals_are_a_tie_and_the_scan_is_then_sensible(stored):
    group = group_of(stored("a", [(1.0, 1), (0.98, 1)] * 2, noise=0.2))
    assert [tied.point.index for tied in verdict(group.measured, Goal("latency", 1)).tied] == ["linear"]
    assert "exact scan is the sensible choice" in advice(group)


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


@pytest.fixture
def opened(browser):
    problems, page = [], browser.new_page()
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    for event in ("pageerror", "dialog"):
        page.on(event, problems.append)

    def show(folder, width=1200, charts=6):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(nearbench.write_report(folder).resolve().as_uri())
        page.wait_for_function("count => document.querySelectorAll('.chart .marks').length >= count", arg=charts)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield show
    page.close()
    assert not problems


def test_the_page_draws_and_its_controls_work(stored, opened):
    page = opened(stored("a", edit=lambda number, entry, _: number and renamed(entry, index=NASTY)))
    answer = page.locator(".chooser output")
    assert "effort=100" in answer.inner_text()
    page.fill("[name=recall]", "0.9")
    assert "effort=90" in answer.inner_text()
    page.fill("[name=memory]", "5")
    assert "No measured point" in answer.inner_text()

    chart = page.locator(".chart").first
    dots = chart.locator(".role-mark.mark-symbol path")
    assert dots.count() == 4
    dots.last.hover()
    assert "<img src=x" in page.locator("#vg-tooltip-element").inner_text() and not page.locator("img").count()
    chart.locator(".role-legend-label text", has_text="linear").click(force=True)
    chart.locator(".role-mark.mark-symbol path[opacity='0.04']").nth(2).wait_for(state="attached")

    for order in ("linear", "effort=50"):
        page.locator(".sortable th", has_text="Queries/s").click()
        assert order in page.locator(".sortable tbody tr").first.inner_text()
    assert "lost my keys" in page.locator(".sortable tbody tr").last.inner_text()
    with page.expect_download() as download:
        page.get_by_text("Download results.csv").click()
    assert len(pd.read_csv(download.value.path())) == 5


def test_one_legend_drives_every_chart_and_hidden_dots_have_no_tooltip(stored, opened):
    page = opened(stored("a"))
    charts = page.locator(".chart")
    faded = ".role-mark.mark-symbol path[opacity='0.04']"
    charts.first.locator(".role-legend-label text", has_text="linear").click(force=True)
    charts.nth(1).locator(faded).nth(2).wait_for(state="attached")
    assert charts.nth(1).locator(faded).first.evaluate("dot => dot.getBBox().width") == 0
    charts.nth(1).locator(".role-legend-label text", has_text="linear").click(force=True)
    charts.first.locator(faded).first.wait_for(state="detached")


def test_the_limits_take_copied_figures_explain_a_percentage_and_survive_back(stored, opened):
    page = opened(stored("a", [(1.0, 100), (0.5, 50), (0.1, 10.04), (0.01, 1)]))
    answer = page.locator(".chooser output")
    page.fill("[name=recall]", "95")
    assert "from 0 to 1" in answer.inner_text()
    page.fill("[name=recall]", "0.9")
    page.fill("[name=memory]", "10")
    assert "effort=90" in answer.inner_text()
    # As on Back: the browser puts a value in the box, and sends no input event.
    page.evaluate("document.forms[0].memory.value = 5; dispatchEvent(new Event('pageshow'))")
    answer.filter(has_text="No measured point").wait_for()


def test_printing_leaves_no_row_or_column_out(stored, opened):
    page = opened(stored("a"), width=720)
    page.emulate_media(media="print")
    assert page.locator(".sortable").evaluate("table => table.getBoundingClientRect().right") <= 720


@pytest.mark.parametrize("flags", [[], ["--recall", 0.8, "--max-memory", "1GB", "--max-build", "1m", "--p99", "1s"]])
def test_the_command_on_the_page_repeats_the_work(flags, experiment, monkeypatch):
    path = experiment({"name": "kdtree"}, {"name": "linear"})
    assert cli("tune" if flags else "run", path, *flags, "--index", "kdtree", "-k", 3, "--out", "out").returncode == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    *_, toml, command = map(html.unescape, re.findall("<pre>(.*?)</pre>", page.partition("</main>")[0], re.S))
    monkeypatch.chdir("out")
    Path("repeat.toml").write_text(toml)
    assert cli(*command.split()[1:]).returncode == 0
    first, again = (score_run(folder) for folder in (".", "repeated"))
    assert {result.point for result in first.results} == {result.point for result in again.results}
    if flags:
        assert first.manifest.tuning.goal == again.manifest.tuning.goal and "recall of at least 0.8" in page


def test_one_point_all_failed_and_two_thousand_in_a_narrow_window(stored, opened):
    opened(stored("one", keep=slice(1)), width=360)
    assert "No point could be measured" in opened(stored("failed", keep=slice(4, 5)), 360, charts=0).inner_text("main")
    store = Store(stored("many"))
    manifest = store.manifest(1)
    manifest.points = [replace(manifest.points[n % 4]) for n in range(2000)]
    for n, entry in enumerate(manifest.points):
        renamed(entry, params=json.dumps({"n": n}))
    store.save_manifest(manifest)
    assert opened(store.folder, width=360).locator(".sortable tbody tr").count() == 2000


def test_the_study_page_draws(opened):
    nearbench.knn_study("iris", "study", k=[1, 5], repeats=1)
    assert "Choose k" in opened("study", charts=5).inner_text("main")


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

"""The report's page, as a reader uses it in a browser."""

import json
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import nearbench
from conftest import need, wait_until
from nearbench.results.scores import score_run
from nearbench.results.store import Store
from stored_run import NASTY, original, renamed, stored  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)

DOTS = ".role-mark.mark-symbol path"
ROWS = ".sortable tbody tr:visible"
expect.set_options(timeout=60_000)


@pytest.fixture
def opened(browser):
    problems = []
    pages = []

    def show(folder, width=1200, charts=2, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        for event in ("pageerror", "dialog"):
            page.on(event, problems.append)
        path = folder if str(folder).endswith(".html") else nearbench.write_report(folder)
        page.goto(Path(path).resolve().as_uri())
        page.wait_for_function("count => document.querySelectorAll('.chart .marks').length >= count", arg=charts)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield show
    for page in pages:
        page.close()
    assert not problems


def box(page, family):
    return page.locator(".family label", has_text=family).locator("input")


def test_the_page_draws_and_its_controls_work(stored, opened):
    page = opened(stored("a", edit=lambda number, entry, _: number and renamed(entry, index=NASTY)))
    expect(page.locator(".lead").first).to_contain_text("effort=100")
    dots = page.locator(".chart").first.locator(DOTS)
    expect(dots).to_have_count(4)
    dots.last.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("<img src=x")
    page.locator(".opener:visible", has_text="effort=90").first.click()
    expect(page.locator("dialog")).to_contain_text("<img src=x")
    page.keyboard.press("Escape")
    page.fill("[name=recall]", "0.9")
    expect(page.locator(".alternatives pre")).to_contain_text("effort=90")
    assert not page.locator("img").count()
    page.fill("[name=memory]", "5")
    expect(page.locator(".alternatives")).to_contain_text("No measured point")
    expect(page.locator(".chart").first).to_contain_text("No point in this chart")
    page.click("text=Reset")
    expect(page.locator(ROWS)).to_have_count(5)

    for order in ("linear", "effort=50"):
        page.locator(".sortable th", has_text="Queries/s").click()
        assert order in page.locator(ROWS).first.inner_text()
    assert "lost my keys" in page.locator(ROWS).last.inner_text()
    page.locator(".sortable th", has_text="Index").click()
    assert re.findall(r"effort=(\d+)", page.inner_text(".sortable")) == ["50", "90", "100"]
    with page.expect_download() as download:
        page.get_by_text("Download results.csv").click()
    assert len(pd.read_csv(download.value.path())) == 5


def test_one_legend_and_one_set_of_limits_drive_every_chart_and_table(stored, opened):
    other = stored("b", edit=lambda _, entry, outcome: renamed(entry, threads=99))
    page = opened(nearbench.write_report([stored("a"), other], "both.html"))

    def expect_everywhere(name):
        for chart in page.locator("figure", has_text="Recall against").all():
            chart.scroll_into_view_if_needed()
            expect(chart.locator(DOTS)).to_have_count(1)
        for button in page.locator(".opener:visible").all():
            assert name in button.inner_text()
        expect(page.locator(ROWS)).to_have_count(2)

    box(page, "linear").check()
    expect_everywhere("linear")
    page.click("text=Reset")
    page.fill("[name=recall]", "0.85")
    page.fill("[name=memory]", "20")
    expect_everywhere("effort=90")
    expect(page.locator("[name=state]")).to_contain_text("2 of 10 points")


def test_hovering_after_filtering_shows_the_visible_point(stored, opened):
    page = opened(stored("a", [(1.0, 100), (1.0, 100), (0.1, 10), (0.01, 1)]))  # the first two marks coincide
    for family in ("linear", "Dial"):
        page.click("text=Reset")
        box(page, family).check()
        page.fill("[name=recall]", "1")
        dots = page.locator(".chart").first.locator(DOTS)
        expect(dots).to_have_count(1)
        dots.hover()
        expect(page.locator("#vg-tooltip-element.visible")).to_contain_text(family)


def test_the_limits_take_copied_figures_explain_a_percentage_and_survive_back(stored, opened):
    page = opened(stored("a", [(1.0, 100), (0.5, 50), (0.1, 10.04), (0.01, 1)]))
    page.fill("[name=recall]", "95")
    expect(page.locator("[name=state]")).to_contain_text("from 0 to 1")
    page.fill("[name=recall]", "0.9")
    page.fill("[name=memory]", "10")
    box(page, "Dial").check()
    Path("elsewhere.html").write_text("<p>Elsewhere")
    for _ in range(2):
        expect(page.locator(".alternatives")).to_contain_text("effort=90")
        expect(page.locator(ROWS)).to_have_count(1)
        page.goto(Path("elsewhere.html").resolve().as_uri())
        page.go_back()
    expect(box(page, "Dial")).to_be_checked()


def test_the_keyboard_reaches_the_legend_and_a_querys_lost_neighbours(stored, opened):
    page = opened(folder := stored("a"))
    for _ in range(6):  # the bar, two limits, Reset, and two indexes
        page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(box(page, "linear")).to_be_checked()
    expect(page.locator(ROWS)).to_have_count(1)
    page.keyboard.press("Space")
    page.locator(".sortable .opener", has_text="effort=50").focus()
    page.keyboard.press("Enter")
    worst = score_run(folder).measured[3].answers.worst[0]
    expect(page.locator("dialog summary").first).to_have_text(f"Query {worst.id}: found 5 of its 10 true neighbours")
    lost = page.locator("dialog table").first.locator("td:first-child")
    expect(lost).to_have_text([row.id for row in worst.lost])


def test_a_phone_shows_every_figure_of_the_winners_and_a_tap_shows_a_tooltip(stored, opened):
    page = opened(stored("a"), width=390, charts=1, has_touch=True, is_mobile=True)
    assert page.eval_on_selector_all(
        ".cards td", "cells => cells.every((td) => td.getBoundingClientRect().right <= 390)"
    )
    page.locator(".chart").first.locator(DOTS).last.tap()
    expect(page.locator("#vg-tooltip-element.visible")).to_contain_text("effort=")
    first_cell = page.locator(ROWS).first.locator("td").first
    before = first_cell.bounding_box()["x"]
    assert page.eval_on_selector(".tall", "table => (table.scrollLeft = 300, table.scrollLeft)") == 300
    assert first_cell.bounding_box()["x"] == pytest.approx(before, abs=1)


def test_printing_leaves_no_row_column_or_chart_out(stored, opened):
    folders = [stored(f"run{n}", edit=lambda _, entry, outcome, n=n: renamed(entry, threads=n)) for n in (1, 2, 3)]
    page = opened(nearbench.write_report(folders, "all.html"), width=720, charts=1)
    undrawn = "[...document.querySelectorAll('.chart')].filter((chart) => !chart.querySelector('.marks')).length"
    assert page.evaluate(undrawn)
    page.evaluate(f"addEventListener('afterprint', () => {{ window.undrawn = {undrawn} }})")
    page.pdf()
    assert page.evaluate("window.undrawn") == 0
    page.emulate_media(media="print")
    assert page.eval_on_selector_all("table", "tables => tables.every((t) => t.getBoundingClientRect().right <= 720)")
    assert page.eval_on_selector(".tall", "table => table.scrollHeight <= table.clientHeight + 1")


def test_one_point_all_failed_and_two_thousand_in_a_narrow_window(stored, opened):
    opened(stored("one", keep=slice(1)), width=360, charts=1)
    assert "No point could be measured" in opened(stored("failed", keep=slice(4, 5)), 360, charts=0).inner_text("main")
    store = Store(stored("many"))
    manifest = store.manifest(1)
    manifest.points = [replace(manifest.points[n % 4]) for n in range(2000)]
    for n, entry in enumerate(manifest.points):
        renamed(entry, params=json.dumps({"n": n}))
    store.save_manifest(manifest)
    assert opened(store.folder, width=360, charts=1).locator(".sortable tbody tr").count() == 2000


def test_a_notebook_shows_the_verdict_and_the_charts(stored, opened):
    results = nearbench.load_results(stored("a"))
    cells = nearbench.best(results), nearbench.show(results[results.recall > 0.8])
    Path("notebook.html").write_text("<meta charset=utf-8>" + "".join(cell._repr_html_() for cell in cells), "utf-8")
    page = opened("notebook.html", charts=0)
    assert "nearbench.create" in page.inner_text("pre") and not page.locator("img").count()
    expect(page.frame_locator("iframe").locator(".chart").first.locator(DOTS)).to_have_count(3)


def test_the_study_page_marks_its_choice_and_takes_any_class_name(opened):
    names = ["__proto__", *(f"a very long name that differs only at its end {n}" for n in (1, 2))]
    data = nearbench.load_dataset("iris", holdout=0)
    table = nearbench.knn_study(
        data.vectors,
        "study",
        label=np.array(names)[np.unique(data.labels, return_inverse=True)[1]],
        k=[1, 5],
        repeats=1,
    )
    page = opened("study", width=390, charts=4)
    expect(page.locator(".chart").first).to_contain_text(f"chosen: k = {table.k[table.chosen].item()}")
    matrix = page.locator("table", has_text="Actual")
    expect(matrix.locator("td:first-child")).to_have_text([f"{n}. {name}" for n, name in enumerate(names, 1)])
    assert sum(int(text or 0) for text in matrix.locator("td.number").all_inner_texts()) == 45
    assert "KNNClassifier" in page.inner_text("pre")
    with page.expect_download() as download:
        page.get_by_text("Download knn.csv").click()
    assert len(pd.read_csv(download.value.path())) == len(table)


def test_a_regressions_page_shows_its_worst_mistake_by_the_sources_row(opened):
    rows = np.random.default_rng(0).random((100, 2))
    queries = rows[:20] + 0.01
    frames = [pd.DataFrame(each, columns=["a", "b"]).assign(target=each.sum(axis=1)) for each in (rows, queries)]
    frames[1].loc[13, "target"] = 50.5
    nearbench.knn_study(frames[0], "study", queries=frames[1], label="target", k=[3], repeats=1)
    page = opened("study", charts=5)
    assert page.locator("table", has_text="Error").locator("td").all_inner_texts()[:2] == ["13", "50.5"]


def test_the_main_path_works_in_firefox(stored, tmp_path):
    from marionette_driver import By
    from marionette_driver.marionette import Marionette

    program = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)
    need(program, "Firefox on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    firefox = Marionette(bin=program, port=port, headless=True, workspace=str(tmp_path), gecko_log=str(tmp_path))

    def expect_count(selector, count):
        wait_until(lambda: len(firefox.find_elements(By.CSS_SELECTOR, selector)) == count)

    first_dots = f".charts figure:first-of-type {DOTS}"
    try:
        firefox.start_session()
        firefox.navigate(nearbench.write_report(stored("a")).resolve().as_uri())
        expect_count(first_dots, 4)
        firefox.find_element(By.NAME, "recall").send_keys("0.9")
        firefox.find_element(By.CSS_SELECTOR, "[name=family][value*=Dial]").click()
        expect_count(first_dots, 2)
        assert "effort=90" in firefox.find_element(By.CSS_SELECTOR, ".alternatives pre").text
        firefox.find_element(By.CSS_SELECTOR, ".cards tr:not([hidden]) .opener").click()
        assert "found 9 of its 10 true neighbours" in firefox.find_element(By.TAG_NAME, "dialog").text
    finally:
        firefox.cleanup()

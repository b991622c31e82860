"""The review page, in Chromium."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support.study import FOVEA_CENTER, read_saved_mask, read_table, write_photo

from retina_nets.batch.report import render_report

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP_NAME = '=<img src=x onerror="document.title=1">, #ü%20<!--<script>.png'

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM_PATH, reason="requires Chromium")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=["--disable-gpu"])


@pytest.fixture
def results(run_study):
    for seed, name in enumerate([MARKUP_NAME, "b.png", "visit/c.png"]):
        write_photo(Path("photos", name), seed)
    Path("photos/empty.png").touch()
    return run_study()


@pytest.fixture
def page(browser, results):
    """The study's page. A script error or a request outside the directory fails the test."""
    directory_url, problems = Path("study").resolve().as_uri(), []
    with browser.new_context(viewport={"width": 1400, "height": 900}, offline=True) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("requestfailed", lambda r: "ABORTED" in r.failure or problems.append(r))
        page.on("request", lambda r: r.url.startswith(directory_url) or problems.append(r))
        page.goto(f"{directory_url}/report.html")
        yield page
    assert not problems


def list_names(page):
    return page.locator("tbody td:first-child").all_text_contents()


def read_view_color(page, x, y):
    """Return the color on the screen at a pixel of the photo."""
    page.locator("image").evaluate_all("images => Promise.all(images.map(i => i.decode()))")
    matrix = page.evaluate("(({a, e, f}) => ({a, e, f}))(view.getScreenCTM())")
    point = matrix["a"] * (x + 0.5) + matrix["e"], matrix["a"] * (y + 0.5) + matrix["f"]
    return Image.open(io.BytesIO(page.screenshot())).getpixel(point)[:3]


def test_names_stay_text_and_no_path_is_absolute(page, tmp_path):
    assert list_names(page) == [MARKUP_NAME, "b.png", "visit/c.png", "empty.png"]
    expect(page.locator("#name")).to_have_text(MARKUP_NAME)
    expect(page.locator("#photo image")).to_have_count(1)
    assert page.locator("img").count() == 0
    assert tmp_path.name not in Path("study/report.html").read_text("utf-8")


def test_table_sorts_and_filters(page, results):
    widths = {name: result.artery_width for name, result in results.items() if result.valid}
    ascending = sorted(widths, key=widths.get)
    for expected in ascending, ascending[::-1]:
        page.click("th[data-column=artery_width]")
        assert list_names(page) == [*expected, "empty.png"]
    for text, expected in (f">{widths[ascending[1]]}", ascending[2:]), ("-", ["empty.png"]):
        page.get_by_label("Filter artery_width", exact=True).fill(text)
        assert list_names(page) == expected
    page.click("#clear-filters")
    page.locator("#search").press_sequentially("is empty or")
    assert list_names(page) == []
    page.fill("#search", "FILE IS EMPTY")
    expect(page.locator("#notes")).to_have_text("empty.png: the file is empty")


def test_view_shows_the_masks_the_landmarks_and_the_used_vessels(page):
    page.get_by_text("b.png", exact=True).click()
    for field in "artery_width", "temporal_vein_width":
        page.select_option("#field", field)
        rows = read_table("study/vessels.csv")
        count = sum(row["name"] == "b.png" and field in row["fields"].split() for row in rows)
        assert count
        expect(page.locator("#geometry .used")).to_have_count(count)
    expect(page.locator("#geometry :is(.zone, .temporal, .disc)")).to_have_count(3)
    box = page.locator(".fovea").evaluate("e => [e.getBBox().x + e.getBBox().width / 2]")
    assert box == pytest.approx([FOVEA_CENTER[0]])
    page.keyboard.press("v")
    ys = np.flatnonzero(read_saved_mask("study/b_mask_vein.png")[:, 100])
    x, y = 100, ys[1]
    red, _, blue = read_view_color(page, x, y)
    assert blue > red + 80
    page.keyboard.press("o")
    assert read_view_color(page, x, y) == pytest.approx((90, 30, 30), abs=45)
    page.locator("#view").hover()
    page.mouse.wheel(0, -400)
    page.wait_for_function("() => view.viewBox.baseVal.width < 120")


def test_verdicts_survive_a_reload_and_reach_the_table(page, run_study):
    for key in "r", "a", "a", "ArrowUp", "u":
        page.keyboard.press(key)
    page.reload()
    expect(page.locator("#counts")).to_have_text("4 of 4 photos; 1 accepted, 1 rejected")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(Path("study", download.value.suggested_filename))
    verdicts = {name: result.verdict for name, result in run_study().items() if result.verdict}
    assert verdicts == {MARKUP_NAME: "reject", "b.png": "accept"}
    Path("study/review.csv").write_text("name,verdict\nb.png,reject")
    write_photo(Path("photos", MARKUP_NAME), 9)
    run_study()
    page.reload()
    page.select_option("#verdict-filter", "reject")
    assert list_names(page) == ["b.png"]


def test_large_study_has_few_elements_and_leads_to_its_outliers(page, results):
    rows = [
        results["b.png"].row | {"name": f"{index}.png", "avr": 0.6 + index % 100 / 1000}
        for index in range(10_000)
    ]
    rows[1234]["avr"], rows[77]["avr"] = 1.5, 0.1
    rows[500]["missing"] = "crae: a rare reason"
    Path("study/report.html").write_text(render_report(rows), "utf-8")
    page.reload()
    assert len(list_names(page)) < 60
    page.locator("#scroller").evaluate("e => e.scrollTop = e.scrollHeight")
    expect(page.get_by_text("9999.png", exact=True)).to_be_in_viewport()
    page.select_option("#field", "avr")
    page.click("#outliers")
    assert list_names(page) == ["77.png", "1234.png"]
    page.locator("#histogram button").last.click()
    assert list_names(page) == ["1234.png"]
    page.click("#clear-filters")
    page.fill("#search", "rare reason")
    assert list_names(page) == ["500.png"]

"""The report, in a browser, and its figures."""

import re
import shutil
from pathlib import Path

import pytest
from conftest import NAMES, cli, train
from playwright.sync_api import sync_playwright

import lmexp
from lmexp import figures

pytestmark = pytest.mark.filterwarnings("error:Glyph")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def page():
    """A page that fails its test on a script error, a dialog or a request."""
    with sync_playwright() as playwright:
        installed = shutil.which("chromium") or shutil.which("google-chrome")
        browser = playwright.chromium.launch(executable_path=installed, args=QUIET)
        page, faults = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r))
        yield page
        assert faults == []


def report(*options):
    cli("report", *options)
    return Path("report.html").read_text("utf-8")


def pictures(html):
    return re.findall(r'<img alt="([^"]*)"', html)


def test_the_page_reads_and_sorts_on_a_desktop_and_a_phone(swept, page, here):
    assert report("--store", swept[0]) == report("--store", swept[0])
    page.goto((here / "report.html").as_uri())
    headings = [text.strip() for text in page.locator("h2").all_inner_texts()]
    assert headings == ["Answer", "Figures", "Runs", "Samples", "Data", "Reproduce it", "Method"]
    verdict = lmexp.recommend(store=swept[0]).summary
    assert page.locator(".verdict").inner_text() == verdict
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.width > 300)")
    column = page.locator(".sortable th").all_inner_texts().index("parameters") + 1
    for descending in (False, True):
        page.get_by_role("button", name="parameters").click()
        cells = page.locator(f".sortable td:nth-child({column})").all_inner_texts()
        sizes = sorted(lmexp.load_runs(swept[0]).n_params, reverse=descending)
        assert cells == [f"{size:,}" for size in sizes]


def test_words_stay_text_in_any_script(page, here):
    strange = ["<img src=x onerror=alert(1)>", "$\\frac{$", "</script>", "مرحبا", "नमस्ते"]
    many = [chr(0x4E00 + i) + chr(0x4E00 + i // 7) for i in range(2000)]
    (here / "<b>$x$.txt").write_text("\n".join(strange * 300 + many + NAMES[:50]), "utf-8")
    train("data.path=<b>$x$.txt", "n_hidden=30", "steps=2000", "evals=2")
    report()
    page.goto((here / "report.html").as_uri())
    assert "<b>$x$.txt" in page.locator("#command").inner_text()
    assert page.locator(".words li").all_text_contents() == lmexp.load_model().sample(24, seed=0)
    labels = [text.get_text() for text in figures.embeddings().get_axes()[0].texts]
    assert 5 < len(labels) < 80 and any(label.startswith("U+") for label in labels)


def test_a_grid_and_a_finder_sweep_get_their_own_figures(here):
    train("-m", "emb_dim=2,4", "n_hidden=8,16", "activation=relu")
    train("-m", "task=lr_find", "n_layers=1,2", "n_hidden=20")
    html = report("--sweep=emb_dim", "--sweep=n_layers", "--figures=out", "--figure-format=svg")
    titles = "\n".join(pictures(html))
    for title in ("Validation minus train", "NLL against training compute", "Dead units", "Range"):
        assert title in titles
    assert len(list(here.glob("out/*.svg"))) == 8


@pytest.mark.parametrize(("rates", "drawn"), [("0.1,1e9,auto", True), ("1e9,auto", False)])
def test_a_sweep_that_fell_short_names_its_runs(rates, drawn):
    train("-m", f"lr={rates}", "block_size=1,2", "finder.steps=10", "n_hidden=8", status=1)
    html = report()
    assert "Failed: lr=auto block_size=1" in html and "Diverged: lr=1000000000.0" in html
    assert bool(pictures(html)) == drawn

"""The report, in a browser, and its figures."""

import re
import shutil
from pathlib import Path

import pytest
from conftest import NAMES, cli, report, train
from playwright.sync_api import sync_playwright

import lmexp
from lmexp import figures
from lmexp.reporting.figures import histograms, style
from lmexp.reporting.html import exhibit
from lmexp.studies.lookup import open_study

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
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


def rendered(*options):
    cli("report", *options)
    return Path("report.html").read_text("utf-8")


def pictures(html):
    return re.findall(r'<img alt="([^"]*)"', html)


def assert_first_screen(page, title):
    lead = page.locator("img").first
    assert lead.get_attribute("alt") == title
    words = page.locator("h1, .top > div:first-child").all_inner_texts()
    assert len(" ".join(words).split()) < 120
    for width, height in [(1280, 720), (375, 667)]:
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        box = lead.bounding_box()
        assert box["width"] > 300 and box["y"] + box["height"] <= height


def test_the_page_reads_and_sorts_on_a_desktop_and_a_phone(swept, page, here):
    rendered("--store", swept[0])
    page.goto((here / "report.html").as_uri())
    headings = [text.strip() for text in page.locator("h2").all_inner_texts()]
    assert headings == ["Samples", "Details"]
    assert page.locator("h1").inner_text() == "Which block_size should I use?"
    verdict = lmexp.recommend(store=swept[0]).summary
    assert page.locator(".verdict").inner_text().startswith(verdict)
    assert_first_screen(page, "Loss against block_size")
    training = set(lmexp.load_model(store=swept[0]).data.words("train"))
    marked = page.locator(".words .copy").all_text_contents()
    assert marked == [w for w in page.locator(".words li").all_text_contents() if w in training]
    page.get_by_text("Every run").click()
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
    assert page.locator(".words li").all_text_contents()[:24] == lmexp.load_model().sample(
        24, seed=0
    )
    labels = [text.get_text() for text in figures.embeddings().get_axes()[0].texts]
    assert 5 < len(labels) < 80 and any(label.startswith("U+") for label in labels)


def test_a_grid_and_a_finder_sweep_get_their_own_figures(here):
    train("-m", "emb_dim=2,4", "n_hidden=8,16", "activation=relu")
    train("-m", "task=lr_find", "n_layers=1,2", "n_hidden=20")
    html = rendered("--sweep=emb_dim", "--sweep=n_layers", "--figures=out", "--figure-format=pdf")
    titles = "\n".join(pictures(html))
    for title in ("Validation minus train", "Loss against training compute", "Dead units", "Range"):
        assert title in titles
    assert {file.read_bytes()[:5] for file in here.glob("out/*-plateau-*.pdf")} == {b"%PDF-"}
    figures.by_key("emb_dim").savefig("own.pdf")
    assert b"/Type3" not in (here / "own.pdf").read_bytes()  # which publishers refuse
    assert len(list(here.glob("out/*-finder.pdf"))) == 1


def test_sweeps_are_drawn_over_each_other_once_and_clear_of_their_legends(page, here, monkeypatch):
    train("-m", "model=mlp,gru", "n_hidden=8,16", "steps=20", "name=short")
    train("-m", "n_hidden=8,16", "name=long")
    drawn = []
    monkeypatch.setattr(exhibit, "render", lambda f, form: drawn.append(f) or style.render(f, form))
    rendered("--sweep=short", "--sweep=long", "--figures=out")
    page.goto((here / "report.html").as_uri())
    assert page.locator("h1").inner_text() == "How do short and long compare?"
    assert page.locator(".verdict").inner_text().startswith("Sweep long reaches the lowest")
    assert_first_screen(page, "Loss against training compute")
    assert page.get_by_alt_text("Loss against n_hidden").count() == 1
    assert len(drawn) == len(set(drawn)) == len(list(here.glob("out/*.png")))
    legends = [(ax, ax.get_legend()) for figure in drawn for ax in figure.axes if ax.get_legend()]
    assert any({"short", "long"} < {t.get_text() for t in box.texts} for _, box in legends)
    for ax, box in legends:
        assert not box.get_window_extent().overlaps(ax.get_window_extent()), ax.get_title("left")


def test_a_bad_init_scale_shows_inside_the_network():
    train("-m", "init_scale=0.01,5", "n_layers=2", "n_hidden=30", "evals=2")
    faint, saturated = histograms.probes(open_study("runs", "latest")).values()
    assert abs(faint["start"][1].outputs).max() < abs(faint["end"][1].outputs).max() < 0.2
    assert (abs(saturated["start"][1].outputs) > 0.97).mean() > 0.8
    assert faint["start"][0].gradients.std() < faint["start"][1].gradients.std() / 5
    panels = figures.update_ratios().axes
    assert [ax.get_title("left")[15:] for ax in panels] == ["init_scale=0.01", "init_scale=5.0"]
    assert set(panels[0].get_legend_handles_labels()[1]) == set(lmexp.load_model().weights)


def test_batch_norm_is_probed_as_it_trains():
    train("init_scale=5", "batchnorm=true", "n_hidden=30", "steps=5")
    (moments,) = histograms.probes(open_study("runs", "latest")).values()
    assert (abs(moments["start"][0].outputs) > 0.97).mean() < 0.1


@pytest.mark.parametrize(("rates", "drawn"), [("0.1,1e9,auto", True), ("1e9,auto", False)])
def test_a_sweep_that_fell_short_names_its_runs(rates, drawn):
    train("-m", f"lr={rates}", "block_size=1,2", "finder.steps=10", "n_hidden=8", status=1)
    html = report()
    assert "Failed: lr=auto block_size=1" in html and "Diverged: lr=1000000000.0" in html
    assert bool(pictures(html)) == drawn


def test_a_page_that_cannot_be_written_says_so():
    train("steps=1", "evals=1")
    with pytest.raises(lmexp.LmexpError, match="Cannot write"):
        report("--out", "runs")


def test_samples_that_copy_a_training_word_are_marked(here):
    (here / "words.txt").write_text("\n".join(["ann", "bo", "cy"] * 20))
    train("evals=1", "lr=0.5")
    assert '<li dir="auto" class="copy">ann</li>' in report()

"""What a figure or a table must get right before it goes into a paper. Nothing here is rendered."""

import re
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import stdev

import pandas as pd
import pytest
from conftest import cli, report, train, with_words
from matplotlib.colors import to_hex

import lmexp
from lmexp import figures
from lmexp.reporting.figures import points, scales, scatter, style
from lmexp.reporting.figures.series import staircase
from lmexp.store import Challenge, Series
from lmexp.tables import Question, Table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
SPREAD = "Mean ± standard deviation over 2 seeds."


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """A store whose widths are typed out of order, and would sort wrongly as text."""
    folder = with_words(tmp_path_factory.mktemp("grid"))
    with chdir(folder):
        train("-m", "n_hidden=10,20,5", "block_size=1,2", "seed=0,1", "steps=20", "evals=2")
    return folder / "runs"


def colours(ax):
    handles, labels = ax.get_legend_handles_labels()
    named = zip(handles, labels, strict=True)
    return {label: to_hex(handle.get_color()) for handle, label in named if "=" in label}


def half_lengths(bars):
    (lines,) = bars.lines[2]
    return [(top - bottom) / 2 for (_, bottom), (_, top) in lines.get_segments()]


def footnote(ax):
    return ax.figure.get_supxlabel()


def test_a_value_keeps_its_colour_and_its_place_in_every_legend(grid):
    _, by_context = figures.by_key(store=grid).axes
    widths = colours(by_context)
    assert list(widths) == ["n_hidden=5", "n_hidden=10", "n_hidden=20"]
    assert len(set(widths.values())) == 3
    for ax in figures.plateau("block_size", store=grid).axes:
        assert list(colours(ax).items()) == list(widths.items())
    for ax in figures.learning_curves(store=grid).axes:
        assert list(colours(ax).items())[:3] == list(widths.items())


def test_a_legend_of_several_rows_reads_from_left_to_right():
    figure, (ax,) = style.panels(1)
    for name in "abcde":
        ax.plot([], label=name)
    style.legend_below(ax, 3)
    figure.draw_without_rendering()
    boxes = {text.get_text(): text.get_window_extent() for text in ax.get_legend().texts}
    assert sorted(boxes, key=lambda name: (-round(boxes[name].y0 / 8), boxes[name].x0)) == [
        *"abcde"
    ]


def test_the_bar_on_a_score_is_its_deviation_and_the_figure_says_so(grid):
    runs = lmexp.load_runs(grid).query("n_hidden == 5")
    deviations = list(runs.groupby("block_size").val_nll.std())
    by_key = figures.by_key(store=grid).axes[1]
    scores, gains = figures.plateau("block_size", store=grid).axes
    for ax in (by_key, scores):
        assert half_lengths(ax.containers[0]) == pytest.approx(deviations, abs=1e-5)
        assert footnote(ax) == SPREAD
        caps = ax.containers[0].lines[1]
        assert caps[0].get_markersize() > style.MARKER_SIZE
        assert caps[0].zorder > max(line.zorder for line in ax.lines if line.get_marker() in "o*")

    (curve,) = [c for c in lmexp.plateau("block_size", store=grid) if c.fixed["n_hidden"] == 5]
    assert half_lengths(gains.containers[0]) == pytest.approx([curve.values[1].step_margin])
    assert footnote(gains) == "Bars: 96% interval."
    assert "96% interval" in cli("plateau", "block_size", "--store", grid).stdout


def test_the_bar_on_a_step_reaches_as_low_as_the_bound_that_the_verdict_used(grid):
    _, gains = figures.plateau("n_hidden", store=grid).axes
    (curve,) = [c for c in lmexp.plateau("n_hidden", store=grid) if c.fixed["block_size"] == 1]
    (lines,) = gains.containers[0].lines[2]
    (_, bottom), (_, top) = lines.get_segments()[-1]
    middle = curve.values[1]  # whose only larger value is the next one
    assert (bottom, top) == pytest.approx((middle.gain_low, middle.gain_high))
    assert footnote(gains) == "Bars: 96% interval, with the low end for all values at once."


def test_a_far_baseline_is_written_at_the_edge_and_a_near_one_is_drawn(grid):
    ax = figures.by_key(store=grid).axes[0]
    losses = lmexp.load_runs(grid).val_nll
    low, high = ax.get_ylim()
    assert losses.max() - losses.min() > 0.6 * (high - low)
    assert re.fullmatch(r"↓ n-gram 2\.\d{3}", ax.texts[0].get_text())

    _, (ax,) = style.panels(1)
    ax.plot([2.0, 2.1])
    scales.baselines(ax, {"bigram": 2.5, "n-gram": 1.99})
    assert [text.get_text() for text in ax.texts] == ["↑ bigram 2.500"]
    assert style.legend_labels(ax) == ["n-gram 1.990"] and ax.get_ylim()[0] < 1.99


@pytest.mark.parametrize(
    "values",
    [
        [0.05, 0.1, 0.2, 0.4],
        [0.1, 0.1414, 0.8],
        [2697, 21897],
        [3.3e-9, 1234],
        [0, 0.013, 0.0131, 0.37],
    ],
)
def test_the_ticks_reach_both_ends_of_the_values(values):
    _, (ax,) = style.panels(1)
    ax.plot(values, values)
    scales.value_axis(ax, values)
    low, high = ax.get_xlim()
    ticks = [tick for tick in ax.get_xticks() if low <= tick <= high]
    assert ticks[0] <= values[0] and ticks[-1] >= values[-1]


def test_the_last_of_many_names_has_a_tick():
    _, (ax,) = style.panels(1)
    scales.name_ticks(ax, [f"name {number}" for number in range(30)])
    assert list(ax.get_xticks()[[0, -1]]) == [0, 29]


@pytest.mark.parametrize("rates", [[0.1], [0.1, 0.2]])
def test_a_caption_speaks_of_grey_dots_only_where_there_are_some(rates):
    rows = [f"{width},{lr},{3 - width / 100 + lr}" for width in (8, 16) for lr in rates]
    Path("runs.csv").write_text("\n".join(["width,lr,val_loss", *rows]))
    page = report("--table", "runs.csv", "--metric", "val_loss", "--keys", "width,lr")
    assert ("grey dots" in page) == (len(rates) > 1)


def test_the_trials_of_a_random_search_are_drawn_to_scale_and_not_joined():
    rows = [{"width": 10 + n * n, "dropout": n * 5 % 9 / 17, "val_loss": 2 + n} for n in range(9)]
    question = {"table": pd.DataFrame(rows), "metric": "val_loss", "keys": ["width", "dropout"]}
    configurations = points.of_table(Table(Question.of(question)))
    for ax in scatter.by_key(configurations).axes:
        trials = ax.lines[0]
        assert list(trials.get_xdata()) == sorted(row[ax.get_xlabel()] for row in rows)
        assert trials.get_linestyle() == "None"


def test_the_staircase_gives_its_levels_and_lists_the_outcomes_in_order():
    record = partial(Challenge, run="", champion=None, sweep="", held=False, fresh=0)
    gain = {"gain": -0.02, "gain_low": -0.03, "gain_high": -0.01}
    challenges = [
        record(outcome="first", val_nll=2.0),
        record(outcome="failed"),
        record(outcome="worse", val_nll=2.02, **gain),
    ]
    ax = staircase(Series("ideas", challenges)).axes[0]
    assert style.legend_labels(ax) == ["champion", "first", "worse", "failed"]
    assert [half_lengths(bars) for bars in ax.containers] == [[pytest.approx(0.01)]]
    assert footnote(ax) == "Bars: the gain's 90% interval, or 99% for a new champion."


def test_the_closing_table_counts_seeds_in_a_column_of_their_own(swept):
    store, done = swept
    header, _, first, *_ = done.stdout.strip().splitlines()
    cells = dict(zip(re.split(r" {2,}", header), first.split(), strict=False))
    losses = lmexp.load_runs(store).query("block_size == 1").val_nll
    assert "run" not in cells and cells["seeds"] == "3"
    assert float(cells["± sd"]) == pytest.approx(stdev(losses), abs=5e-4)
    assert "± sd is the standard deviation over the seeds" in done.stdout


def test_a_table_for_a_paper_gives_its_steps_rate_and_seeds_and_explains_its_spread(grid):
    latex = cli("runs", "--format", "latex", "--store", grid).stdout
    header, *rows = [line.split(" & ") for line in latex.splitlines() if " & " in line]
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert (columns["steps"], columns["lr"]) == (("20",) * 6, ("0.1",) * 6)
    assert columns["seeds"] == ("2",) * 6
    assert list(dict.fromkeys(columns[r"n\_hidden"])) == ["5", "10", "20"]
    assert r"\multicolumn{8}{l}{\footnotesize Mean $\pm$ standard deviation over seeds." in latex
    markdown = cli("runs", "--format", "markdown", "--store", grid).stdout
    assert "\n\nMean ± standard deviation over seeds." in markdown


def test_a_script_on_one_seed_gets_no_interval():
    Path("job.py").write_text("import sys\nprint('loss', 1 / int(sys.argv[1]))")
    command = [sys.executable, "-S", "job.py", "{width}", "{seed}"]
    lmexp.run_sweep("width=2,3", "metric=loss", command=command)
    scores, gains = figures.plateau("width").axes
    assert footnote(scores) == "One seed each, so the spread is unknown."
    assert not gains.collections and not footnote(gains)

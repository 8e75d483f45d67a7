"""Forecasts of curves whose truth is known, and of lmexp's own sweeps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import NAMES, follow, loaded, report, train

import lmexp
from benchmarks.forecasts import baselines
from lmexp import LmexpError, figures
from lmexp.stats.forecast import Trend

SIZES = 1000 * 2.0 ** np.arange(6)


def at(size, losses, sizes=SIZES, **options):
    table = pd.DataFrame({"steps": sizes, "loss": losses})
    return lmexp.forecast({"steps": size}, table=table, metric="loss", **options)


@pytest.mark.parametrize("exponent", [0.1, 0.4, 1.0])
def test_a_power_law_is_followed_and_the_interval_widens_with_the_distance(exponent):
    def law(size):
        return 1.7 + 1.5 * (size / 1000) ** -exponent

    near, far = (at(size, law(SIZES)) for size in (64_000, 320_000))
    assert far.value == pytest.approx(law(320_000), rel=0.01) and far.backtest_error < 0.01
    assert far.low < law(320_000) < far.high and far.high - far.low > near.high - near.low
    assert far.summary.startswith("Ten times the steps") and "missed the largest" in far.summary


def test_nine_intervals_in_ten_cover_noisy_curves_that_bend_sooner_than_a_power_law():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        exponent, ceiling = rng.uniform(0.15, 0.6), 10 ** rng.uniform(5.3, 7)
        useful = -np.expm1(-np.append(SIZES, 320_000) / ceiling) * ceiling / 1000
        *known, truth = 2 + 0.6 * useful**-exponent + rng.normal(0, 0.002, 7)
        _, low, high = Trend(SIZES[:, None], np.array(known)).predict(np.array([320_000.0]))
        covered.append(low < truth < high)
    assert np.mean(covered) >= 0.85


@pytest.mark.parametrize(
    ("losses", "reason"),
    [
        ([2.5, 2.4, 2.3], "too few sizes"),
        ([2.5, 2.4, 2.3, 2.25, 2.24, 2.3], "gets worse again"),
        ([2.265, 2.18, 2.135, 2.113, 2.113], "missed the largest by 0.01"),
        ([3.0, 2.8, 2.6, 2.4, 2.2, 2.19], "missed the largest by 0.1"),
    ],
)
def test_it_declines_with_the_reason(losses, reason):
    found = at(1e6, losses, SIZES[: len(losses)])
    assert (found.value, found.low, found.high) == (None, None, None) and reason in found.summary


def test_an_accuracy_rises_and_each_size_counts_at_its_best_rate():
    best = 0.9 - 0.3 * (SIZES / 1000) ** -0.5
    rows = [
        {"steps": size, "lr": rate, "acc": score - 0.02 * abs(np.log2(rate) + place % 3)}
        for place, (size, score) in enumerate(zip(SIZES, best, strict=True))
        for rate in 2.0 ** np.arange(-3, 2)
    ]
    found = lmexp.forecast(
        {"steps": 128_000}, table=pd.DataFrame(rows), metric="acc", maximize=True
    )
    assert found.low < found.value == pytest.approx(0.9 - 0.3 / 128**0.5, abs=0.003)


def test_parameters_and_tokens_say_how_to_split_a_compute_unless_they_were_never_apart():
    def law(parameters, tokens):
        return 1.7 + 400 * parameters**-0.3 + 400 * 20**0.3 * tokens**-0.3

    rows = [(n, n * m, law(n, n * m)) for n in 1e7 * 3.0 ** np.arange(4) for m in (5, 20, 80, 320)]
    table = pd.DataFrame(rows, columns=["parameters", "tokens", "loss"])
    wanted = {"parameters": 1e9, "tokens": 3.2e11}
    found = lmexp.forecast(wanted, table=table, metric="loss")
    assert found.value == pytest.approx(law(**wanted), rel=0.005)
    split = dict(word.split("=") for word in found.notes[0].replace(",", "").split() if "=" in word)
    assert 14 < float(split["tokens"]) / float(split["parameters"]) < 28
    ladder = pd.DataFrame([(n, 20 * n, law(n, 20 * n)) for n in SIZES * 1e4], columns=table.columns)
    assert "one proportion" in lmexp.forecast(wanted, table=ladder, metric="loss").summary
    along = lmexp.forecast({"parameters": 2e9, "tokens": 4e10}, table=ladder, metric="loss")
    assert along.low < law(2e9, 4e10) < along.high and "split" not in str(along.notes)


def test_a_sweep_is_forecast_in_its_closing_lines_and_report_and_knows_that_its_list_runs_out():
    train("steps=1600", "n_hidden=20", "evals=1")  # too narrow to learn the list by heart
    declined = lmexp.forecast({"steps": 16_000})
    assert "too few sizes" in declined.summary
    assert "Four times the steps (steps=6400) would" in follow(declined.next_command).stdout
    found = loaded("forecast", "--at", "steps=16000")
    assert 'alt="What more steps would buy"' in report()
    assert len(figures.forecast({"steps": 16_000}).axes[0].lines) == 3
    by_tokens = lmexp.forecast({"tokens": 32 * 16_000})
    assert by_tokens.value == pytest.approx(found["value"])

    lmexp.load_runs(sweep="latest").to_csv("runs.csv")
    endless = lmexp.forecast({"steps": 16_000}, table="runs.csv", metric="val_nll")
    train("-m", "steps=16000", "lr=0.05,0.1,0.2,0.4", "n_hidden=20", "evals=1")
    truth = lmexp.load_runs(sweep="latest").val_nll.min()
    assert endless.value + 0.02 < found["value"] and found["low"] < truth < found["high"]


@pytest.mark.parametrize("extra", ["data.folds=2", "data.kind=text", "data.val_path=val.txt"])
def test_a_share_of_the_words_is_forecast_beyond_all_of_them(extra):
    Path("val.txt").write_text("anna\nbob\ncarl\nmia\nzoe\nleo\n" * 9 + "\n".join("abcdefgh"))
    shares = "data.fraction=0.03,0.06,0.12,0.25,0.5"
    train(
        "-m",
        shares,
        "block_size=2,3",
        "steps=3000",
        "seed=0,1",
        "early_stop=true",
        "evals=1",
        extra,
    )
    found = lmexp.forecast({"data.fraction": 2})
    best = lmexp.load_runs().groupby(["data.fraction", "block_size"]).val_nll.mean().min()
    assert found.notes[0].startswith("That is with block_size=")
    assert best - 0.25 < found.value < best, found.summary


@pytest.mark.parametrize("wanted", [{"steps": -1}, {"activation": 2}, {"stps": 9}, {}])
def test_what_is_no_size_is_refused(wanted, stored):
    with pytest.raises(LmexpError, match="one to three sizes"):
        lmexp.forecast(wanted)


def test_a_model_that_can_memorise_a_small_list_is_not_forecast():
    Path("words.txt").write_text("\n".join(NAMES[::2]))
    train("-m", "steps=125,250,500,1000,2000", "evals=1")
    best_so_far = lmexp.load_runs().val_nll.min()
    found = lmexp.forecast({"steps": 20_000})
    assert found.value is None and "by heart" in found.summary
    assert "2000,20000" in found.next_command and "early_stop=true" in found.next_command
    assert lmexp.forecast({"steps": 1500}).value  # which lies among the runs
    train("steps=20000", "evals=1")
    assert lmexp.load_runs(sweep="latest").val_nll.min() > best_so_far + 0.05


def test_the_training_loss_shows_an_upturn_that_the_validation_loss_does_not():
    losses = 2.2 + 0.4 * (SIZES / 1000) ** -0.5

    def memorises(gaps, times):
        trend = Trend(SIZES[:, None], losses, training_losses=losses - gaps)
        return trend.memorises(times * SIZES[-1:], eps=0.01)

    assert memorises(SIZES / 200_000, times=4)
    assert not memorises(0.3, times=1000)  # the training words are only easier
    assert not memorises(SIZES / 1_500_000, times=10) and memorises(SIZES / 1_500_000, times=100)


def test_a_context_is_not_forecast():
    assert "would reach" not in train("-m", "block_size=1,2,3,5", "steps=3000", "evals=1").stdout
    found = lmexp.forecast({"block_size": 20})
    assert found.value is None and "block_size=1,2,3,5,20" in found.next_command


def test_the_largest_model_of_an_equal_compute_sweep_is_not_taken_for_an_upturn():
    def law(parameters, tokens):
        return 1.7 + 406 * parameters**-0.34 + 411 * tokens**-0.28

    sizes = [(n * m, 20 * n / m) for n in np.geomspace(3e7, 3e8, 5) for m in (0.3, 0.6, 1, 2, 3)]
    table = pd.DataFrame([(*s, law(*s)) for s in sizes], columns=["parameters", "tokens", "loss"])
    found = lmexp.forecast({"parameters": 7e9, "tokens": 1.4e11}, table=table, metric="loss")
    assert found.value == pytest.approx(law(7e9, 1.4e11), rel=0.03)


def test_the_benchmarks_baselines_are_the_largest_run_and_an_exact_power_law():
    sizes = pd.DataFrame({"parameters": [1, 8, 2, 4], "tokens": [4, 8, 1, 2]})
    losses = 3 * sizes.parameters**-0.1 * sizes.tokens**-0.2
    expected = {"the last value": losses[1], "a plain power law": 3 * 64**-0.1 * 32**-0.2}
    assert baselines(sizes, losses, [64, 32]) == pytest.approx(expected)

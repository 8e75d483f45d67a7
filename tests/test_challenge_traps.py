"""Series in which a challenge could easily lie or waste its runs, on edits whose truth is known."""

import math
from statistics import fmean

import pytest

from benchmarks.edits import EPS, SEEDS_ONLY, Edit, Series
from benchmarks.simulation import Noise
from lmexp.store.records import Ground

NO_NOISE = Noise(by_seed=0, by_words=0)


def shaped(trial, shape, best_rate, noise=SEEDS_ONLY):
    """`shape` gives the cost of being some doublings above the best rate."""
    series = Series(noise, trial)
    series.recipes[0] = series.recipes[0]._replace(best_rate=best_rate)

    def truth(edit, lr):
        recipe = series.recipes[edit]
        return recipe.loss + shape(math.log2(lr / recipe.best_rate))

    series.simulator.truth = truth
    return series


def held_at_a_poor_rate():
    series = shaped(0, lambda doublings: 2 * EPS * doublings**2, best_rate=0.8)
    series.holds_rate = True
    series.start()
    series.holds_rate = False
    return series


def said(verdict):
    return " ".join(verdict.lines)


def test_an_edit_with_a_ruined_seed_does_not_blur_the_later_verdicts():
    series = Series(SEEDS_ONLY, 0)
    series.start()
    ruined = [series.challenge(Edit(3 * EPS, ruined=0.3, ruin=50 * EPS)) for _ in range(3)]
    assert Ground.RUINED in [verdict.ground for verdict in ruined]
    assert fmean(series.challenge(Edit()).runs_trained for _ in range(4)) < 8
    assert series.challenge(Edit(2.5 * EPS)).crowned


def test_a_noisy_first_champion_is_forgotten_once_it_is_beaten():
    series = Series(SEEDS_ONLY, 0)
    series.start(Edit(noisiness=8))
    assert series.challenge(Edit(40 * EPS)).crowned
    assert fmean(series.challenge(Edit()).runs_trained for _ in range(4)) < 8


def test_no_idle_edit_wins_by_walking_further_down_a_gentle_slope():
    for trial in range(4):
        series = shaped(trial, lambda doublings: 0.5 * EPS * abs(doublings), best_rate=10.0)
        series.start()
        assert not any(series.challenge(Edit()).crowned for _ in range(3))


def test_no_edit_wins_because_the_champions_rate_was_given():
    series = held_at_a_poor_rate()
    harmful = series.challenge(Edit(-4 * EPS))
    assert harmful.outcome == "worse" and "The champion counts at lr=" in said(harmful)
    assert series.challenge(Edit(-4 * EPS)).runs_trained <= 3  # since that rate is remembered
    assert series._challenge(0).outcome == "better"  # the champion itself, with its rate found


def test_a_loser_at_a_given_rate_is_ruled_out_at_that_rate_alone():
    series = shaped(0, lambda doublings: 2 * EPS * doublings**2, best_rate=0.8)
    series.start()
    series.holds_rate = True
    verdict = series.challenge(Edit(3 * EPS))
    assert "is ruled out at lr=0.1." in said(verdict) and "only at lr=0.1" in said(verdict)


def test_on_a_steep_curve_a_gain_between_two_rates_is_found():
    series = shaped(0, lambda doublings: 10 * EPS * doublings**2, best_rate=0.1, noise=NO_NOISE)
    series.start()
    assert series.challenge(Edit(2.5 * EPS, moves_rate=2**0.4)).crowned


def test_a_plain_winner_costs_the_champion_one_run_at_its_rate():
    series = shaped(0, lambda doublings: 2 * EPS * doublings**2, best_rate=0.1)
    series.start()
    before = series.runs
    assert series.challenge(Edit(8 * EPS, moves_rate=2)).crowned
    assert [run.settings["edit"] for run in series.simulator.runs[before:]].count(0) == 1


@pytest.mark.parametrize(("gain", "explains"), [(1.2, True), (0.2, False)])
def test_an_interval_that_looks_like_a_crown_is_explained(gain, explains):
    series = Series(NO_NOISE, 0, holds_rate=True)
    series.start()
    verdict = series.challenge(Edit(gain * EPS))
    assert verdict.outcome == "same" and ("A crown takes" in said(verdict)) == explains


def test_one_diverged_seed_is_not_told_as_if_all_had_diverged():
    series = Series(SEEDS_ONLY, 0, holds_rate=True)
    series.start()
    verdicts = (series.challenge(Edit(5 * EPS, ruined=0.4)) for _ in range(5))
    assert any("at the rate given, and finishes on" in said(verdict) for verdict in verdicts)

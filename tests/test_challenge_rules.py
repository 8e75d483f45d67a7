"""The rules of a challenge, through the real workflow, on simulated edits whose truth is known."""

import math
from collections import Counter

import pytest

from benchmarks import edits
from benchmarks.edits import EPS, SEEDS_ONLY, WITH_WORDS, Edit, Series
from lmexp.store import Store


def started(trial, noise=SEEDS_ONLY, **options):
    series = Series(noise, trial, **options)
    assert series.start().outcome == "first"
    return series


@pytest.mark.parametrize(("holds_rate", "most"), [(False, 6), (True, 4)])
def test_an_edit_costs_few_runs(holds_rate, most):
    assert edits.runs_an_edit(SEEDS_ONLY, holds_rate, trials=2, edits=80) <= most


def test_a_plain_loser_costs_one_run_or_two_and_none_of_the_champions():
    assert started(0, holds_rate=True).challenge(Edit(-8 * EPS)).runs_trained == 1
    series = started(0)
    verdicts = [series.challenge(Edit(-15 * EPS)) for _ in range(10)]
    assert {verdict.outcome for verdict in verdicts} == {"worse"}
    cheapest = min(verdicts, key=lambda verdict: verdict.runs_trained)
    assert cheapest.runs_trained == 2 and "no other rate could" in cheapest.lines[1]


def test_true_gains_are_crowned_and_luck_is_not():
    assert edits.share_crowned(Edit(2 * EPS), WITH_WORDS, 25) >= 0.8
    assert edits.share_crowned(Edit(noisiness=4), SEEDS_ONLY, 25) == 0
    assert edits.idle_series_with_a_crown(edits.HEAVY_TAILS, trials=2, edits=50) == 0


@pytest.mark.parametrize("move", [1 / 64, 1 / 8, 8, 64])
def test_an_edit_that_wins_only_at_a_far_rate_wins(move):
    for trial in range(5):
        series = started(trial)
        verdict = series.challenge(Edit(3 * EPS, moves_rate=move))
        rate = series.store.find(verdict.run).settings["lr"]
        assert verdict.outcome == "better" and 0.6 < rate / series.recipes[1].best_rate < 1.6


@pytest.mark.parametrize("move", [1 / 8, 8])
def test_it_also_wins_if_its_loss_is_flatter_than_the_series_has_seen_or_levels_off(move):
    def flatter(doublings):
        return 0.25 * edits.BEND * doublings**2

    def levels_off(doublings):
        return min(edits.BEND * doublings**2, 16 * EPS) if doublings > 0 else -4 * EPS * doublings

    for shape in (flatter, levels_off):
        crowns = 0
        for trial in range(5):
            series = started(trial)
            number = series.make(Edit(3 * EPS, moves_rate=move))
            recipe = series.recipes[number]

            def truth(edit, lr, recipe=recipe, shape=shape, series=series):
                if edit == 0:
                    return series.truth(edit, lr)
                return recipe.loss + shape(math.log2(lr / recipe.best_rate))

            series.simulator.truth = truth
            crowns += series._challenge(number).crowned
        assert crowns == 5


def test_a_crown_rests_on_ten_seeds_that_chose_nothing():
    series = started(0)
    verdict = series.challenge(Edit(20 * EPS))
    seeds = [series.store.find(run_id).settings["seed"] for run_id in verdict.scored]
    other_rates = [run for run in series.simulator.runs if run.settings["edit"] == 1]
    choosing = {run.settings["seed"] for run in other_rates if run.id not in verdict.scored}
    assert verdict.crowned and len(seeds) == 10 and choosing.isdisjoint(seeds)


@pytest.mark.parametrize("ruin", [math.inf, 30 * EPS])
def test_an_edit_that_is_ruined_on_one_seed_in_five_is_seldom_crowned_and_never_chased(ruin):
    verdicts = edits.verdicts(Edit(3 * EPS, ruined=0.2, ruin=ruin), SEEDS_ONLY, 30)
    assert sum(verdict.crowned for verdict in verdicts) <= 5
    assert max(verdict.runs_trained for verdict in verdicts) <= 20
    said = "a lower rate is no cure" if ruin == math.inf else "is ruined on seed"
    assert any(said in verdict.lines[0] for verdict in verdicts)


def flaky_champions():
    """Those that fail on one seed in five, but not on any that crowned them."""
    for trial in range(100):
        series = Series(SEEDS_ONLY, trial, holds_rate=True)
        if series.start(Edit(ruined=0.2)).crowned:
            yield series


def test_a_champion_that_fails_later_is_named_and_an_edit_that_mends_it_wins():
    series = next(flaky_champions())
    long_duels = (series.challenge(Edit(0.75 * EPS, noisiness=4, ruined=0.05)) for _ in range(30))
    assert any(verdict.champion_failures for verdict in long_duels)
    assert series.champion == 0
    loser = series.challenge(Edit(-9 * EPS))
    assert loser.outcome == "worse" and "The champion fails on" in " ".join(loser.lines)
    assert not any(series.challenge(Edit(ruined=0.2)).crowned for _ in range(10))
    assert series.challenge(Edit()).lines[0].startswith("Better: it never fails")


@pytest.mark.parametrize("risk", [0.1, 0.3])
def test_luck_in_which_side_diverges_decides_nothing(risk):
    def at_a_cliff(times_the_best):
        return risk * (times_the_best > 0.6) + (times_the_best > 1.2)

    outcomes = Counter()
    for trial in range(15):
        series = started(trial, WITH_WORDS, risk=at_a_cliff)
        outcomes.update(series.challenge(Edit()).outcome for _ in range(4))
    assert outcomes["better"] + outcomes["worse"] <= 1 and outcomes["same"] > 30


def test_the_simulation_gives_the_same_verdicts_on_a_real_store():
    lines = []
    for store in (None, Store("runs")):
        series = Series(WITH_WORDS, 3)
        if store:
            series.store = series.simulator.store = store
        series.start()
        lines.append([series.challenge(Edit(gain * EPS)).lines for gain in (0, 4, -4)])
    assert lines[0] == lines[1] and lines[0][1][0].startswith("Better")

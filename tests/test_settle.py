"""The recommendation and settle's whole loop, in seeded simulations with known curves."""

import numpy as np
import pytest

from benchmarks import worlds
from benchmarks.worlds import CURVES, NOISES, World, curve


@pytest.mark.parametrize("shape", CURVES)
def test_a_settled_answer_keeps_its_bounds_however_often_it_looked(shape):
    tallies = {noise: worlds.outcomes(shape, noise, 10) for noise in NOISES}
    searches, settled, broken = np.sum(list(tallies.values()), axis=0)
    assert broken / settled <= 0.05
    assert tallies["names"].share_settled >= 0.7  # never settling would pass too
    assert settled / searches >= 0.6


def test_eight_more_flat_values_rarely_change_a_clear_answer():
    assert worlds.changed_by_flat_values(20) <= 0.1


def test_it_needs_under_half_the_runs_of_adding_seeds_everywhere():
    ours, theirs = worlds.runs_on_three_keys(5)
    assert ours <= theirs / 2


@pytest.mark.parametrize("best", [0.003, 0.1, 3.2])
def test_a_choice_that_loses_at_the_shared_rate_wins_at_its_own(best):
    def truth(kind, lr):
        return 2.1 - 0.05 * kind + min(0.02 * np.log2(lr / (best if kind else 0.1)) ** 2, 0.7)

    for trial in range(10):
        ranking = World(truth, {"kind": (0, 1), "lr": (0.1,)}, trial, sizes=[]).settle().ranking
        assert ranking.settled and ranking.choice.values["kind"] == 1
        assert best / 2 < ranking.choice.rate < best * 2


def test_the_seed_that_chose_a_rate_does_not_flatter_the_score():
    def truth(kind, lr):
        return 2.1 + 0.001 * np.log2(lr / 0.1) ** 2

    luck = []
    for trial in range(60):
        world = World(truth, {"kind": (0, 1), "lr": (0.1,)}, trial, "noisy seeds", sizes=[])
        ranking = world.settle().ranking
        luck += [nll - truth(**c.values) for c, nll in ranking.mean_loss.items()]
    assert abs(np.mean(luck)) < 0.001  # the best of three seeds is 0.005 too low


def test_it_follows_a_size_that_still_gains_and_a_rate_at_the_edge():
    def truth(n, lr):
        return 2 + max(0.4 / n - 0.05, 0) + 0.05 * np.log2(lr / 0.4) ** 2

    world = World(truth, {"n": (1, 2), "lr": (0.05, 0.1)}, 0, sizes=["n"])
    ranking = world.settle().ranking
    assert ranking.settled and ranking.choice.values == {"n": 8, "lr": 0.4}
    assert any(v["n"] == 16 for v in ranking.evidence.tried)
    assert {run.settings["steps"] for run in world.study.at("check").runs} == {400}


def test_it_turns_to_folds_when_the_words_are_the_limit_and_spares_the_hopeless():
    worlds = [World(*curve(0.3, 0.04, 0, 0), trial, "few words") for trial in range(20)]
    for world in worlds:
        world.settle()
        assert [run.settings["n"] for run in world.study.every_run].count(1) == 1
    assert sum("folds" in world.study.sweep.stages for world in worlds) >= 5

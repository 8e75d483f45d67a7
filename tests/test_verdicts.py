"""Seeded simulations with known curves."""

import math

import numpy as np
import pytest

from lmexp.verdicts import rules
from lmexp.verdicts.statistics import cross_fit, gain

EPS, TRIALS = 0.01, 400
AT_MOST_5_PERCENT = 0.05 + 2 * math.sqrt(0.05 * 0.95 / TRIALS)  # with its sampling error


def simulate(rng, truth, seeds, seed_noise=0.003, words=3000, word_noise=0.04):
    """Losses whose expectation is `truth`. Each value suits some words better, at every seed."""
    tokens = rng.integers(4, 11, words)
    difficulty, losses = rng.normal(0, 0.5, words), {}
    for value, nll in enumerate(truth, 1):
        own = nll + difficulty + rng.normal(0, word_noise, words)
        noise = rng.normal(0, seed_noise, (seeds, 1)) + rng.normal(0, 0.03, (seeds, words))
        losses[value] = dict(enumerate((own + noise) * tokens))
    return losses, tokens


def share(test, truth, seeds, **noise):
    rng = np.random.default_rng(seeds)
    return np.mean([test(*simulate(rng, truth, seeds, **noise)) for _ in range(TRIALS)])


def judge(losses, tokens):
    return rules.ordered(losses, tokens, EPS)


def plateau(losses, tokens):
    return getattr(judge(losses, tokens).answer, "value", None)


NOISES = [
    {"seed_noise": 0.006, "words": 300, "word_noise": 0.005},
    {"seed_noise": 0.0003, "words": 300, "word_noise": 0.15},
    {"seed_noise": 0.003, "words": 1000},
]


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("noise", NOISES, ids=["seeds", "words", "both"])
def test_a_gain_of_exactly_eps_is_rarely_called_either_way(seeds, noise):
    for wrong in ("enough", "gaining"):

        def mistaken(*sweep, wrong=wrong):
            return judge(*sweep).points[0].verdict == wrong

        assert share(mistaken, [2.1, 2.1 - EPS], seeds, **noise) <= AT_MOST_5_PERCENT


@pytest.mark.parametrize("seeds", [3, 5])
def test_a_clear_plateau_is_found(seeds):
    truth = [2.26, 2.17, 2.13, 2.13, 2.131]
    assert share(lambda *s: plateau(*s) == 3, truth, seeds, seed_noise=0.002) >= 0.8


@pytest.mark.parametrize("seeds", [3, 5])
def test_no_winner_among_many_equals(seeds):
    def declared(*sweep):
        return rules.unordered(*sweep).answer is not None

    assert share(declared, [2.1] * 12, seeds, words=300) <= 0.01
    assert share(declared, [2.1, 2.1], seeds, words=300) <= AT_MOST_5_PERCENT
    assert share(declared, [2.1, 2.0, 2.1], seeds, words=300) >= 0.8


def one(truth, seeds=3, **noise):
    return simulate(np.random.default_rng(0), truth, seeds, **noise)


def test_noise_is_no_plateau_and_the_limit_is_named():
    losses, tokens = one([2.1, 2.1], seed_noise=0)
    losses[2] = {seed: row + 0.01 * (seed - 1) * tokens for seed, row in losses[2].items()}
    by_seeds = judge(losses, tokens)
    by_words = judge(*one([2.1, 2.1], seed_noise=0, words=30, word_noise=0.3))
    assert by_seeds.answer is by_words.answer is None
    assert 3 < by_seeds.seeds_needed < by_words.seeds_needed == math.inf


def test_small_steps_that_add_up_are_not_enough():
    found = judge(*one([2.118, 2.112, 2.106, 2.1], 5, seed_noise=0.0002, word_noise=0.005))
    assert [point.verdict for point in found.points] == [
        "gaining",
        "gaining",
        "enough",
        "undecided",
    ]


def test_a_larger_value_without_a_figure_forbids_a_plateau():
    losses, tokens = one([2.1, 2.1], seed_noise=0.0005)
    assert plateau(losses, tokens) == 1
    assert judge(losses | {3: {}}, tokens).answer is None


def test_tuning_among_equals_buys_nothing():
    """Choosing and scoring on the same words would flatter the value with more candidates."""
    rng, bias = np.random.default_rng(0), []
    for _ in range(200):
        losses, tokens = simulate(rng, [2.1] * 9, 3, seed_noise=0, words=200, word_noise=0.1)
        bias.append(gain(losses.pop(1), cross_fit(losses)[0], tokens).value)
    assert abs(np.mean(bias)) < 0.002  # the flattery would be 0.01


def test_one_near_tie_does_not_hide_what_more_seeds_would_settle():
    losses, tokens = one([2.1, 2.1, 2.12], seed_noise=0, word_noise=0.005)
    losses[3] = {seed: row + 0.006 * (seed - 1) * tokens for seed, row in losses[3].items()}
    found = rules.unordered(losses, tokens)
    assert [point.verdict for point in found.points] == ["undecided"] * 3
    assert found.seeds_needed == 5

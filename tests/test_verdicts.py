"""Seeded simulations with known curves."""

import math
import re

import numpy as np
import pytest
import sentences
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lmexp
from lmexp.reporting.certainty import against_the_best, certainty_of, doubt_of
from lmexp.reporting.curve import judged
from lmexp.reporting.forecast import forecast
from lmexp.reporting.key_effects import clauses_on
from lmexp.reporting.recommendation import summary_of
from lmexp.stats import Metric
from lmexp.stats.candidates import Candidate, Evidence
from lmexp.stats.estimator import gain
from lmexp.stats.forecast import Trend
from lmexp.stats.metric import Band
from lmexp.stats.plateau import Judgement
from lmexp.stats.ranking import Ranking
from lmexp.stats.rates import best_of
from lmexp.studies.trends import Extrapolation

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
    return np.mean([test(*simulate(rng, truth, seeds, **noise)) for _ in range(TRIALS)], 0)


def line_of(losses):
    return {n: Candidate({"n": n}, (n, 0), own) for n, own in losses.items()}


def judge(losses, tokens, ordered=True):
    return Judgement(line_of(losses), tokens, Band(EPS), ordered)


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
    def mistaken(*sweep):
        return np.array(["enough", "gaining"]) == judge(*sweep).points[0].verdict

    assert share(mistaken, [2.1, 2.1 - EPS], seeds, **noise).max() <= AT_MOST_5_PERCENT


@pytest.mark.parametrize("seeds", [3, 5])
def test_a_clear_plateau_is_found(seeds):
    truth = [2.26, 2.17, 2.13, 2.13, 2.131]
    assert share(lambda *s: plateau(*s) == 3, truth, seeds, seed_noise=0.002) >= 0.8


@pytest.mark.parametrize("seeds", [3, 5])
def test_no_winner_among_many_equals(seeds):
    def declared(*sweep):
        return judge(*sweep, ordered=False).answer is not None

    assert share(declared, [2.1] * 12, seeds, words=300) <= 0.01
    assert share(declared, [2.1, 2.1], seeds, words=300) <= AT_MOST_5_PERCENT
    assert share(declared, [2.1, 2.0, 2.1], seeds, words=300) >= 0.8


def one(truth, seeds=3, **noise):
    return simulate(np.random.default_rng(0), truth, seeds, **noise)


def test_noise_is_no_plateau_and_the_limit_is_named():
    losses, tokens = one([2.1, 2.1], seed_noise=0)
    losses[2] = {seed: row + 0.01 * (seed - 1) * tokens for seed, row in losses[2].items()}
    few_words = one([2.1, 2.1], seed_noise=0, words=30, word_noise=0.3)
    by_seeds, by_words = judge(losses, tokens), judge(*few_words)
    assert by_seeds.answer is by_words.answer is None
    assert [j.ranking.doubts[0].seeds_would_help for j in (by_seeds, by_words)] == [True, False]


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
        bias.append(
            gain(
                losses.pop(1), best_of([*line_of(losses).values()]).losses, tokens, Band(EPS)
            ).value
        )
    assert abs(np.mean(bias)) < 0.002  # the flattery would be 0.01


def test_a_near_tie_and_a_noisy_value_are_both_undecided():
    losses, tokens = one([2.1, 2.1, 2.12], seed_noise=0, word_noise=0.005)
    losses[3] = {seed: row + 0.013 * (seed - 1) * tokens for seed, row in losses[3].items()}
    found = judge(losses, tokens, ordered=False)
    assert [point.verdict for point in found.points] == ["undecided"] * 3


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.floats(0, 0.04), st.integers(1, 6)), min_size=2, max_size=6),
    st.sampled_from([0.003, 0.01, 0.03]),
    st.sampled_from([1, 300]),
)
def test_no_two_views_of_a_sweep_contradict_each_other(values, eps, words):
    full, tokens = one([2 + nll for nll, _ in values], 6, words=words, word_noise=0.02)
    kept = zip(full.items(), values, strict=True)
    losses = {n: {s: own[s] for s in range(seeds)} for (n, own), (_, seeds) in kept}
    line = line_of(losses)
    ranking = Ranking(Evidence([*line.values()], tokens, ["n"]), Band(eps))
    sizes, choices = (Judgement(line, tokens, Band(eps), ordered) for ordered in (True, False))
    chosen = ranking.choice.values["n"]
    assert sizes.answer is None or sizes.answer.value == chosen
    assert sizes.answer or not ranking.settled or chosen == len(line)
    assert choices.answer is None or choices.answer.value == ranking.best.values["n"]
    for point in sizes.points[:-1]:
        pair = ranking.gain(line[point.value], line[point.gain_at])
        alone = gain(losses[point.value], losses[point.gain_at], tokens, Band(EPS))
        assert point.gain == pytest.approx(pair.value) == pytest.approx(alone.value)
        assert (
            point.gain_low
            <= point.gain
            <= point.gain_high
            <= ranking.gives_up_at_most(line[point.value]) + 1e-9
        )
        assert point.verdict != "enough" or point.value >= chosen
        assert point.verdict != "gaining" or point.value != chosen


def test_one_score_a_run_is_enough_and_shared_luck_cancels():
    rng, tokens = np.random.default_rng(0), np.ones(1)
    misses, widths = 0, []
    for _ in range(TRIALS):
        luck, own = rng.normal(0, 0.01, (20, 1)), rng.normal(0, 0.002, (2, 20, 1))
        before, after = 2.02 + luck + own[0], 2 + luck + own[1]
        paired = gain(dict(enumerate(before)), dict(enumerate(after)), tokens, Band(EPS))
        apart = gain(dict(enumerate(before[:3])), dict(enumerate(after[3:6], 3)), tokens, Band(EPS))
        misses += not apart.low < 0.02 < apart.high
        widths.append(paired.high - paired.value)
        assert paired.low < 0.02 < paired.high
    assert misses / TRIALS <= AT_MOST_5_PERCENT and np.mean(widths) < 0.0035  # unpaired: 0.0068


@st.composite
def sweeps(draw):
    """Draw a sweep of one key: with words or with one score a run, in nats or in other units."""
    eps = draw(st.sampled_from([0.0002, 0.01, 0.03]))
    band = draw(st.sampled_from([Band(eps), Band(200 * eps, Metric("error"))]))
    tokens = np.ones(draw(st.sampled_from([1, 40])))
    candidates = draw(sentences.configurations(band.eps, len(tokens)))
    assume(any(candidate.losses for candidate in candidates))
    return candidates, tokens, band


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(sweeps(), st.booleans())
def test_each_sentence_follows_from_the_figures(sweep, ordered):
    candidates, tokens, band = sweep
    ranking = Ranking(Evidence(candidates, tokens, ["n"] if ordered else []), band)
    sentences.check_summary(summary_of(ranking, "its score"), ranking)
    clauses = clauses_on(ranking, "n")
    sentences.check_clauses(clauses, ranking, "n")
    if ranking.settled:
        sentences.check_certainty(certainty_of(ranking), ranking)
    else:
        sentences.check_doubt(doubt_of(ranking, limit=True), ranking)

    line = {candidate.values["n"]: candidate for candidate in candidates}
    judgement = Judgement(line, tokens, band, ordered)
    if ranking.settled:
        judgement.agree_with(ranking.choice)
    curve = judged("n", {}, judgement)
    sentences.check_curve(curve)
    # What the recommendation calls worse, the plateau's table does too.
    for values in re.findall(r"([\d, and]+) (?:is|are) worse by", "; ".join(clauses)):
        for value in re.findall(r"\d", values):
            point = curve.values[int(value) - 1]
            assert point.harm or point.verdict == "worse"

    withheld = judged("n", {}, judgement, doubt="these runs may not be repeats")
    sentences.check_curve(withheld)
    assert withheld.plateau is withheld.winner is None


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 10**6), st.sampled_from([0.001, 0.1]), st.booleans())
def test_a_forecast_says_its_own_figures(seed, noise, higher_is_better):
    rng = np.random.default_rng(seed)
    sizes = 2.0 ** np.arange(rng.integers(3, 8))
    losses = 2 + sizes**-0.5 + rng.normal(0, noise, len(sizes))
    band = Band(EPS, Metric("score", higher_is_better))
    trend = Trend(sizes[:, None], losses)
    sentences.check_forecast(forecast(Extrapolation({"n": 512}, trend, {}, False, band)))


def test_a_choice_that_is_three_eps_behind_a_lucky_best_shows_that_gap():
    means = {1: 2.13, 2: 2.14, 3: 2.1, 4: 2.14, 5: 2.13, 6: 2.14}
    losses = {n: {0: np.array([m - 0.1]), 1: np.array([m + 0.1])} for n, m in means.items()}
    ranking = Ranking(Evidence([*line_of(losses).values()], np.ones(1), ["n"]), Band(EPS))
    assert against_the_best(ranking, "n=3") == "It gives up 0.030 to n=3, which costs more."


def test_a_comparison_of_stored_runs_says_its_own_figures(stored):
    runs = lmexp.load_runs().sort_values("val_nll").id.tolist()
    comparisons = [lmexp.compare(runs[a], runs[b]) for a, b in [(0, -1), (-1, 0), (0, 0)]]
    for comparison in comparisons:
        sentences.check_comparison(comparison)
    assert [comparison.lines[0].split()[0] for comparison in comparisons] == ["A", "B", "Neither"]

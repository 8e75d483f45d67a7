"""No verdict depends on the units or the direction of the metric."""

import numpy as np
import pytest

from lmexp.stats import Band, Candidate, Evidence, Gain, Metric, Ranking, best_of
from lmexp.stats.forecast import Trend
from lmexp.stats.plateau import Judgement, along
from lmexp.stats.rates import at_own_rates, best_by_seeds

EPS = 0.01
# Each factor multiplies the scores and ε. A negative one also turns the direction round.
FACTORS = [1e-9, 0.03, 100.0, 1e7, -1.0, -250.0]


def band_for(factor, has_range=True):
    perfect = 0.0 if has_range else None
    if factor > 0:
        return Band(EPS * factor, Metric("error", lowest=perfect))
    return Band(EPS * -factor, Metric("reward", higher_is_better=True, highest=perfect))


def sweep(trial, factor):
    """Make options whose noise differs, so that it matters which of them lend their spread."""
    rng = np.random.default_rng(trial)
    metric = band_for(factor).metric
    words = 30 if trial % 2 else 1
    options = []
    for size in (1, 2, 4, 8):
        truth = 2 + rng.choice([0, 0.005, 0.02, 0.2])
        noise = rng.choice([0.001, 0.004, 0.02])
        for rate in (0.1, 0.2, 0.4):
            mean = truth + 0.02 * abs(np.log2(rate / 0.2))
            scores = mean + rng.normal(0, noise, (3, 1)) + rng.normal(0, 0.01, (3, words))
            losses = dict(enumerate(metric.to_loss(factor * scores)))
            options.append(Candidate({"size": size, "lr": rate}, (size, 0), losses, rate=rate))
    return options, np.ones(words)


def verdicts(trial, factor):
    options, tokens = sweep(trial, factor)
    band = band_for(factor)
    choose = best_of if len(tokens) > 1 else best_by_seeds
    ranking = Ranking(Evidence(at_own_rates(options, choose), tokens, ["size"]), band)
    found = [ranking.choice.values, ranking.settled, ranking.gaining, len(ranking.doubts)]
    found.append(round(ranking.gives_up_at_most(ranking.choice) / band.eps, 4))
    for ordered in (True, False):

        def judge(line, ordered=ordered):
            return Judgement(line, tokens, band, ordered)

        for _, judgement in along("size", options, choose, judge):
            found.append([point.verdict for point in judgement.points])
    return found


def test_the_recommendation_and_the_plateau_are_the_same_in_any_units():
    settled = []
    for trial in range(20):
        expected = verdicts(trial, 1.0)
        settled.append(expected[1])
        for factor in FACTORS:
            assert verdicts(trial, factor) == expected, (trial, factor)
    assert any(settled) and not all(settled)


def forecast(scores, band):
    sizes = 1000 * 2.0 ** np.arange(len(scores))
    target = np.array([1e6])
    trend = Trend(sizes[:, None], band.metric.to_loss(scores), floor=band.metric.least_loss)
    return trend.obstacle(target, band.eps), band.metric.to_score(np.array(trend.predict(target)))


def noisy_curves():
    rng = np.random.default_rng(0)
    for noise in [0, 0.002, 0.05] * 3:
        yield 1 + 2.0 ** -(rng.uniform(0.05, 0.8) * np.arange(6)) + rng.normal(0, noise, 6)


@pytest.mark.parametrize("has_range", [True, False])
def test_a_forecast_is_the_same_in_any_units(has_range):
    obstacles = set()
    for scores in noisy_curves():
        obstacle, prediction = forecast(scores, band_for(1.0, has_range))
        obstacles.add(obstacle)
        for factor in FACTORS:
            scaled_obstacle, scaled = forecast(factor * scores, band_for(factor, has_range))
            assert scaled_obstacle == obstacle
            assert scaled / factor == pytest.approx(prediction, rel=1e-5)
    assert None in obstacles and len(obstacles) > 1


def test_a_metric_without_a_range_is_forecast_through_zero():
    def law(doublings):
        return -3 + 5 * 2.0 ** (-0.2 * doublings)

    _, (value, low, high) = forecast(law(np.arange(4)), band_for(1.0, has_range=False))
    truth = law(np.log2(1000))
    assert truth < 0 and low < truth < high and value == pytest.approx(truth, abs=0.2)


@pytest.mark.parametrize(
    ("eps", "text"),
    [
        (0.01, "0.012 (0.004 to 0.020)"),
        (0.05, "0.062 (0.020 to 0.100)"),
        (2e-5, "0.000025 (0.000008 to 0.000040)"),
        (500, "617 (200 to 1000)"),
    ],
)
def test_a_gain_shows_a_tenth_of_eps(eps, text):
    gain = Gain(1.234 * eps, 0.4 * eps, 2 * eps)
    assert gain.text(Band(eps).decimals) == text

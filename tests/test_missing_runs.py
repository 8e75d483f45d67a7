"""Runs that are missing, that failed, or that only some rates have, reverse no answer."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from conftest import train

import lmexp
from benchmarks.worlds import World
from lmexp.stats import Band, Candidate, Evidence, Ranking, best_of
from lmexp.stats.plateau import Judgement, Verdict, along
from lmexp.stats.rates import at_own_rates, best_by_seeds
from lmexp.store import Store
from lmexp.studies import answer, trends
from lmexp.studies.lookup import open_study

BAND = Band(0.01)
WORDS = 40


def option(rate, scores, diverged=(), words=WORDS, **values):
    losses = {seed: np.full(words, score) for seed, score in scores.items()}
    cost = (values.get("size", 1), 0)
    return Candidate(values | {"lr": rate}, cost, losses, list(diverged), rate)


def clear_sweep(rng, words):
    """Return each run's losses, and the size that is best by far at its own best rate."""
    sizes = rng.permutation([1, 2, 3]).tolist()
    luck = rng.normal(0, 0.003, 3)
    runs = {}
    for place, size in enumerate(sizes):
        best_rate = rng.choice([0.002, 0.02, 0.2])
        for rate, seed in product([0.002, 0.02, 0.2], range(3)):
            mean = 2 + 0.08 * place + 0.3 * abs(np.log10(rate / best_rate))
            runs[size, rate, seed] = mean + luck[seed] + rng.normal(0, 0.003, words)
    return runs, sizes[0]


@pytest.mark.parametrize(("choose", "words"), [(best_of, WORDS), (best_by_seeds, 1)])
def test_no_missing_seeds_reverse_a_clear_answer(choose, words):
    rng = np.random.default_rng(0)
    tokens = np.ones(words)
    for _ in range(100):
        runs, best_size = clear_sweep(rng, words)
        options = []
        for size, rate in product([1, 2, 3], [0.002, 0.02, 0.2]):
            kept = rng.permutation(3)[: rng.integers(1, 4)].tolist()
            losses = {seed: runs[size, rate, seed] for seed in kept}
            options.append(Candidate({"size": size, "lr": rate}, (size, 0), losses, rate=rate))

        ranking = Ranking(Evidence(at_own_rates(options, choose), tokens, ["size"]), BAND)
        assert ranking.choice.values["size"] == best_size
        for ordered in (True, False):

            def judge(line, ordered=ordered):
                return Judgement(line, tokens, BAND, ordered)

            ((_, judgement),) = along("size", options, choose, judge)
            best = judgement.points[best_size - 1]
            assert judgement.answer in (None, best)
            assert best.verdict not in (Verdict.WORSE, Verdict.GAINING) and not best.harm


@pytest.mark.parametrize(("choose", "words"), [(best_of, WORDS), (best_by_seeds, 1)])
def test_a_neighbours_one_lucky_seed_does_not_beat_a_rate_with_many(choose, words):
    many = option(0.1, {0: 2.00, 1: 2.05, 2: 2.06, 3: 2.05}, words=words)
    lucky = option(0.2, {0: 2.01}, words=words)
    assert choose([lucky, many]).rate == choose([many, lucky]).rate == 0.1


def test_a_rate_that_lost_on_its_only_seed_does_not_come_back():
    first = option(0.1, {0: 2.000, 1: 2.02})
    overtaking = option(0.2, {0: 2.008, 1: 2.00})
    beaten = option(0.05, {0: 2.004})
    assert best_of([beaten, first, overtaking]).rate == 0.2


def test_a_distant_rate_that_diverged_once_leaves_the_answer_unsettled():
    def seeds(score, count=3):
        return {seed: score + 0.001 * seed for seed in range(count)}

    options = [
        option(0.0002, seeds(3.0), size=1),
        option(0.002, seeds(2.3), size=1),
        option(0.2, seeds(2.4), size=1),
        option(0.0002, seeds(3.0), size=2),
        option(0.002, seeds(2.6), size=2),
        option(0.2, seeds(2.1, count=2), diverged=[2], size=2),
    ]
    ranking = Ranking(Evidence(at_own_rates(options), np.ones(WORDS), ["size"]), BAND)
    assert ranking.choice.values["size"] == 1 and not ranking.settled
    assert [candidate.values["size"] for candidate in ranking.unlucky] == [2]


def test_a_value_without_a_result_leaves_no_winner():
    line = {
        "good": option(0.1, {0: 2.0, 1: 2.001}),
        "poor": option(0.1, {0: 2.5, 1: 2.501}),
        "missing": option(0.1, {}),
    }
    assert Judgement(line, np.ones(WORDS), BAND, ordered=False).answer is None


def test_a_better_configuration_that_diverged_once_is_not_forgotten():
    def settled(scores, diverged):
        steady = option(0.1, {seed: 2.1 + seed / 1e4 for seed in range(6)}, kind="steady")
        other = option(0.1, scores, diverged, kind="other")
        evidence = Evidence([steady, other], np.ones(WORDS), choices=["kind"], rate_is_fixed=True)
        return Ranking(evidence, BAND).settled

    assert not settled({0: 2.0, 1: 2.0}, diverged=[2])
    assert not settled({}, diverged=[0])
    assert settled({0: 2.2, 1: 2.2}, diverged=[2])  # it is worse when it finishes, too
    assert settled({0: 2.0}, diverged=[1, 2, 3, 4, 5])
    assert settled({}, diverged=[0, 1])


@pytest.mark.parametrize("doomed_seed", [0, 2])
def test_a_seed_that_diverges_at_every_rate_does_not_drag_the_rate_down(doomed_seed):
    def truth(kind, lr):
        return 2.1 - 0.05 * kind + 0.02 * np.log2(lr / 0.2) ** 2

    def diverges(kind, seed, lr):
        return kind == 1 and seed == doomed_seed

    world = World(truth, {"kind": (0, 1), "lr": (0.1,)}, 0, sizes=[])
    world.simulator.doomed = diverges
    found = world.settle()
    (better,) = found.ranking.set_aside
    assert better.rate == 0.2 and better.diverged == [doomed_seed] and not found.settled
    assert min(run.settings["lr"] for run in world.study.runs) > 0.01
    assert len(world.study.runs) < 35


def test_a_search_stops_once_every_configuration_has_a_doomed_seed():
    def truth(n, lr):
        return 2 + 0.4 / n + 0.02 * np.log2(lr / 0.2) ** 2

    world = World(truth, {"n": (1, 2), "lr": (0.1,)}, 0, sizes=["n"])
    world.simulator.doomed = lambda seed, **_: seed == 0
    found = world.settle()
    assert found.ranking.choice.values == {"n": 2, "lr": 0.2} and not found.settled
    assert len(world.study.runs) < 30


def remove(run_id):
    shutil.rmtree(Path("runs/results", run_id))


def test_no_view_of_an_interrupted_sweep_calls_the_better_size_worse():
    train("-m", "n_hidden=2,40", "lr=0.002,0.2", "seed=0,1,2", "evals=1")
    best_runs = lmexp.load_runs().query("n_hidden == 40 and lr == 0.2").id.tolist()
    for run_id in best_runs[:2]:
        remove(run_id)
        assert lmexp.recommend().settings["n_hidden"] == 40
        assert lmexp.plateau("n_hidden")[0].values[0].verdict == "gaining"

    remove(best_runs[2])
    recommendation = lmexp.recommend()
    assert not recommendation.settled and "worse" not in " ".join(recommendation.keys)
    (curve,) = lmexp.plateau("n_hidden")
    assert curve.plateau is None and curve.provisional and not curve.values[1].harm
    assert "not every run finished at 40" in curve.summary
    extrapolation = trends.of_sweep(open_study("runs", None), {"n_hidden": 80}, BAND)
    assert extrapolation.trend.sizes.tolist() == [[2]]


def test_a_choice_that_crashed_on_a_seed_is_not_settled():
    train("-m", "activation=tanh,relu", "lr=0.1", "seed=0,1,2", "evals=1", "eps=0.5")
    before = answer(open_study("runs", None))
    assert before.settled

    (record,) = Path(Store("runs").root, "results", before.run.id).glob("run.json")
    record.write_text(record.read_text().replace('"finished"', '"failed"'))
    activation = before.run.settings["activation"]
    recommendation = lmexp.recommend()
    assert recommendation.settings["activation"] == activation
    assert recommendation.reason == "Not settled: it failed on 1 seed."
    assert lmexp.plateau("activation")[0].provisional


def test_a_winner_at_a_rate_that_nobody_chose_is_provisional():
    grid = ("-m", "init_scale=null,30", "seed=0,1", "evals=1")
    train(*grid)
    (curve,) = lmexp.plateau("init_scale")
    assert curve.summary.startswith("Provisional: the best lr of init_scale=null has not been")
    assert curve.provisional and "settle=true" in curve.settle
    train(*grid, "lr=0.1")
    assert not lmexp.plateau("init_scale")[0].provisional

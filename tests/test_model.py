"""The mathematics, against torch's own modules and against counting by hand."""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from conftest import spec_with
from torch import nn

from lmexp.data.splits import from_words
from lmexp.data.vocabulary import Vocabulary
from lmexp.data.windows import windows
from lmexp.inference.sampling import sample
from lmexp.launch.app import compose_spec
from lmexp.models import ngram
from lmexp.models.mlp.definition import BATCHNORM_MOMENTUM
from lmexp.models.mlp.family import MLP, init
from lmexp.training import finder
from lmexp.training.engine import draws
from lmexp.training.engines.mlp import reference
from lmexp.training.schedules import lr_share
from lmexp.training.setup import Setup


def test_parameter_counts():
    assert MLP.profile(spec_with(), 27).n_params == 11_897
    assert MLP.profile(compose_spec(["experiment=tiny"]), 27).n_params == 3_481
    assert (
        MLP.profile(spec_with(direct=True, batchnorm=True), 27).n_params == 11_897 + 30 * 27 + 200
    )


@pytest.mark.parametrize(("activation", "gain"), [("tanh", 5 / 3), ("relu", 2**0.5)])
def test_initial_weights(activation, gain, data):
    spec = spec_with(activation=activation)
    assert init(spec, 27)["W1"].std() == pytest.approx(gain / 30**0.5, rel=0.03)
    first = Setup("reference", spec, data).start().mean_nll("val")
    assert first == pytest.approx(math.log(27), abs=0.05)


def test_batch_norm_and_adamw_match_torchs_own(data):
    spec = spec_with(batchnorm=True, optimizer="adamw", weight_decay=0.1, n_hidden=16)
    w = {name: torch.tensor(value) for name, value in init(spec, 27).items()}
    norm = nn.BatchNorm1d(16, momentum=BATCHNORM_MOMENTUM)
    hidden = [nn.Flatten(), nn.Linear(30, 16, bias=False), norm, nn.Tanh()]
    theirs = nn.Sequential(nn.Embedding(27, 10), *hidden, nn.Linear(16, 27))
    ours = [w["C"], w["W1"].T, w["gain1"], w["b1"], w["W_out"].T, w["b_out"]]
    for parameter, value in zip(theirs.parameters(), ours, strict=True):
        parameter.data = value.contiguous()
    optimizer = torch.optim.AdamW(theirs.parameters(), 0.01, (0.9, 0.99), weight_decay=0.1)
    batches = windows(data, "train", 3).examples(draws(spec, data, 0, 25)[0])
    contexts, targets = (torch.tensor(part.astype(int)) for part in batches)
    for context, target in zip(contexts, targets, strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(theirs(context), target).backward()
        optimizer.step()

    engine = Setup("reference", spec, data).start()
    engine.advance(0, np.full(25, 0.01))
    torch.testing.assert_close(engine.module.running_var1, norm.running_var)
    single = contexts[0, :1]  # only running statistics can score one example
    torch.testing.assert_close(engine.module(single), theirs.eval()(single), atol=1e-4, rtol=1e-4)


def test_dropout_drops_its_share_independently_and_keeps_the_mean(data):
    keys = torch.tensor(draws(spec_with(batch_size=4000), data, 0, 1)[1][0])
    kept = reference.dropout(keys, torch.ones(4000, 50), 0.3, 1)
    assert (kept == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert kept.mean() == pytest.approx(1, abs=0.01)
    assert (torch.corrcoef(kept.T) - torch.eye(50)).abs().max() < 0.08


@pytest.mark.parametrize(
    ("schedule", "warmup", "shares"),
    [
        ("step", 0, [1, 1, 1, 0.1, 0.1, 0.1]),
        ("constant", 0, [1] * 6),
        ("linear", 0.34, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", 0.34, [0.5, 1, 1, 0.8536, 0.5, 0.1464]),
    ],
)
def test_schedules(schedule, warmup, shares):
    spec = spec_with(schedule=schedule, warmup=warmup, steps=6)
    assert lr_share(spec, np.arange(6)) == pytest.approx(shares, abs=1e-4)


def test_the_bigram_is_what_counting_by_hand_gives(data):
    def pairs(split):
        return [pair for word in data.words(split) for pair in pairwise(f".{word}.")]

    counts, totals = Counter(pairs("train")), Counter(a for a, _ in pairs("train"))
    expected = np.mean([-math.log((counts[p] + 1) / (totals[p[0]] + 27)) for p in pairs("val")])
    found = ngram.baselines(data)
    assert found["bigram"] == pytest.approx(expected)
    assert found["ngram"] < found["bigram"] < found["unigram"] < found["uniform"]


def test_the_ngram_is_a_distribution_tuned_without_validation_words(data):
    tuned, start = ngram.tune(data), data.spans["val"].start
    changed, total = from_words(data.words("train"), 0), 0
    for token in range(27):
        changed.tokens[changed.spans["val"].start] = token
        total += ngram.probabilities(changed, "val", 3, 2.0)[0]
    assert total == pytest.approx(1)
    scrambled = replace(data, tokens=data.tokens.copy())
    scrambled.tokens[start:] = 1
    assert ngram.tune(scrambled) == tuned


def test_sampling_follows_the_model_and_its_controls():
    def draw(n=3000, **options):
        def model(contexts, text):
            return np.tile(np.log([0.2, 0.6, 0.2]), (len(contexts), 1))

        return sample(model, Vocabulary("ab"), n, np.random.default_rng(0), **options)

    letters = Counter("".join(draw()))
    assert letters["a"] / letters.total() == pytest.approx(0.75, abs=0.02)
    assert all(draw())
    assert set(draw(top_k=1, max_length=5)) == set(draw(temperature=0, max_length=5)) == {"aaaaa"}
    assert all(word.startswith("bab") for word in draw(prefix="bab"))


def outcome(work):
    """What a generator returns, and the sum of what it yields."""
    steps = 0
    try:
        while True:
            steps += next(work)
    except StopIteration as end:
        return end.value, steps


def find(data, **changes):
    spec = spec_with(n_hidden=50)
    spec = spec.but(finder=spec.finder.model_copy(update=changes))
    return outcome(finder.find(Setup("fused", spec, data)))[0]


def test_the_finder_stops_at_divergence_and_shows_its_spread(data):
    found = find(data, stop=1000.0)
    *sound, last = found.history
    assert last["loss"] is None and last["lr"] < 100
    assert all(row["loss_low"] <= row["loss"] for row in sound)
    assert 0.05 < found.metrics.suggested_lr < 1


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"steps": 20}, "too short"),
        ({"start": 1e-9, "stop": 1e-7}, "flat"),
        ({"stop": 0.01}, "still falling"),
        ({"start": 50.0, "stop": 100.0}, "Lower finder.start"),
    ],
)
def test_a_curve_that_cannot_be_read_gets_an_explanation(data, changes, reason):
    found = find(data, **changes).metrics
    assert found.suggested_lr is None and reason in found.note


def test_one_wild_repeat_does_not_decide(data, monkeypatch):
    calm, real = find(data).metrics.suggested_lr, finder._trace

    def wild(setup, *rest):
        trace = real(setup, *rest)
        if setup.spec.seed == 0:
            trace[5], trace[6:] = -100, np.inf
        return trace

    monkeypatch.setattr(finder, "_trace", wild)
    assert find(data).metrics.suggested_lr == pytest.approx(calm, rel=0.5)


def test_short_trainings_move_a_poor_rate_for_two_runs_compute_and_see_no_validation_word(data):
    blind = replace(data, tokens=data.tokens.copy())
    blind.tokens[data.spans["val"].start :] = 1
    spec = spec_with(n_hidden=50, steps=1000)
    rate, steps = outcome(finder.refine(Setup("fused", spec, data), 0.02))
    assert rate >= 0.08 and steps <= 2 * spec.steps
    assert outcome(finder.refine(Setup("fused", spec, blind), 0.02))[0] == rate
    assert outcome(finder.refine(Setup("fused", spec, data), 2.0))[0] <= 1

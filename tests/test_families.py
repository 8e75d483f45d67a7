"""The bundled families, on a list and on a text."""

import numpy as np
import pytest
import torch
from conftest import train

import lmexp
from lmexp.data.sequences import shuffled
from lmexp.models.network import Network
from lmexp.parts import finding

FAMILIES = ["wavenet", "gru", "lstm", "transformer"]


@pytest.mark.parametrize("name", ["gru", "lstm", "transformer"])
def test_no_position_depends_on_a_later_token(name):
    module = Network(
        finding.find("model", name),
        {"block_size": 32} if name == "transformer" else {},
        vocab=27,
        seed=0,
    ).module
    tokens = torch.randint(27, (4, 20), generator=torch.Generator().manual_seed(0))
    for place in (1, 7, 19):
        changed = tokens.clone()
        changed[:, place] = (changed[:, place] + 1) % 27
        difference = (module(tokens) - module(changed)).abs().amax((0, 2))
        assert difference[:place].max() < 1e-6 < difference[place]


@pytest.mark.parametrize("size", [1, 3, 5, 8])
def test_the_wavenet_reads_all_of_its_context(size):
    module = Network(finding.find("model", "wavenet"), {"block_size": size}, 27, seed=0).module
    logits = module(torch.cat([torch.zeros(1, size), torch.eye(size)]).long())
    assert ((logits[1:] - logits[0]).abs().amax(1) > 1e-4).all()


@pytest.mark.parametrize("kind", ["list", "text"])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_learns_and_scores_as_it_samples(name, kind):
    train(f"model={name}", f"data.kind={kind}", "optimizer=adamw", "steps=150", "evals=1")
    model = lmexp.load_model()
    assert model.nll() < lmexp.load_audit()["baselines"]["unigram"] - 0.05
    (word,) = model.sample(1, seed=0, prefix="anna" * 8, max_length=40)  # beyond each one's reach
    (score,) = model.score([word])
    stepwise = [model.next_probs(word[:i])[t.token] for i, t in enumerate(score.tokens)]
    np.testing.assert_allclose([t.log_prob for t in score.tokens], np.log(stepwise), atol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 12, 97])
def test_each_pass_over_a_text_visits_everything_once(size):
    passes, items = shuffled(0, 0, 3 * size, size)
    assert (np.sort(items.reshape(3, size)) == np.arange(size)).all()
    assert (passes == np.arange(3).repeat(size)).all()
    assert (shuffled(0, size + 1, size, size)[1] == items[size + 1 : 2 * size + 1]).all()

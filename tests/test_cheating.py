"""Models whose scores would flatter them, or that would change the runs of other models."""

import pytest
import torch
from conftest import latest, train
from test_staleness import model, save
from torch import nn
from torch.nn import functional as F

import lmexp

SEQUENCE = """\
import torch
from torch import nn

class Model(nn.Module):
    sequence = True

    def __init__(self, vocab: int, block_size: int = 32):
        super().__init__()
        self.table = nn.Embedding(vocab, 8)
        self.output = nn.Linear(16, vocab)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, tokens):
        self.steps += self.training
        x = self.table(tokens)
        ahead = nn.functional.pad(x[:, 1:], (0, 0, 0, 1))
        return self.output(torch.cat([x, {more}], -1))
"""
QUICK = ("model=mine", "steps=40", "evals=1", "lr=0.5")
# None of these shows in a fresh model on a small input.
LEAKS = {
    "a gate that training opens": "ahead * (self.steps / 10).clamp(max=1)",
    "a mask that is too short": "ahead * (torch.arange(x.shape[1]) >= 8)[:, None]",
    "another path for large batches": "ahead * (len(x) > 5)",
}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("words", [[], ["data.kind=text"]])
def test_a_leak_that_only_the_trained_model_shows_fails_its_run(leak, words):
    save("models/mine.py", SEQUENCE.format(more=LEAKS[leak]))
    assert "could see the tokens that it predicts" in train(*QUICK, *words, status=1).stderr
    assert set(lmexp.load_runs().status) == {"failed"}


def test_a_window_model_that_mixes_only_large_batches_fails_its_run():
    model(act="(lambda x: x + x.roll(-1, 0) * (len(x) > 64))")
    assert "the other rows of a batch" in train(*QUICK, status=1).stderr


@pytest.mark.parametrize("more", ["x.cumsum(1) / 8", "x.bfloat16().tanh().float()", "x.sign()"])
def test_a_causal_model_finishes(more):
    save("models/mine.py", SEQUENCE.format(more=more))
    train(*QUICK)
    assert lmexp.load_runs().val_nll[0] < 3.2


@pytest.mark.parametrize(
    "lines",
    [
        {"top": "nn.Linear.reset_parameters = lambda self: None"},
        {"top": "nn.Linear.train = lambda self, mode=True: self"},
        {"top": "nn.functional.relu = nn.functional.silu"},
        {"init": "torch.tanh = torch.sin"},
    ],
)
def test_a_file_that_replaces_a_piece_of_torch_is_refused_and_leaves_it_whole(lines):
    def pieces():
        return nn.Linear.reset_parameters, nn.Linear.train, F.relu, torch.tanh

    before = pieces()
    model(**lines)
    assert "replaces torch's" in train("model=mine", status=1).stderr
    assert pieces() == before


def test_a_model_that_fixes_its_own_seed_is_told():
    model()
    assert "same weights" not in train(*QUICK).stderr
    model(init="torch.manual_seed(1); self.apply(lambda m: getattr(m, 'reset_parameters', int)())")
    assert "same weights on every seed" in train(*QUICK).stderr


@pytest.mark.parametrize(("parent", "child"), [("text", "list"), ("list", "text")])
def test_a_parent_that_read_the_same_file_in_the_other_way_is_a_leak(parent, child):
    train("steps=2", f"data.kind={parent}")
    words = "steps=2", f"data.kind={child}", f"init_from={latest()}"
    assert "trained on words that now validate" in train(*words, status=1).stderr

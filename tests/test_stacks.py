"""A user's module in a stack gives what it gives alone, or is not stacked."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import launch, train, training, wait_until
from test_engines import assert_alike, trained

import lmexp
from lmexp.execution.computing import Computation
from lmexp.launch.app import compose_spec
from lmexp.stats.rate_curve import FIRST_DECIDING_SEED
from lmexp.store.folder import WEIGHTS, Store
from lmexp.training import dispatch

MODEL = """\
import random
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 3):
        super().__init__()
        self.embedding = nn.Embedding(vocab, 4)
        self.hidden, self.output = nn.Linear(12, 12), nn.Linear(12, vocab)
        {}

    def forward(self, context):
        x = torch.tanh(self.hidden(self.embedding(context).flatten(1)))
        {}
        return self.output(x)
"""


def mine(setup="pass", step="pass"):
    Path("models").mkdir(exist_ok=True)
    Path("models/mine.py").write_text(MODEL.format(setup, step))
    return compose_spec(["model=mine", "steps=30", "evals=2"])


def weights(store="runs"):
    runs = map(Store(store).find, Store(store).run_ids())
    return {
        (r.settings["lr"], r.settings["seed"]): [
            value.tobytes() for _, value in sorted(Store(store).tensors(r, WEIGHTS).items())
        ]
        for r in runs
    }


def assert_stacks(spec, data, seeds=(0, 1, 1, 2)):
    specs = [spec.but(seed=seed, lr=0.02 * (i + 1)) for i, seed in enumerate(seeds)]
    assert {dispatch.choose(own, data, "cpu", stack=True) for own in specs} == {"stacked"}
    *sound, broken = trained("stacked", [*specs, specs[0].but(lr=1e30, weight_decay=1.0)], data)
    assert broken.diverged
    for own, result in zip(specs, sound, strict=True):
        assert_alike(result, trained("reference", [own], data)[0])


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("self.drop = nn.Dropout(0.3)", "x = self.drop(x) + F.dropout(x, 0.5, self.training)"),
        ("self.norm = nn.BatchNorm1d(12)", "x = self.norm(x)"),
        ("self.register_buffer('mix', torch.randn(12, 12), persistent=False)", "x = x @ self.mix"),
        ("self.hidden.requires_grad_(False); self.spare = nn.Linear(2, 2)", "pass"),
        ("self.conv = nn.Conv1d(4, 4, 3, padding=1)", "x = self.conv(x.view(-1, 4, 3)).flatten(1)"),
        (
            "self.block = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)",
            "x = self.block(x.view(-1, 3, 4)).flatten(1)",
        ),
        ("self.embedding = nn.Embedding(vocab, 4, padding_idx=0)", "x = x * torch.tensor(2.0)"),
        ("self.double(); torch.set_default_dtype(torch.float64)", "pass"),
    ],
)
def test_each_member_gets_what_it_would_alone(setup, step, data):
    assert_stacks(mine(setup, step).but(grad_clip=0.5, average=True, early_stop=True), data)


@pytest.mark.parametrize(("name", "seeds"), [("wavenet", (0, 1)), ("transformer", (3, 3))])
def test_the_bundled_families_stack_with_their_dropout(name, seeds, data):
    words = f"model={name} emb_dim=8 n_hidden=8 dropout=0.2 emb_dropout=0.1 steps=30 evals=1"
    assert_stacks(compose_spec(words.split()), data, seeds)


@pytest.mark.parametrize(
    ("setup", "step", "reason"),
    [
        ("self.mix = torch.randn(12, 12)", "x = x @ self.mix", "a parameter or a buffer"),
        ("self.mix = [1e-9 * np.random.rand()]", "x = x + self.mix[0]", "a parameter or a buffer"),
        ("m = torch.randn(12, 12); self.mix = lambda x: x @ m", "x = self.mix(x)", "varies"),
        ("pass", "torch.manual_seed(0); x = F.dropout(x, 0.5, self.training)", "other values"),
        (
            "self.steps = 0",
            "self.steps += self.training; x = x * (1 if self.steps < 20 else 2)",
            "a parameter or a buffer",
        ),
        ("pass", "x = x * (1 + (self.training and random.random() < 1e-3))", "outside torch"),
        ("pass", "x = x + self.training * torch.randn_like(x)", "cannot take its step"),
        ("pass", "x = x / 2 if self.training and x.abs().max() > 9 else x", "cannot take its"),
        ("self.rnn = nn.GRU(12, 12)", "x = self.rnn(x[None])[0][0]", "recurrent layers"),
        ("pass", "try: x = x / (1 + (x.max().item() > 9))\n        except Exception: pass", "item"),
        ("self.hidden.bias.on = 1e-9", "x = x + getattr(self.hidden.bias, 'on', 0)", "attributes"),
        ("pass", "x = x + 1e-9 * isinstance(self.hidden.bias, nn.Parameter)", "other operations"),
        ("pass\n    def train(self, mode=True): return super().train(mode)", "pass", "own train()"),
    ],
)
def test_what_a_stack_would_get_wrong_trains_alone(setup, step, reason, data, capsys):
    dispatch.say_once.cache_clear()
    assert dispatch.choose(mine(setup, step), data, "cpu", stack=True) == "reference"
    assert reason in capsys.readouterr().err


def test_a_value_that_the_first_two_seeds_share_by_luck_is_not_given_to_a_third(data):
    spec = mine("self.sign = -1 if torch.initial_seed() == 2 else 1", "x = x * self.sign")
    engines = [dispatch.choose(spec.but(seed=seed), data, "cpu", True) for seed in range(4)]
    assert engines == ["stacked", "stacked", "reference", "stacked"]


@pytest.mark.parametrize("bad", [1, 2])  # the checks of a model build seeds 0 and 1
def test_a_seed_whose_model_cannot_be_built_fails_alone(bad):
    mine(f"assert torch.initial_seed() != {bad}")
    done = train("-m", "model=mine", "seed=0,1,2", "evals=1", "workers=1", status=1)
    assert " 2 of 3 " in done.stdout  # the table's mean is over two seeds
    statuses = lmexp.load_runs().set_index("seed").status.to_dict()
    assert statuses == {0: "finished", 1: "finished", 2: "finished"} | {bad: "failed"}


def test_a_seed_that_kills_its_process_fails_alone_under_a_timeout():
    mine("import os; torch.initial_seed() == 2 and os._exit(1)")
    train("-m", "model=mine", "seed=0,2", "evals=1", "workers=1", "timeout=60", status=1)
    assert lmexp.load_runs().set_index("seed").status.to_dict() == {0: "finished", 2: "failed"}


def test_a_model_that_swaps_its_weights_as_it_is_scored_gets_the_plain_result():
    mine(step="if not self.training: self.hidden.weight.data = self.hidden.weight.data.clone()")
    words = "-m", "model=mine", "seed=0,1", "evals=2", "workers=1"
    assert "hidden.weight to be changed in place" in train(*words).stderr
    train(*words, "engine=reference", "store=plain")
    assert weights() == weights("plain")


GRID = "-m", "model=mine", "optimizer=adamw", "engine=stacked", "evals=1"


def test_weights_depend_neither_on_the_neighbours_nor_on_the_workers():
    mine("self.drop = nn.Dropout(0.3)", "x = self.drop(x)")
    train(*GRID, "lr=0.01,0.02,0.03", "seed=0,1", "workers=1")
    train(*GRID, "lr=0.5,0.02", "seed=5,1,0", "workers=2", "store=other")
    ours, theirs = weights(), weights("other")
    assert ours[0.02, 0] != ours[0.02, 1]
    assert (ours[0.02, 0], ours[0.02, 1]) == (theirs[0.02, 0], theirs[0.02, 1])


def test_a_stack_goes_on_exactly_after_it_is_killed():
    mine("self.drop = nn.Dropout(0.3)", "x = self.drop(x)")
    words = *GRID, "seed=0,1", "lr=1e30,0.01", "steps=2500", "workers=1"
    train(*words, "store=whole")
    with subprocess.Popen(training(*words, "checkpoint_seconds=0.3")) as child:
        wait_until(lambda: len([*Path("runs/work").glob("*.checkpoint")]) == 4)
        child.kill()
    assert "Resuming a stack of 4" in train(*words).stderr
    assert weights() == weights("whole")


def test_a_run_that_fails_leaves_the_others_of_its_stack_as_they_would_be():
    wild = "self.hidden.weight.abs().max() > 3"
    mine(step=f"assert self.training or not {wild}, 'too wild'")
    words = "-m", "model=mine", "optimizer=adamw", "evals=2", "workers=1"
    train(*words, "lr=0.001,0.002,1", status=1)
    train(*words, "lr=0.001,0.002", "store=other")
    runs = lmexp.load_runs().set_index("lr")
    others = lmexp.load_runs("other").set_index("lr")
    assert runs.status.to_dict() == {0.001: "finished", 0.002: "finished", 1: "failed"}
    assert runs.val_nll.drop(1).to_dict() == others.val_nll.to_dict()
    assert set(runs.engine) == {"stacked"}


def test_a_run_that_leaves_its_stack_is_charged_only_its_share_of_the_time(monkeypatch):
    mine(step="assert self.training or self.hidden.weight.abs().max() < 3")
    words = "-m", "model=mine", "optimizer=adamw", "evals=1", "workers=1"
    real_save = Computation._save

    def save_after_a_minute(self, runs, fold):
        if len(runs) == 3:
            self.began = time.monotonic() - 60
        real_save(self, runs, fold)

    monkeypatch.setattr(Computation, "_save", save_after_a_minute)
    train(*words, "lr=0.001,0.002,1", "checkpoint_seconds=1e-9", status=1)
    finished = lmexp.load_runs().query("status == 'finished'")
    assert finished.seconds.tolist() == pytest.approx([20, 20], abs=9)


def test_a_plain_sweep_stacks_unasked_and_so_do_folds_and_runs_from_a_parent():
    mine()
    train("-m", "model=mine", "lr=0.1", "seed=0,1,2,3")
    assert set(lmexp.load_runs().engine) == {"stacked"}
    parent = f"init_from={lmexp.load_runs().id[0]}"
    for extra in (parent, "data.folds=2"):
        words = ["model=mine", "steps=200", "lr=0.1", "data.path=words.txt", extra]
        launch([*words, f"name={extra[:4]}"], kind="challenge")
        stacked = lmexp.load_runs(sweep="latest").query(f"seed == {FIRST_DECIDING_SEED}")
        train(*words, f"seed={FIRST_DECIDING_SEED}", "engine=reference")
        assert set(stacked.engine) == {"stacked"}
        assert np.allclose(stacked.val_nll, lmexp.load_runs(sweep="latest").val_nll, atol=1e-4)

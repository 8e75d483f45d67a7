"""Optimizers that scale their own steps, need no schedule, or are no subclass of torch's."""

import numpy as np
import pytest
import torch
from conftest import follow, loaded, train
from test_hidden_state import FEW, doubt_after_loading, write
from test_parts import FREE, SMALL, optimizer, part, score

import lmexp
from lmexp.launch.app import compose_spec
from lmexp.training import finder
from lmexp.training.schedules import lr_share
from lmexp.training.setup import Setup

SCALING = """
class Scaling(torch.optim.Adam):  # its lr only multiplies a step size of its own
    def step(self):
        (group,) = self.param_groups
        multiplier, group["lr"] = group["lr"], group["lr"] / 100
        super().step()
        group["lr"] = multiplier
"""
WRAPPER = """
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)
"""
MINE = ["optimizer=mine", "n_hidden=8"]


def test_an_optimizer_that_scales_its_own_steps_also_decays_by_them():
    expected = score("optimizer=adamw", "lr=0.01", "beta2=0.999", "weight_decay=0.1")
    optimizer("Scaling(model.parameters(), lr)", "lr=1.0", SCALING)
    assert score("optimizer=mine", "weight_decay=0.1") == pytest.approx(expected, abs=1e-5)


def test_a_decay_that_the_optimizer_cannot_be_handed_is_refused():
    optimizer("Free(model.parameters(), lr)", more=FREE)
    said = train("optimizer=mine", "weight_decay=0.1", status=1).stderr
    assert "Take weight_decay as an argument" in said


def test_a_wrapper_trains_and_resumes_as_its_optimizer_does():
    optimizer("torch.optim.RMSprop(model.parameters(), lr)")
    expected = score("optimizer=mine", "weight_decay=0.5")
    optimizer("Wrapper(torch.optim.RMSprop(model.parameters(), lr))", more=WRAPPER)
    assert score("optimizer=mine", "weight_decay=0.5") == expected
    assert doubt_after_loading(compose_spec(MINE)) is None


def test_each_of_torchs_optimizers_resumes():
    kinds = {name for name in torch.optim.__all__ if name[0].isupper()}
    optimizer("getattr(torch.optim, kind)(model.parameters(), lr)", "lr=0.01, kind='SGD'")
    spec = compose_spec(MINE)
    for kind in sorted(kinds - {"LBFGS", "Muon", "Optimizer", "SparseAdam"}):
        bound = spec.parts[0].bound({"kind": kind})
        assert doubt_after_loading(spec.but(parts=(bound,))) is None, kind


def test_an_optimizer_with_state_that_it_does_not_save_does_not_resume():
    logging = "    def step(self): self.log.append(1); self.inner.step()\n    log = []"
    optimizer("Wrapper(torch.optim.SGD(model.parameters(), lr))", more=WRAPPER + logging)
    assert "log[0] varies" in doubt_after_loading(compose_spec(MINE))


def test_an_optimizer_that_wants_a_closure_is_told_that_it_gets_none():
    needy = "class Needy(torch.optim.SGD):\n    def step(self, closure=None): closure()"
    optimizer("Needy(model.parameters(), lr)", more=needy)
    assert "which lmexp calls with no closure" in train("optimizer=mine", status=1).stderr


def test_a_schedule_free_optimizer_gets_a_constant_rate_unless_another_is_chosen():
    optimizer("Free(model.parameters(), lr)", more=FREE)
    train("-m", "optimizer=adamw,mine", *SMALL)
    runs = lmexp.load_runs()
    assert dict(zip(runs.optimizer, runs.schedule, strict=True)) == {
        "adamw": "step",
        "mine": "constant",
    }
    assert compose_spec(["optimizer=mine", "schedule=linear"]).schedule == "linear"
    assert compose_spec(["optimizer=mine", "experiment=quick"]).schedule == "linear"

    train("optimizer=mine", "schedule=step", *SMALL)
    for run_id in lmexp.load_runs().id:
        assert "0 runs to train" in follow(loaded("show", run_id)["command"]).stderr
    assert len(lmexp.load_runs()) == 3


def test_one_that_shows_only_on_the_real_model_is_not_given_the_default_schedule():
    optimizer("Free([model.W_out], lr)", more=FREE)
    assert "Give schedule=constant" in train("optimizer=mine", *SMALL, status=1).stderr
    train("optimizer=mine", "schedule=constant", *SMALL)


FAR = """
class Far(torch.optim.SGD):  # it is scored at other weights than it trains, as far off as can show
    shift = 0
    def _move(self, shift):
        for p in self.param_groups[0]["params"]:
            p.data.add_(shift - self.shift)
        self.shift = shift
    def train(self): self._move(0)
    def eval(self): self._move(1)
"""


@pytest.mark.parametrize("model", ["mlp", "mine"])
def test_batch_norm_is_measured_at_the_weights_that_are_scored(model):
    optimizer("Far(model.parameters(), lr)", more=FAR)
    write("self.norm = nn.BatchNorm1d(6)", "x = self.norm(self.hidden(x))")
    spec = compose_spec(["optimizer=mine", "batchnorm=true" if model == "mlp" else "model=mine"])
    engine = Setup("reference", spec, FEW).plain_engine()
    engine.advance(0, np.full(5, 0.01))
    (batch,) = engine.batches(99, 1, size=4096)
    with torch.no_grad():
        by_running_statistics = engine.module(batch.inputs[0])
        by_the_batchs_own = engine.module.train()(*batch.inputs)
    error = (by_running_statistics - by_the_batchs_own).norm() / by_the_batchs_own.norm()
    assert error < 0.05
    assert doubt_after_loading(spec) is None


def test_running_statistics_that_cannot_be_measured_again_are_refused():
    optimizer("Free(model.parameters(), lr)", more=FREE)
    step = "x = x - self.mean; self.mean += 0.1 * self.training * x.detach().mean(0)"
    write("self.register_buffer('mean', torch.zeros(6))", step)
    assert "updates mean as it trains" in train("optimizer=mine", "model=mine", status=1).stderr
    train("model=mine", "steps=5")


def test_a_schedule_that_counts_its_calls_is_the_same_in_every_run():
    part("schedules/mine.py", "n = []\ndef schedule(progress): n.append(1); return len(n)")
    spec = compose_spec(["schedule=mine", "steps=5"])
    assert lr_share(spec, np.arange(3, 5)).tolist() == [4, 5]
    assert lr_share(spec, np.arange(5)).tolist() == [1, 2, 3, 4, 5]


def test_a_padded_vocabulary_is_told_what_to_return():
    write("self.output = nn.Linear(6, vocab + 5)")
    assert "logits[..., :vocab]" in train("model=mine", status=1).stderr


def test_the_finders_short_trainings_take_each_step_once_in_the_plain_loop():
    setup = Setup("reference", compose_spec(["steps=40", "n_hidden=4"]), FEW)
    assert 20 <= sum(finder.refine(setup, 0.1)) <= 2 * 40


HALVING = """
class Halving(torch.optim.SGD):  # it adapts its own rate, as hypergradient descent does
    def step(self):
        super().step()
        self.param_groups[0]["lr"] /= 2
"""


def test_a_rate_that_the_optimizer_adapts_is_kept_and_resumes():
    optimizer("Halving(model.parameters(), lr)", more=HALVING)
    setup = Setup("reference", compose_spec(MINE), FEW)
    engine = setup.start()
    engine.advance(0, np.array([0.1, 0.1]))
    resumed = setup.start(engine.state())
    resumed.advance(2, np.array([0.01]))
    assert resumed.optimizer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.01 / 8)


OWN_RATE = """
class OwnRate(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.lr = lr
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.lr * p.grad
"""


def test_an_optimizer_that_would_ignore_the_schedule_gets_none():
    optimizer("OwnRate(model.parameters(), lr)", more=OWN_RATE)
    for words in ([], ["schedule=constant", "warmup=0.1"], ["schedule=constant", "lr=auto"]):
        assert 'Read group["lr"]' in train("optimizer=mine", *words, status=1).stderr
    expected = score("lr=0.01", "schedule=constant")
    assert score("optimizer=mine", "schedule=constant") == pytest.approx(expected, abs=1e-5)


def test_a_decay_of_0_that_is_not_0_is_not_compared_with_others():
    sweep = "-m", "optimizer=mine", "weight_decay=0,0.001", "steps=2"
    optimizer("torch.optim.AdamW(model.parameters(), lr)")
    assert "by 0.01 even at weight_decay=0" in train(*sweep, status=1).stderr
    optimizer("torch.optim.Adam(model.parameters(), lr)")
    train(*sweep)


def test_a_group_that_the_file_spares_does_not_decay():
    groups = "[{'params': [model.W1]}, {'params': [model.C], 'weight_decay': 0}]"
    call = f"torch.optim.AdamW({groups}, lr, weight_decay=weight_decay)"
    optimizer(call, "lr=0.01, weight_decay=0.0")
    expected = score("optimizer=mine", "weight_decay=2")
    optimizer(call, more="weight_decay = 0.1")
    assert score("optimizer=mine", "weight_decay=2") == pytest.approx(expected, abs=1e-6)

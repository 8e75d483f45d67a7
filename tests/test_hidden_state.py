"""Models that keep state outside their tensors, in a stack and across a checkpoint.

The models are generated: each keeps a number in one of many places, and either counts with it or
leaves it alone. The plain loop, run without a break, gives the right result.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from conftest import launch, spec_with, train
from test_engines import assert_alike, trained

import lmexp
from lmexp.data.splits import from_words
from lmexp.errors import LmexpError
from lmexp.execution import computing
from lmexp.launch.app import compose_spec
from lmexp.parts import finding
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec
from lmexp.terminal import say_once
from lmexp.training import dispatch, stack_check
from lmexp.training.engines import stacked
from lmexp.training.setup import Setup

MODEL = """\
import collections, dataclasses, enum, functools, itertools, logging, math, random, time, types
import typing
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
{top}

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 2):
        super().__init__()
        self.embedding = nn.Embedding(vocab, 3)
        self.hidden = nn.Linear(6, 6)
        self.output = nn.Linear(6, vocab)
        {setup}

    def forward(self, context):
        x = torch.tanh(self.hidden(self.embedding(context).flatten(1)))
        {step}
        return self.output(x)
"""
FEW = from_words(["abc", "bad", "cafe", "deed", "face", "bead", "fad", "cab", "ace", "dab"] * 2, 0)


class Place(NamedTuple):
    number: str  # an expression that can also be assigned to
    setup: str = "pass"
    top: str = ""


BOX = "class Box:\n    n = 0"
PLACES = {
    "attribute": Place("self.n", "self.n = 0"),
    "layer's attribute": Place("self.hidden.n", "self.hidden.n = 0"),
    "namespace": Place("self.box.n", "self.box = types.SimpleNamespace(n=0)"),
    "dataclass": Place(
        "self.box.n", "self.box = Box()", "@dataclasses.dataclass\nclass Box:\n n: int = 0"
    ),
    "slots": Place(
        "self.box.n", "self.box = Box(); self.box.n = 0", "class Box:\n __slots__ = ['n']"
    ),
    "class attribute": Place("Box.n", top=BOX),
    "an instance's class": Place("self.box.__class__.n", "self.box = Box()", BOX),
    "nested containers": Place("self.box['a'][0][1]", "self.box = {'a': ([0, 0],)}"),
    "deque": Place("self.box[0]", "self.box = collections.deque([0])"),
    "Counter": Place("self.box['n']", "self.box = collections.Counter()"),
    "array": Place("self.box[0]", "self.box = np.zeros(1)"),
    "global": Place("STATE['n']", top="STATE = {'n': 0}"),
    "closure": Place("self.get()[0]", "box = [0]; self.get = lambda: box"),
    "default argument": Place("get()[0]", top="def get(box=[0]):\n return box"),
    "function's attribute": Place("get.n", top="def get():\n pass\nget.n = 0"),
    "partial": Place("self.get()[0]", "self.get = functools.partial(lambda box: box, [0])"),
    "bound method": Place("self.get('a')[0]", "self.get = {'a': [0]}.get"),
    "decorated": Place("get()[0]", top="N = [0]\n@torch.no_grad()\ndef get():\n return N"),
    "helper file": Place("tally.n", top="import tally"),
    "helper file, passed on": Place("self.tally.n", "self.tally = tally", "import tally"),
}


def write(setup="pass", step="pass", top=""):
    Path("models").mkdir(exist_ok=True)
    Path("models/tally.py").write_text("n = 0\n")
    Path("models/mine.py").write_text(MODEL.format(top=top, setup=setup, step=step))


def mine(*code, **named):
    write(*code, **named)
    shared = {key: value for key, value in spec_with() if key in RunSpec.model_fields}
    model = Part("model", finding.find("model", "mine")).bound({})
    return RunSpec(**shared | {"model": "mine", "parts": (model,), "steps": 16, "evals": 1})


def scaled_by(number):
    """The count matters only after the few steps that lmexp tries first."""
    return f"x = x * (1 if {number} < 12 else 3)"


def doubt_after_loading(spec):
    """Also requires that an engine which is not in doubt goes on exactly as the original does."""
    setup = Setup("reference", spec, FEW)
    original = setup.start()
    original.advance(0, np.full(8, 0.01))
    original.mean_nll("val")
    restored = setup.start(original.state())
    doubt = original.snapshot().doubt(restored.snapshot())
    if not doubt:
        losses = [e.advance(8, np.full(8, 0.01))["batch_loss"] for e in (original, restored)]
        assert np.array_equal(*losses)
    return doubt


def assert_stacks(spec):
    specs = [spec, spec.but(seed=1, lr=0.05)]
    assert [stack_check.mismatch(run, FEW, "cpu") for run in specs] == [None, None]
    for run, result in zip(specs, trained("stacked", specs, FEW), strict=True):
        assert_alike(result, trained("reference", [run], FEW)[0])


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_count_is_seen_wherever_it_is_kept(place):
    step = f"{place.number} += self.training; {scaled_by(place.number)}"
    spec = mine(place.setup, step, place.top)
    assert "varies" in stack_check.mismatch(spec, FEW, "cpu")
    assert "varies" in doubt_after_loading(spec)


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_constant_in_the_same_place_stacks_and_resumes(place):
    spec = mine(place.setup, scaled_by(place.number), place.top)
    assert_stacks(spec)
    assert doubt_after_loading(spec) is None


@pytest.mark.parametrize(
    ("setup", "number", "top"),
    [
        ("self.n = itertools.count()", "next(self.n)", ""),
        ("self.n = itertools.count().__next__", "self.n()", ""),
        ("self.n = (i for i in range(10**9))", "next(self.n)", ""),
        ("self.rng = random.Random(0)", "12.01 * self.rng.random()", ""),
        ("self.rng = np.random.default_rng(0)", "12.01 * self.rng.random()", ""),
        ("self.rng = torch.Generator()", "0 * torch.rand(1, generator=self.rng)", ""),
        ("pass", "box(0)[0]", "@functools.cache\ndef box(i):\n return [0]"),
        ("pass", "globals()['N']", "N = 0"),
        ("pass", "0 * time.time()", ""),
    ],
)
def test_what_cannot_be_examined_trains_alone_and_does_not_resume(setup, number, top):
    spec = mine(setup, scaled_by(number), top)
    assert "cannot examine" in stack_check.mismatch(spec, FEW, "cpu")
    assert "cannot examine" in doubt_after_loading(spec)


@pytest.mark.parametrize("draw", ["random.random()", "np.random.rand()", "rand()", "uniform(0, 1)"])
def test_a_rare_random_event_trains_alone_and_resumes(draw):
    top = "from numpy.random import rand\nfrom random import uniform"
    spec = mine(step=f"x = x * (1 + 1e-3 * {draw} * self.training)", top=top)
    assert "random numbers outside torch" in stack_check.mismatch(spec, FEW, "cpu")
    assert doubt_after_loading(spec) is None


COUNT = "self.register_buffer('n', torch.zeros(()), persistent={})"


@pytest.mark.parametrize(
    ("setup", "count", "stacks", "resumes"),
    [
        (COUNT.format(True), "self.n += self.training", True, True),
        (COUNT.format(False), "self.n += self.training", True, False),
        (COUNT.format(True), "self.n = self.n + self.training", False, True),
        (COUNT.format(False), "self.n = self.n + self.training", False, False),
        ("self.n = torch.zeros(())", "self.n += self.training", False, False),
    ],
)
def test_a_count_in_a_tensor(setup, count, stacks, resumes):
    spec = mine(setup, f"{count}; x = x * torch.where(self.n < 12, 1, 3)")
    if stacks:
        assert_stacks(spec)
    else:
        assert stack_check.mismatch(spec, FEW, "cpu")
    assert (doubt_after_loading(spec) is None) == resumes


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("self.odd = False", "self.odd ^= self.training; x = x * (1 + 1e-6 * self.odd)"),
        ("self.hidden.weight.register_hook(lambda grad: grad.clamp(-9, 9))", "pass"),
        (
            "self.idle = nn.Parameter(torch.zeros(())); self.all = [self.idle]",
            "x = x + self.all[0]",
        ),
        ("pass", "x = x * (1 + (torch.initial_seed() % 1000 == 999))"),
    ],
)
def test_what_a_few_steps_would_hardly_show_trains_alone(setup, step):
    assert stack_check.mismatch(mine(setup, step), FEW, "cpu")


ORDINARY = """
log = logging.getLogger(__name__)
class Kind(enum.Enum):
    SOFT = "soft"
class Size(typing.NamedTuple):
    width: int
@dataclasses.dataclass(frozen=True)
class Config:
    kind: Kind = Kind.SOFT
    size: Size = Size(6)
    bias: typing.Optional[float] = None
    tags: set = dataclasses.field(default_factory=lambda: {"a", "b"})
    @property
    def scale(self):
        return 1 / math.sqrt(self.size.width)
class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(6, 6)
        self.bias.data.fill_(random.random() * np.random.rand())
    def forward(self, x):
        log.debug("scaled")
        return super().forward(x) / np.sqrt(2)
"""


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("self.config = Config()", "x = x * self.config.scale * (self.config.kind is Kind.SOFT)"),
        ("self.more = Scaled(); self.act = 'gelu'", "x = getattr(F, self.act)(self.more(x))"),
        ("self.acts = [F.gelu, torch.relu, torch.Tensor.tanh]", "x = sum(f(x) for f in self.acts)"),
        ("self.mask = torch.ones(6, 6).tril()", "x = x @ self.mask"),
        (
            "self.register_buffer('mask', torch.tensor([0] * 5 + [-math.inf]))",
            "x = (x + self.mask).exp()",
        ),
        ("self.hook = self.hidden.register_forward_hook(lambda _, __, y: 2 * y)", "pass"),
        ("nn.utils.parametrizations.weight_norm(self.hidden)", "pass"),
        ("self.again = nn.ModuleList([self.hidden] * 3)", "x = self.again[2](self.again[0](x))"),
        ("self.twin = nn.Linear(6, 6); self.twin.weight = self.hidden.weight", "x = self.twin(x)"),
        ("norm = nn.BatchNorm1d(6); self.norms = nn.Sequential(norm, norm)", "x = self.norms(x)"),
        ("self.lazy = nn.LazyLinear(6)", "x = self.lazy(x)"),
    ],
)
def test_ordinary_models_stack_and_resume(setup, step):
    spec = mine(setup, step, ORDINARY)
    assert_stacks(spec)
    assert doubt_after_loading(spec) is None


@pytest.mark.parametrize("name", ["mlp", "gru", "lstm", "wavenet", "transformer"])
def test_the_bundled_models_resume(name):
    words = [f"model={name}", "emb_dim=4", "n_hidden=4", "dropout=0.1", "optimizer=adamw"]
    words += ["weight_dropout=0.2"] if name == "lstm" else []
    assert doubt_after_loading(compose_spec(words)) is None


def test_a_model_that_gives_nan_is_not_blamed_on_the_stack():
    gain = "self.register_buffer('gain', torch.tensor(math.nan if {} else 1.0))"
    sometimes = mine(gain.format("torch.initial_seed() in (1, 2)"), "x = x * self.gain")
    assert dispatch.choose(sometimes, FEW, "cpu", stack=True) == "stacked"
    always = mine(gain.format(True), "x = x * self.gain")
    assert "without a stack too" in stack_check.mismatch(always, FEW, "cpu")


def test_a_stack_is_checked_on_the_device_that_it_will_train_on(monkeypatch):
    checked = []
    monkeypatch.setattr(stack_check, "_step_mismatch", lambda s: checked.append(s.device) or "no")
    assert dispatch.choose(spec_with(), FEW, "cuda:1") == "reference"
    assert checked == ["cuda:1"]


def test_the_lookup_for_a_gpu_gives_what_the_plain_loop_does(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    table = torch.eye(3, requires_grad=True)
    assert stacked._embedding(torch.tensor([1]), table).grad_fn.name() == "IndexBackward0"
    assert_stacks(mine("self.for_a_gpu = True"))


def val_nll(store="runs"):
    return lmexp.load_runs(store=store).set_index("seed").val_nll.to_dict()


def stop_at(step, patch):
    advance = computing.advance

    def advance_or_stop(runs, stack):
        if runs[0].step >= step:
            raise LmexpError("stop")
        advance(runs, stack)

    patch.setattr(computing, "advance", advance_or_stop)
    say_once.cache_clear()


@pytest.mark.parametrize("kind", ["model", "loss"])
def test_a_run_whose_count_a_checkpoint_would_lose_starts_again(kind, monkeypatch):
    write("self.n = 0", f"self.n += self.training; {scaled_by('self.n')}")
    Path("losses").mkdir()
    Path("losses/mine.py").write_text(
        "from torch.nn.functional import cross_entropy\nseen = []\ndef loss(logits, targets):\n"
        "    seen.append(1)\n    return cross_entropy(logits, targets) * (1 + len(seen) // 12)\n"
    )
    words = f"{kind}=mine", "steps=20", "evals=2"
    train(*words, "store=whole")
    with monkeypatch.context() as patch:
        stop_at(10, patch)
        train(*words, "checkpoint_seconds=1e-9", status=1)
    said = train(*words).stderr
    assert "starts again" in said and "from its checkpoint" not in said
    assert ("model.n varies" if kind == "model" else "seen[0] varies") in said
    assert val_nll() == val_nll("whole")


# Only scoring a whole split changes it, which the check before training does not do.
LATE = "self.n += len(context) > 32; x = x * (1 + self.training * (self.n > 0))"


def test_a_stack_that_meets_a_change_in_mid_run_leaves_its_runs_to_the_plain_loop(monkeypatch):
    write("self.n = 0", LATE)
    monkeypatch.setattr("lmexp.execution.tasks.STACKED_STEPS", 1)
    words = "model=mine", "steps=12", "evals=3", "lr=0.1"
    said = launch([*words, "data.path=words.txt", "workers=1"], kind="challenge").stderr
    assert "slower reference engine" in said and "model.n varies" in said
    assert set(lmexp.load_runs().engine) == {"reference"}
    seeds = ",".join(map(str, val_nll()))
    train("-m", *words, f"seed={seeds}", "engine=reference", "store=plain")
    assert val_nll() == val_nll("plain")
    assert "Use engine=auto" in train(*words, "engine=stacked", status=1).stderr


def test_any_error_in_making_a_stack_falls_back_and_the_plain_runs_resume(monkeypatch):
    write()
    monkeypatch.setattr(stack_check, "mismatch", lambda *_: None)
    monkeypatch.setattr(stacked, "_join", lambda _: 1 / 0)
    monkeypatch.setattr("lmexp.execution.tasks.STACKED_STEPS", 1)
    words = ["model=mine", "steps=6", "evals=2", "lr=0.1", "data.path=words.txt", "workers=1"]
    with monkeypatch.context() as patch:
        stop_at(3, patch)
        said = launch([*words, "checkpoint_seconds=1e-9"], status=1, kind="challenge").stderr
    assert "(division by zero)" in said
    assert "at step 3" in launch(words, kind="challenge").stderr
    runs = lmexp.load_runs()
    assert set(runs.status) == {"finished"} and set(runs.engine) == {"reference"}


@pytest.mark.parametrize("one", ["torch.tensor(1.0)", "torch.from_numpy(np.ones(1, 'float32'))"])
def test_a_stack_makes_a_constant_afresh_for_each_step(one):
    spec = mine(step=f"k = {one}; k += 1e-5; x = x * torch.where(k < 1.0001, 1, 3)")
    assert_stacks(spec)


def test_a_layer_that_is_unfrozen_in_training_is_not_silently_left_out():
    write("self.hidden.requires_grad_(False)", "self.training and self.hidden.requires_grad_()")
    assert "unfreezes hidden.weight" in train("model=mine", "steps=2", status=1).stderr

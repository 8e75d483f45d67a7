"""A run computes in full precision, and leaves torch as its caller had it."""

from contextlib import nullcontext

import pytest
import torch
from test_staleness import model, trained

from lmexp.parts import isolation

backends = torch.backends
SETTINGS = [
    "pass",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "backends.cudnn.allow_tf32 = False; backends.cudnn.benchmark = True",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
]
OPERATIONS = ["cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv"]
READINGS = [f"backends.{operation}.fp32_precision" for operation in OPERATIONS] + [
    "backends.cudnn.allow_tf32",
    "backends.cuda.matmul.allow_tf32",
    "backends.cudnn.benchmark",
    "torch.get_float32_matmul_precision()",
]


def readings():
    values = []
    for expression in READINGS:
        try:
            values.append(eval(expression))
        except RuntimeError:  # torch's older and newer settings disagree
            values.append("mixed")
    return values


@pytest.fixture
def torch_as_it_starts():
    def reset():
        for switch in ["", ".cudnn", *(f".{operation}" for operation in OPERATIONS)]:
            exec(f"backends{switch}.fp32_precision = 'none'")
        torch.set_float32_matmul_precision("highest")
        backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"
        backends.cudnn.allow_tf32, backends.cudnn.benchmark = True, False

    reset()
    yield
    reset()


@pytest.mark.parametrize("of_the_caller", SETTINGS)
def test_any_precision_is_set_aside_and_comes_back(of_the_caller, torch_as_it_starts):
    exec(of_the_caller)
    before = readings()
    for of_the_model in SETTINGS:
        with isolation.isolated():
            assert readings() == [*["ieee"] * len(OPERATIONS), False, False, False, "highest"]
            exec(of_the_model)
        assert readings() == before


def test_a_file_that_sets_the_precision_trains_as_one_that_does_not():
    model()
    model("fast", top="torch.backends.cuda.matmul.fp32_precision = 'tf32'")
    assert trained("model=fast")["val_nll"] == trained("model=mine")["val_nll"]


@pytest.mark.parametrize("has_started", [True, False])
def test_the_callers_generator_on_a_gpu_comes_back(has_started, monkeypatch):
    """As in torch.cuda, there are no generators until `init`. A CPU's stands in for the GPU's."""
    generator = torch.Generator().manual_seed(7)
    before = generator.get_state()
    start = lambda: monkeypatch.setattr(torch.cuda, "default_generators", (generator,))  # noqa: E731
    monkeypatch.setattr(torch.cuda, "init", start)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    if has_started:
        start()
    with isolation.isolated():
        with isolation.isolated():
            isolation.seed(1, "cuda")
            assert generator.initial_seed() == 1
        torch.rand(3, generator=generator)
    assert torch.equal(generator.get_state(), before)

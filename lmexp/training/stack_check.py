"""Decides whether a run may join a stack, by comparing a stack's first steps with plain ones."""

from functools import lru_cache
from typing import Any

import numpy as np
from torch.func import functional_call
from torch.overrides import TorchFunctionMode

from lmexp.data.dataset import Array, Dataset
from lmexp.models import families
from lmexp.parts import isolation
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import CannotStack
from lmexp.training.engines.module import ModuleEngine
from lmexp.training.engines.stacked import (
    Stack,
    errors_as_reasons,
    hidden_state,
    require_same,
    tensors_of,
)
from lmexp.training.engines.tensors import arrays
from lmexp.training.rehearsal import shortened
from lmexp.training.setup import Setup
from lmexp.training.snapshot import Snapshot

STEPS = 6  # by then a sequence model has met some shape twice
RATES = (0.05, 0.02)  # of the two runs
PAIRS_OF_SEEDS = 4  # the most that are tried, for a model that gives NaN on some seeds


def mismatch(spec: RunSpec, data: Dataset, device: str) -> str | None:
    """Say why this run cannot share a stack on this device, or return None if it can."""
    trial = shortened(spec).but(optimizer="sgd", weight_decay=0, grad_clip=1)
    setup = Setup("reference", trial, data, device)
    if reason := _step_mismatch(setup):
        return reason
    try:
        require_same(_hidden_state_with(setup, seed=0), _hidden_state_with(setup, seed=spec.seed))
    except CannotStack as error:
        return str(error)
    return None


@lru_cache(maxsize=256)
@errors_as_reasons()
def _hidden_state_with(setup: Setup, seed: int) -> Snapshot:
    return hidden_state(setup.but(seed=seed).plain_engine())


@lru_cache(maxsize=256)
def _step_mismatch(setup: Setup) -> str | None:
    """Say how the first steps of a stack of two runs depart from those of the runs alone."""
    is_sequence = families.profile(setup.spec, setup.data.vocab).sequence
    for seed in range(0, 2 * PAIRS_OF_SEEDS, 2):
        # A sequence model's batches have other shapes under another seed.
        seeds = (seed, seed) if is_sequence else (seed, seed + 1)
        try:
            if _compare([setup.but(seed=run_seed) for run_seed in seeds]):
                return None
        except CannotStack as error:
            return str(error)
    return "cannot be checked, since the model gives NaN in its first steps without a stack too"


@errors_as_reasons()
def _compare(setups: list[Setup]) -> bool:
    """Raise CannotStack if a stack departs from these runs. Return False if they give NaN alone."""
    rates = np.outer(RATES, np.ones(STEPS))
    alone = [setup.plain_engine() for setup in setups]
    stacked = [setup.plain_engine() for setup in setups]
    before = [_arrays_of(engine) for engine in alone]
    for engine, run_rates in zip(alone, rates, strict=True):
        losses = _train_and_score(engine, run_rates)
        if not np.isfinite(losses).all():
            return False
    Stack(stacked).advance(0, rates)
    for plain_engine, stacked_engine, initial in zip(alone, stacked, before, strict=True):
        actual = _arrays_of(stacked_engine)
        for name, expected in _arrays_of(plain_engine).items():
            if not _agrees(actual[name], expected, initial[name]):
                raise CannotStack(f"would give {name} other values than the plain loop does")
    _require_same_operations(alone[0])
    return True


def _train_and_score(engine: ModuleEngine, rates: Array) -> Array:
    """Return the losses of plain steps, and require that they leave the hidden state as it was."""
    before = hidden_state(engine)
    logs = engine.advance(0, rates)
    engine.next_log_probs(np.zeros((1, 0), int))
    require_same(before, hidden_state(engine))
    return logs["batch_loss"]


class _Operations(TorchFunctionMode):
    """Lists the functions of torch that are called, each with its arguments that are numbers."""

    def __init__(self) -> None:
        self.calls: list[tuple[object, list[str]]] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        numbers = [repr(arg) for arg in (*args, *kwargs.values()) if isinstance(arg, int | float)]
        self.calls.append((func, numbers))
        return func(*args, **kwargs)


def _require_same_operations(engine: ModuleEngine) -> None:
    """Require that the model does the same with plain tensors in the place of its parameters.

    A stack gives it those, and a difference may be too small for the first steps to show.
    """
    inputs = tuple(engine.batches(0, 1)[0].inputs)
    own = tensors_of(engine.module)
    plain = {name: p.detach().requires_grad_(p.requires_grad) for name, p in own.items()}
    calls = []
    with isolation.isolated(1, engine.dtype):
        engine.module.train()
        for tensors in (own, plain):
            with _Operations() as operations:
                functional_call(engine.module, tensors, inputs)
            calls.append(operations.calls)
    if calls[0] != calls[1]:
        raise CannotStack("would make the model call other operations than it does alone")


def _arrays_of(engine: ModuleEngine) -> dict[str, Array]:
    return arrays(tensors_of(engine.module))


def _agrees(actual: Array, expected: Array, initial: Array) -> bool:
    """Allow a thousandth of the distance that the tensor has moved, and its rounding."""
    if np.array_equal(actual, expected, equal_nan=True):  # such as a mask that holds -inf
        return True
    expected = expected.astype(float)
    error = np.linalg.norm(actual - expected)
    moved = np.linalg.norm(initial - expected)
    size = np.linalg.norm(expected)
    return bool(error <= 1e-3 * moved + 1e-6 * (size + 0.1))

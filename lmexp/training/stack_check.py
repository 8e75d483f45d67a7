"""Decides whether a run may join a stack, by comparing a stack's first steps with plain ones."""

from functools import lru_cache

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lmexp.data.dataset import Array, Dataset
from lmexp.settings.spec import RunSpec
from lmexp.training.engines.module import ModuleEngine
from lmexp.training.engines.stacked import Stack
from lmexp.training.rehearsal import shortened
from lmexp.training.setup import Setup

STEPS = 6  # by then a sequence model has met some shape twice
RATES = (0.05, 0.02)  # of the two runs
HIDDEN = "needs all that varies between runs or steps to be a parameter or a buffer"


def mismatch(spec: RunSpec, data: Dataset) -> str | None:
    """Say why this run cannot share a stack, or return None if it can."""
    trial = shortened(spec).but(optimizer="sgd", weight_decay=0, grad_clip=1)
    setup = Setup("reference", trial, data)
    if reason := _step_mismatch(setup):
        return reason
    if _hidden_state_of(setup, spec.seed) != _hidden_state_of(setup, 0):
        return HIDDEN
    return None


@lru_cache(maxsize=1024)
def _hidden_state_of(setup: Setup, seed: int) -> str:
    return hidden_state(setup.but(seed=seed).plain_engine())


def hidden_state(engine: ModuleEngine) -> str:
    """Describe what the forward pass may read besides its parameters and buffers."""
    model_class = type(engine.module)
    scopes = [vars(layer) for layer in engine.module.modules()]
    scopes += [dict(vars(model_class)), model_class.forward.__globals__]
    values = [
        v for scope in scopes for k, v in scope.items() if k not in ("_parameters", "_buffers")
    ]
    leaves = [v.tolist() if isinstance(v, Tensor | np.ndarray) else v for v in tree_leaves(values)]
    return repr([leaf for leaf in leaves if isinstance(leaf, int | float | str | list)])


@lru_cache(maxsize=256)
def _step_mismatch(setup: Setup) -> str | None:
    """Say how the first steps of a stack of two runs depart from those of the runs alone."""
    # A sequence model's batches have other shapes under another seed.
    seeds = (0, 0) if setup.plain_engine().sequence else (0, 1)
    alone = [setup.but(seed=seed).plain_engine() for seed in seeds]
    stacked = [setup.but(seed=seed).plain_engine() for seed in seeds]
    rates = np.outer(RATES, np.ones(STEPS))
    hidden = hidden_state(stacked[0])
    try:
        Stack(stacked).advance(0, rates)
        if any(hidden_state(engine) != hidden for engine in stacked):
            return HIDDEN
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"cannot take its step ({first_line[:90]})"
    for plain_engine, stacked_engine, run_rates in zip(alone, stacked, rates, strict=True):
        initial = plain_engine.state()
        plain_engine.advance(0, run_rates)
        stacked_state = stacked_engine.state()
        for name, expected in plain_engine.state().items():
            if not _agrees(stacked_state[name], expected, initial[name]):
                return f"would give {name} other values than the plain loop does"
    return None


def _agrees(actual: Array, expected: Array, initial: Array) -> bool:
    """Allow a thousandth of the distance that the tensor has moved, and its rounding."""
    expected = expected.astype(float)
    error = np.linalg.norm(actual - expected)
    moved = np.linalg.norm(initial - expected)
    size = np.linalg.norm(expected)
    return bool(error <= 1e-3 * moved + 1e-6 * (size + 0.1))

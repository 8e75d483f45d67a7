"""Decides whether the fused engine may train a run.

It lists the settings that the engine handles, so that a new one is never silently ignored.
Researchers also edit the model, so the engine's first steps are compared with the reference's.
"""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.data.splits import from_words
from lmexp.package import digest, source_hash, user_cache
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.wording import literal

if TYPE_CHECKING:
    from lmexp.training.engines.mlp.fused.engine import Fused
    from lmexp.training.engines.mlp.reference import Reference

TOLERANCE = 2e-4  # of a tensor's norm; rounding alone stays under a tenth of this
_WORDS = ["abc", "bad", "cafe", "deed", "face", "bead", "fad", "decade", "cab", "ace"]

# These settings reach an engine only as batches, rates or weights.
_OUTSIDE_ENGINES = (
    *("task", "schedule", "warmup", "steps", "evals", "data", "finder", "engine"),
    *("average", "early_stop", "init_from", "parts"),
)
_WITH_ANY_VALUE = (
    *("block_size", "emb_dim", "n_hidden", "n_layers", "dropout", "emb_dropout", "init_scale"),
    *("lr", "weight_decay", "beta1", "beta2", "batch_size", "seed", "grad_clip"),
)
# The values that the fused engine supports for each setting. None stands for any value.
SUPPORTED: dict[str, tuple[object, ...] | None] = {
    "model": ("mlp",),
    "activation": ("tanh", "relu", "gelu"),
    "optimizer": ("sgd", "adamw"),
    "loss": ("cross_entropy",),
    "device": ("auto", "cpu"),
    "batchnorm": (False, True),
    "direct": (False, True),
    **dict.fromkeys(_WITH_ANY_VALUE),
    **dict.fromkeys(_OUTSIDE_ENGINES),
}


def lacks(spec: RunSpec) -> str | None:
    """Name a setting of the run that the fused engine does not support, if there is one."""
    for key, value in spec:
        allowed = SUPPORTED.get(key, ())
        if allowed is not None and value not in allowed:
            return f"does not support {key}={literal(value)}"
    return None


def mismatch(spec: RunSpec) -> str | None:
    """Say how the fused engine departs from the reference under this run's options, if it does."""
    assert isinstance(spec, MlpSpec)
    stage = _remembered_difference(_miniature(spec))
    if stage is None:
        return None
    return f"differs from the model in lmexp/models/mlp (at the {stage})"


def _miniature(spec: MlpSpec) -> MlpSpec:
    """Return a small model with the run's options. Many runs have the same, and share its check."""
    small = spec.but(
        block_size=3,
        emb_dim=4,
        n_hidden=9,
        n_layers=min(spec.n_layers, 3),
        batch_size=16,
        seed=0,
        lr=0.1,
        init_scale=None,
        beta1=0.9,
        beta2=0.99,
        grad_clip=0.1 if spec.grad_clip else None,
        dropout=0.25 if spec.dropout else 0.0,
        emb_dropout=0.25 if spec.emb_dropout else 0.0,
        weight_decay=0.25 if spec.weight_decay else 0.0,
    )
    blanks = dict.fromkeys((*_OUTSIDE_ENGINES, "device"), ())
    return small.but(**blanks)


@cache
def _remembered_difference(spec: MlpSpec) -> str | None:
    """Name the stage at which the engines differ for this spec, if they do.

    A pass is noted on disk, so that later sweeps with the same source need not import torch.
    """
    code = source_hash("models/mlp/*.py", "training/**/*.py")
    passed = user_cache() / "parity" / digest(f"{code} {spec!r}")
    if passed.exists():
        return None
    try:
        stage = difference(spec, from_words(_WORDS, 0))
    except Exception as error:  # such as a tensor that the fused engine has never heard of
        return f"first step, with {error!r}"
    if stage is None:
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return stage


def difference(spec: MlpSpec, data: Dataset) -> str | None:
    """Name the first stage of two steps at which the fused engine departs from the reference."""
    from lmexp.training.engines.mlp.fused.engine import Fused
    from lmexp.training.engines.mlp.reference import Reference

    fused_stages = _stages(Fused(spec, data), spec)
    reference_stages = _stages(Reference(spec, data, "cpu"), spec)
    for stage, expected in reference_stages.items():
        error = np.linalg.norm(fused_stages[stage] - expected)
        agrees = error <= TOLERANCE * np.linalg.norm(expected) + 1e-7  # False for NaN
        if not agrees:
            return stage
    return None


def _stages(engine: "Fused | Reference", spec: MlpSpec) -> dict[str, Array]:
    """Return what the engine computes in two steps, in the order in which it does."""
    start = engine.state()
    rng = np.random.default_rng(0)
    for name in sorted(engine.parameters()):  # zeros and ones would hide a missing term
        start[name] += 0.2 * rng.standard_normal(start[name].shape, np.float32)
        if spec.optimizer == "adamw":
            # From zero, AdamW would blow the rounding of a tiny gradient up to a whole step.
            start[f"square/{name}"] += 1e-4
    engine.load(start)

    rates = np.array([spec.lr])
    stages = {"loss": engine.advance(0, rates)["batch_loss"]}
    for name, gradient in engine.gradients().items():
        stages[f"gradient of {name}"] = gradient.copy()
    stages["second loss"] = engine.advance(1, rates)["batch_loss"]
    for name, value in engine.state().items():
        stages[f"update of {name}"] = value - start[name]
    stages["evaluation"] = engine.example_nll("val")[:40]
    return stages

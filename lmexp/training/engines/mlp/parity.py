"""May the fused engine train this run? It lists the settings that it handles, so that a new one is
never silently ignored. Researchers edit the model, so its steps are compared with the reference's.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any, Protocol

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.data.splits import from_words
from lmexp.data.windows import windows
from lmexp.models.family import Weights
from lmexp.package import digest, source_hash, user_cache
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import Measure, update_ratios
from lmexp.wording import literal

SATURATED = 0.97  # beyond this, tanh passes under 6% of its gradient
PROBE_EXAMPLES = 512


class Diagnosed(Protocol):
    """What both of the MLP's engines measure alike."""

    spec: MlpSpec
    data: Dataset

    def hidden(self, contexts: Array) -> list[Array]: ...  # each layer's output [contexts, H]
    def parameters(self) -> Weights: ...  # copies of them
    def gradients(self) -> Weights: ...  # in the last step

    def probe(self, size: int) -> tuple[Array, Array]:
        """The contexts and targets of a fixed, evenly spread sample of training examples."""
        index = np.linspace(0, self.data.size("train") - 1, size).astype(np.int64)
        return windows(self.data, "train", self.spec.block_size).examples(index)

    def watch(self) -> Measure:
        before = self.parameters()
        return lambda: self._health(before)

    def _health(self, before: Weights) -> dict[str, float]:
        found, gradients = dict[str, Any](), self.gradients()
        for layer, h in enumerate(self.hidden(self.probe(PROBE_EXAMPLES)[0]), 1):
            if self.spec.activation == "tanh":
                found[f"saturated_{layer}"] = np.count_nonzero(abs(h) > SATURATED) / h.size
            else:
                found[f"dead_{layer}"] = 1 - (h > 0).any(0).mean()
            found[f"grad_norm_{layer}"] = np.linalg.norm(gradients.get(f"W{layer}", np.nan))
        ratios = update_ratios(before, self.parameters())
        # A hidden layer's weights go by its number.
        return found | {re.sub(r"_W(?=\d)", "_", name): ratio for name, ratio in ratios.items()}


TOLERANCE = 2e-4  # of a tensor's norm; rounding alone stays under a tenth of this
_WORDS = ["abc", "bad", "cafe", "deed", "face", "bead", "fad", "decade", "cab", "ace"]
# These reach an engine only as batches, rates or weights.
_OUTSIDE = ["task", "schedule", "warmup", "steps", "evals", "data", "finder", "engine"]
_OUTSIDE += ["average", "early_stop", "init_from", "parts"]
SUPPORTED: dict[str, tuple[object, ...] | None] = {  # None is any value
    "model": ("mlp",),
    "activation": ("tanh", "relu", "gelu"),
    "optimizer": ("sgd", "adamw"),
    "loss": ("cross_entropy",),
    "device": ("auto", "cpu"),
    "batchnorm": (False, True),
    "direct": (False, True),
    **dict.fromkeys(("block_size", "emb_dim", "n_hidden", "n_layers", "dropout", "emb_dropout")),
    **dict.fromkeys(("init_scale", "lr", "weight_decay", "beta1", "beta2", "batch_size", "seed")),
    **dict.fromkeys(("grad_clip", *_OUTSIDE)),
}


def lacks(spec: RunSpec) -> str | None:
    for key, value in spec:
        if (allowed := SUPPORTED.get(key, ())) is not None and value not in allowed:
            return f"does not support {key}={literal(value)}"
    return None


def _stages(name: str, spec: MlpSpec, data: Dataset) -> dict[str, Array]:
    """What it computes in two steps, in the order that it is computed."""
    from lmexp.training.engines.mlp.fused.engine import Fused
    from lmexp.training.engines.mlp.reference import Reference

    engine = Fused(spec, data) if name == "fused" else Reference(spec, data, "cpu")
    start, rng, rate = engine.state(), np.random.default_rng(0), np.array([spec.lr])
    for key in sorted(engine.parameters()):  # off the zeros and ones that would hide a missing term
        start[key] += 0.2 * rng.standard_normal(start[key].shape, np.float32)
    for key in (key for key in start if key.startswith("square/")):
        start[key] += 1e-4  # or AdamW would blow the rounding of a tiny gradient up to a whole step
    engine.load(start)
    stages = {"loss": engine.advance(0, rate)["batch_loss"]}
    stages |= {f"gradient of {key}": value.copy() for key, value in engine.gradients().items()}
    stages["second loss"] = engine.advance(1, rate)["batch_loss"]
    stages |= {f"update of {key}": value - start[key] for key, value in engine.state().items()}
    return stages | {"evaluation": engine.example_nll("val")[:40]}


def difference(spec: MlpSpec, data: Dataset) -> str | None:
    """The first stage at which the fused engine departs from the reference."""
    found = _stages("fused", spec, data)
    for stage, expected in _stages("reference", spec, data).items():
        error = np.linalg.norm(found[stage] - expected)
        if not error <= TOLERANCE * np.linalg.norm(expected) + 1e-7:
            return stage
    return None


def mismatch(spec: RunSpec) -> str | None:
    """`difference` on a small model with this run's options, remembered for this source."""
    own, small = dict(spec), dict[str, object](block_size=3, emb_dim=4, n_hidden=9, batch_size=16)
    small |= {"seed": 0, "lr": 0.1, "init_scale": None, "beta1": 0.9, "beta2": 0.99}
    small |= {"n_layers": min(own["n_layers"], 3), "grad_clip": spec.grad_clip and 0.1}
    small |= {key: 0.25 * bool(own[key]) for key in ("dropout", "emb_dropout", "weight_decay")}
    return _remembered(spec.but(**small, **dict.fromkeys((*_OUTSIDE, "device"), ())))


@cache
def _remembered(spec: MlpSpec) -> str | None:
    key = digest(f"{source_hash('models/mlp/*.py', 'training/**/*.py')} {spec!r}")
    if (passed := user_cache() / "parity" / key).exists():
        return None
    try:
        stage = difference(spec, from_words(_WORDS, 0))
    except Exception as error:  # such as a tensor that the fused engine has never heard of
        stage = f"first step, with {error!r}"
    if stage is None:
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return stage and f"differs from the model in lmexp/models/mlp (at the {stage})"

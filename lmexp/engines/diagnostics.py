"""The health of each hidden layer, in operations that NumPy and torch spell alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.engines.base import Engine, to_numpy
from lmexp.engines.evaluation import probe
from lmexp.spec import RunSpec

SATURATED = 0.97  # beyond this, tanh passes under 6% of its gradient
PROBE_EXAMPLES = 512


def hidden_weights(engine: Engine, spec: RunSpec) -> list[Any]:
    return [engine.weight(f"W{layer}") for layer in range(1, spec.n_layers + 1)]


def _norm(matrices: Any) -> Array:
    return np.sqrt(to_numpy((matrices * matrices).sum((1, 2))))


def measure(
    engine: Engine, specs: Sequence[RunSpec], data: Dataset, before: list[Any]
) -> dict[str, Array]:
    """One value per run under each name. `before` is `hidden_weights` one step ago."""
    contexts, _ = probe(data, max(spec.block_size for spec in specs), PROBE_EXAMPLES)
    units = np.array([spec.n_hidden for spec in specs])  # a stack's padding is not counted
    found = {}
    for layer, (h, old) in enumerate(zip(engine.hidden(contexts), before, strict=True), 1):
        if specs[0].activation == "tanh":
            saturated = to_numpy((abs(h) > SATURATED).sum((1, 2)))
            found[f"saturated_{layer}"] = saturated / (units * PROBE_EXAMPLES)
        else:
            found[f"dead_{layer}"] = 1 - to_numpy((h > 0).any(1).sum(1)) / units
        found[f"grad_norm_{layer}"] = _norm(engine.gradient(f"W{layer}"))
        found[f"update_ratio_{layer}"] = _norm(engine.weight(f"W{layer}") - old) / _norm(old)
    return found

"""Is torch's BLAS faster than the fused engine on a large model? That depends on the CPU."""

import platform
import time
from contextlib import suppress
from functools import cache

import numpy as np

from lmexp.data.splits import load
from lmexp.models.mlp.spec import MlpSpec
from lmexp.models.mlp.weights import step_flops
from lmexp.paths import digest, source_hash, user_cache
from lmexp.training import costs
from lmexp.training.engine import Engine
from lmexp.training.engines.base import SOURCES, create

DOUBT_FLOPS = 1.5e8  # in a smaller step, torch's overhead decides the race
WORTH_STEPS = 200


def reference_wins(spec: MlpSpec, vocab: int) -> bool:
    if step_flops(spec, vocab) < DOUBT_FLOPS or costs.total_steps(spec) < WORTH_STEPS:
        return False
    return _remembered(spec.but(seed=0, lr=0.1, steps=1))


@cache
def _remembered(spec: MlpSpec) -> bool:
    """Kept per machine, so that a close race cannot change engines between two equal commands."""
    key = digest(f"{source_hash(*SOURCES)} {platform.node()} {spec!r}")
    winner = user_cache() / "races" / key
    with suppress(OSError):
        return winner.read_text() == "reference"
    engines = [create(name, [spec], load(spec.data), "cpu") for name in ("fused", "reference")]
    fused, reference = np.min([[_step_seconds(e) for e in engines] for _ in range(5)], axis=0)
    with suppress(OSError):
        winner.parent.mkdir(parents=True, exist_ok=True)
        winner.write_text("reference" if reference < fused else "fused")
    return bool(reference < fused)


def _step_seconds(engine: Engine) -> float:
    began = time.perf_counter()
    engine.advance(0, np.full((1, 3), 1e-4))
    return time.perf_counter() - began

"""Does a fast engine still compute what the reference does? Researchers edit the model."""

from contextlib import suppress
from functools import cache

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.data.splits import from_words
from lmexp.fingerprints import source_hash
from lmexp.models.family import Weights
from lmexp.models.mlp.family import MlpSpec, is_trained
from lmexp.paths import digest, user_cache
from lmexp.training.engine import to_numpy
from lmexp.training.engines.mlp.base import create, initial_state

TOLERANCE = 2e-4  # of a tensor's norm; rounding alone stays under a tenth of this
_WORDS = ["abc", "bad", "cafe", "deed", "face", "bead", "fad", "decade", "cab", "ace"]


def _stages(name: str, specs: list[MlpSpec], data: Dataset, device: str) -> dict[str, Array]:
    """What the first of these runs computes in two steps, in the order it is computed."""
    states = [_lively(spec, data) for spec in specs]
    engine = create(name, specs, data, device, states)
    rates = np.array([[spec.lr] for spec in specs])
    stages = {"loss": engine.advance(0, rates)[0]}
    for key in (key for key in states[0] if "/" not in key and is_trained(key)):
        gradient = to_numpy(engine.gradient(key))[0].copy()
        # A stack's gradients are padded with zeros, so there only the size can be compared.
        whole = gradient[: len(states[0][key])] if len(specs) == 1 else np.linalg.norm(gradient)
        stages[f"gradient of {key}"] = whole
    stages["second loss"] = engine.advance(1, rates)[0]
    stages |= {f"update of {k}": v - states[0][k] for k, v in engine.states()[0].items()}
    contexts, targets = engine.probe(specs[0].block_size, 40)
    return stages | {"evaluation": to_numpy(engine.nll([0], contexts, np.arange(40), targets))}


def _lively(spec: MlpSpec, data: Dataset) -> Weights:
    """Initial weights, moved off the zeros and ones that would hide a missing term."""
    rng = np.random.default_rng(0)
    return {
        key: value + 0.2 * rng.standard_normal(value.shape, np.float32)
        if "/" not in key and is_trained(key)
        else value
        for key, value in initial_state(spec, data).items()
    }


def difference(engine: str, specs: list[MlpSpec], data: Dataset, device: str = "cpu") -> str | None:
    """The first stage at which the engine departs from the reference on the first run."""
    found = _stages(engine, specs, data, device)
    for stage, expected in _stages("reference", specs[:1], data, "cpu").items():
        if np.ndim(found[stage]) == 0:
            expected = np.asarray(np.linalg.norm(expected))
        error = np.linalg.norm(found[stage] - expected)
        if not error <= TOLERANCE * np.linalg.norm(expected) + 1e-7:
            return stage
    return None


def mismatch(engine: str, spec: MlpSpec) -> str | None:
    """`difference` on a small model with this run's options, remembered per source hash."""
    small: dict[str, object] = {"block_size": 3, "emb_dim": 4, "n_hidden": 9, "batch_size": 16}
    small |= {"seed": 0, "lr": 0.1}
    small |= {"n_layers": min(spec.n_layers, 3), "init_scale": None, "beta1": 0.9, "beta2": 0.99}
    small |= {
        key: 0.25 * bool(getattr(spec, key)) for key in ("dropout", "emb_dropout", "weight_decay")
    }
    small |= {"grad_clip": spec.grad_clip and 0.1}
    unused = ["task", "schedule", "warmup", "steps", "evals", "data", "finder", "engine", "device"]
    unused += ["average", "early_stop", "init_from"]
    return _remembered(engine, spec.but(**small, **dict.fromkeys(unused, 1)))


@cache
def _remembered(engine: str, spec: MlpSpec) -> str | None:
    key = digest(f"{source_hash('models/mlp/*.py', 'training/**/*.py')} {engine} {spec!r}")
    passed = user_cache() / "parity" / key
    if passed.exists():
        return None
    wider = spec.but(block_size=5, emb_dim=6, n_hidden=12, seed=1)
    try:
        stage = difference(
            engine, [spec, wider] if engine == "stacked" else [spec], from_words(_WORDS, 0)
        )
    except Exception as error:  # such as a tensor that the fast engine has never heard of
        stage = f"first step, with {error!r}"
    if stage is None:
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return stage

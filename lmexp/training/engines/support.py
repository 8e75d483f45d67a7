"""The settings that each fast engine handles, so that a new one is never silently ignored."""

from lmexp.settings.spec import RunSpec
from lmexp.terminal import literal

# None is any value. A setting that is not listed is not supported.
_SHARED: dict[str, tuple[object, ...] | None] = {
    "model": ("mlp",),
    "activation": ("tanh", "relu", "gelu"),
    "optimizer": ("sgd", "adamw"),
    "batchnorm": (False, True),
    "direct": (False, True),
    **dict.fromkeys(("block_size", "emb_dim", "n_hidden", "n_layers", "dropout", "emb_dropout")),
    **dict.fromkeys(("init_scale", "lr", "weight_decay", "beta1", "beta2", "batch_size", "seed")),
    # These reach an engine only as batches and rates.
    **dict.fromkeys(("schedule", "warmup", "steps", "evals", "data", "finder", "engine")),
}
_ONE_AT_A_TIME = {"grad_clip": None, "init_from": None, "average": False, "early_stop": False}
SUPPORTED = {
    "fused": _SHARED
    | {"task": ("train", "lr_find"), "device": ("auto", "cpu")}
    | dict.fromkeys(_ONE_AT_A_TIME),
    "stacked": _SHARED
    | {"task": ("train",), "device": None}
    | {key: (off,) for key, off in _ONE_AT_A_TIME.items()},
}


def lacks(engine: str, spec: RunSpec) -> str | None:
    """Why the engine cannot train this run, if it cannot."""
    if engine == "stacked" and spec.lr == "auto":  # the finder takes one run at a time
        return "does not support lr=auto"
    for key, value in spec:
        allowed = SUPPORTED[engine].get(key, ())
        if allowed is not None and value not in allowed:
            return f"does not support {key}={literal(value)}"
    return None

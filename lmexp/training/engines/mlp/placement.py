"""Which engine and device each MLP gets, alone or in a stack. A fast engine lists the settings
that it handles, so that a new one is never silently ignored."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

from lmexp.errors import LmexpError
from lmexp.models.mlp.family import MLP, MlpSpec, step_flops
from lmexp.settings.spec import RunSpec
from lmexp.terminal import literal, say_once
from lmexp.training import costs
from lmexp.training.engines.mlp import parity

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


def choose(spec: MlpSpec, device: str) -> tuple[str, str | None]:
    """The engine for this run on this device, and the reason if it is a fallback."""
    if spec.engine == "reference":
        return "reference", None
    fast: str = spec.engine
    if fast == "auto":
        fast = "fused" if device == "cpu" else "stacked"
    reason = lacks(fast, spec)
    if not reason and (stage := parity.mismatch(fast, spec)):
        reason = f"differs from the model in lmexp/models/mlp (at the {stage})"
    if not reason:
        return fast, None
    if spec.engine == fast:
        raise LmexpError(f"engine={fast} {reason}. Use engine=auto or engine=reference.")
    return "reference", f"Using the reference engine: {fast} {reason}."


SIZES = ("block_size", "emb_dim", "n_hidden")
PER_RUN = (*SIZES, "seed", "lr", "weight_decay", "init_scale")
MAX_RUNS = 512


def widest(specs: Sequence[MlpSpec]) -> MlpSpec:
    return specs[0].but(**{key: max(getattr(spec, key) for spec in specs) for key in SIZES})


def stack_seconds(padded: MlpSpec, runs: int, vocab: int, device: str) -> float:
    """The GPU's constants are estimates, never measured."""
    flops = runs * step_flops(padded, vocab)
    if device == "cpu":
        return padded.steps * (1.5e-3 + flops / 20e9)
    overhead = 1e-4 * (1 + padded.n_layers) * (1 if padded.optimizer == "sgd" else 1.5)
    return padded.steps * (overhead + flops / 12e12)


def pack(
    specs: Sequence[MlpSpec], vocab: int, device: str, memory: int, runs: int = MAX_RUNS
) -> list[list[int]]:
    """Stacks of indices into `specs`, each within `memory` bytes and `runs` runs."""

    def padded(stack: list[int]) -> MlpSpec:
        return widest([specs[i] for i in stack])

    def seconds(*stacks: list[int]) -> float:
        return sum(stack_seconds(padded(s), len(s), vocab, device) for s in stacks)

    def split(stack: list[int]) -> list[list[int]]:
        cuts = [
            [[i for i in stack if (getattr(specs[i], key) < at) == side] for side in (True, False)]
            for key in SIZES
            for at in sorted({getattr(specs[i], key) for i in stack})[1:]
        ]
        best = min(cuts, key=lambda halves: seconds(*halves), default=None)
        if best and seconds(*best) < seconds(stack):
            return split(best[0]) + split(best[1])
        most = min(runs, max(1, memory // MLP.profile(padded(stack), vocab).bytes))
        parts = -(-len(stack) // most)
        return [stack[part::parts] for part in range(parts)]

    alike = defaultdict(list)
    for i, spec in enumerate(specs):
        alike[spec.but(**dict.fromkeys(PER_RUN, 0))].append(i)
    return [stack for group in alike.values() for stack in split(group)]


def assign(specs: Mapping[int, MlpSpec], vocab: int, workers: int) -> list[costs.Assignment]:
    groups = defaultdict(list)
    for i, spec in specs.items():
        device = costs.resolve(spec.device)
        engine, reason = choose(spec, device)
        groups[engine, device].append(i)
        if reason:
            say_once(reason)

    found = []
    for (engine, device), group in groups.items():
        stacks = [[i] for i in group]
        if engine == "stacked":
            room = costs.free_memory(device) // 2
            packed = pack(
                [specs[i] for i in group],
                vocab,
                device,
                room,
                _lockable(workers if device == "cpu" else 1),
            )
            stacks = [[group[i] for i in stack] for stack in packed]
        for stack in stacks:
            spec = widest([specs[i] for i in stack])
            if engine == "stacked":
                seconds = stack_seconds(spec, len(stack), vocab, device)
            else:
                seconds = costs.core_seconds(spec, vocab, engine)
            memory = len(stack) * MLP.profile(spec, vocab).bytes if device == "cpu" else 0
            found.append(costs.Assignment(stack, engine, device, seconds, memory))
    return found


def _lockable(workers: int) -> int:
    """Each run of a stack holds a lock file open, and macOS allows a process 256 files."""
    if sys.platform == "win32":
        return MAX_RUNS
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(MAX_RUNS, max(1, allowed * 3 // 4 // workers)) if allowed > 0 else MAX_RUNS

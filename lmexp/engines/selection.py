"""Which engine and device a run gets, and why."""

import shutil
from collections.abc import Sequence

import psutil

from lmexp.engines import costs, packing, parity, race
from lmexp.errors import LmexpError, unknown
from lmexp.model.activations import ACTIVATIONS
from lmexp.model.optimizers import OPTIMIZERS
from lmexp.model.schedules import SCHEDULES
from lmexp.model.weights import n_params
from lmexp.spec import RunSpec
from lmexp.terminal import literal

# The values that each fast engine handles; None is any. A setting not listed is not supported.
_SHARED: dict[str, tuple[object, ...] | None] = {
    "activation": ("tanh", "relu", "gelu"),
    "optimizer": ("sgd", "adamw"),
    "batchnorm": (False, True),
    "direct": (False, True),
    **dict.fromkeys(("block_size", "emb_dim", "n_hidden", "n_layers", "dropout", "emb_dropout")),
    **dict.fromkeys(("init_scale", "lr", "weight_decay", "beta1", "beta2", "batch_size", "seed")),
    # These reach an engine only as batches and rates.
    **dict.fromkeys(("schedule", "warmup", "steps", "evals", "data", "finder", "engine")),
}
SUPPORTED = {
    "fused": _SHARED | {"task": ("train", "lr_find"), "device": ("auto", "cpu")},
    "stacked": _SHARED | {"task": ("train",), "device": None},
}


def validate(spec: RunSpec, vocab: int) -> None:
    """Refuse what no engine can run, or the engine asked for by name cannot."""
    names = {"activation": [*ACTIVATIONS], "optimizer": [*OPTIMIZERS], "schedule": [*SCHEDULES]}
    for key, known in names.items():
        if getattr(spec, key) not in known:
            raise unknown(key, getattr(spec, key), known)
    needed, total = costs.run_bytes(spec, vocab), psutil.virtual_memory().total
    if needed > total:
        raise LmexpError(
            f"The model is too large for memory: {n_params(spec, vocab):,} parameters at "
            f"batch_size={spec.batch_size} need about {needed / 1e9:,.0f} GB, and there are "
            f"{total / 1e9:.0f} GB. Lower n_hidden, emb_dim, block_size, n_layers or batch_size."
        )
    if spec.engine in SUPPORTED and (reason := _unsupported(spec.engine, spec)):
        raise LmexpError(f"engine={spec.engine} {reason}. Use engine=auto or engine=reference.")


def _unsupported(engine: str, spec: RunSpec) -> str | None:
    if engine == "stacked" and spec.lr == "auto":  # the finder takes one run at a time
        return "does not support lr=auto"
    for key, value in spec:
        allowed = SUPPORTED[engine].get(key, ())
        if allowed is not None and value not in allowed:
            return f"does not support {key}={literal(value)}"
    return None


def choose(spec: RunSpec, vocab: int, device: str) -> tuple[str, str | None]:
    """The engine for this run on this device, and the reason if it is a fallback."""
    if spec.engine == "reference":
        return "reference", None
    fast = spec.engine if spec.engine != "auto" else "fused" if device == "cpu" else "stacked"
    reason = _unsupported(fast, spec)
    if not reason and (stage := parity.mismatch(fast, spec)):
        reason = f"differs from the model in lmexp/model (at the {stage})"
    if not reason and (spec.engine, fast) == ("auto", "fused") and race.reference_wins(spec, vocab):
        reason = "is slower than torch's BLAS on this machine for a model this large"
    if reason and spec.engine == fast:
        raise LmexpError(f"engine={fast} {reason}. Use engine=auto or engine=reference.")
    return (
        ("reference", f"Using the reference engine: {fast} {reason}.") if reason else (fast, None)
    )


def may_take_gpu(spec: RunSpec) -> bool:
    asked = spec.device == "auto" and spec.engine in ("auto", "stacked")
    return asked and not _unsupported("stacked", spec)


def gpu_is_faster(specs: Sequence[RunSpec], vocab: int, workers: int) -> bool:
    if not specs or not shutil.which("nvidia-smi"):  # spares other machines torch's slow import
        return False
    alone = [
        costs.core_seconds(s, vocab, "fused" if s.engine == "auto" else "reference") for s in specs
    ]
    on_gpu = costs.GPU_START_SECONDS + sum(
        costs.stack_seconds(packing.widest([specs[i] for i in stack]), len(stack), vocab, "cuda")
        for stack in packing.pack(specs, vocab, "cuda", 2**34)
    )
    if on_gpu >= max(sum(alone) / workers, *alone):
        return False
    import torch

    return torch.cuda.is_available()


def free_memory(device: str) -> int:
    if device == "cpu":
        return psutil.virtual_memory().available
    import torch

    if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise LmexpError(
            f"device={device} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Use device=auto, or install a CUDA build of torch."
        )
    return torch.cuda.mem_get_info(device)[0]

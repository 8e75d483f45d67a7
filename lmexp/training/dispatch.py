"""Chooses the engine and the device of a run, and refuses a run that none of them can train."""

from lmexp import machine
from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.parts import part
from lmexp.parts.blame import PartError
from lmexp.settings.spec import RunSpec
from lmexp.terminal import say_once
from lmexp.training.engines.mlp import parity
from lmexp.training.rehearsal import rehearse_parts


def resolve(device: str) -> str:
    """Return the device to train on. `auto` is the CPU, since no GPU's speed has been measured."""
    if device in ("auto", "cpu"):
        return "cpu"
    import torch

    index = torch.device(device).index or 0
    if index >= torch.cuda.device_count():
        raise LmexpError(
            f"device={device} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Use device=auto, or install a CUDA build of torch."
        )
    return device


def free_memory(device: str) -> int:
    """Return the bytes that are free on the device."""
    if device == "cpu":
        return machine.free_memory()
    import torch

    free, _total = torch.cuda.mem_get_info(device)
    return free


def validate(spec: RunSpec, data: Dataset) -> None:
    """Refuse a run that no engine can train, or that the engine asked for by name cannot."""
    profile = families.profile(spec, data.vocab)
    memory = machine.memory()
    if profile.bytes > memory:
        raise PartError(
            f"The model is too large for memory: {profile.n_params:,} parameters at "
            f"batch_size={spec.batch_size} need about {profile.bytes / 1e9:,.1f} GB, and there "
            f"are {memory / 1e9:.1f} GB. Lower the model's sizes or batch_size."
        )
    rehearse_parts(spec, data)
    if spec.engine in ("fused", "stacked"):
        reason = _unsupported(spec.engine, spec)
        if reason:
            raise LmexpError(refusal(spec.engine, reason))


def choose(spec: RunSpec, data: Dataset, device: str, stack: bool = False) -> str:
    """Return the engine for this run. With `stack`, engine=auto may stack a model from a file."""
    engine = _preferred_engine(spec, device, stack)
    if engine == "reference":
        return engine
    reason = _unsupported(engine, spec) or _mismatch(engine, spec, data, device)
    if not reason:
        return engine
    if spec.engine == engine:
        raise LmexpError(refusal(engine, reason))
    explain_fallback(spec, engine, reason)
    return "reference"


def _preferred_engine(spec: RunSpec, device: str, stack: bool) -> str:
    if spec.engine != "auto":
        return spec.engine
    if spec.model == "mlp":
        return "fused" if device == "cpu" else "stacked"
    return "stacked" if stack else "reference"


def _unsupported(engine: str, spec: RunSpec) -> str | None:
    """Name a setting of the run that this fast engine lacks, if there is one."""
    if engine == "fused":
        return parity.lacks(spec)
    for kind in ("optimizer", "loss"):
        if part.of(spec, kind):
            return f"does not support {kind}={getattr(spec, kind)}"
    if spec.task == "lr_find" or spec.lr == "auto":
        return "does not support the finder"
    return None


def _mismatch(engine: str, spec: RunSpec, data: Dataset, device: str) -> str | None:
    """Say how this fast engine would depart from the plain loop, if it would."""
    if engine == "fused":
        return parity.mismatch(spec)
    from lmexp.training import stack_check

    return stack_check.mismatch(spec, data, device)


def refusal(engine: str, reason: str) -> str:
    """Return the message for an engine that was asked for by name, and cannot train the run."""
    return f"engine={engine} {reason}. Use engine=auto or engine=reference."


def explain_fallback(spec: RunSpec, engine: str, reason: str) -> None:
    say_once(f"model={spec.model} uses the slower reference engine: {engine} {reason}.")

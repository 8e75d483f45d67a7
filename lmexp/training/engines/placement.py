"""Place a sweep's MLPs on engines and devices, alone or in stacks."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

from lmexp.models.mlp.family import MLP
from lmexp.models.mlp.spec import MlpSpec
from lmexp.terminal import counted, say_once
from lmexp.training import costs, devices
from lmexp.training.engines import packing, selection, support

GPU_START_SECONDS = 8.0  # importing torch and creating a CUDA context


def assign(specs: Mapping[int, MlpSpec], vocab: int, workers: int) -> list[costs.Assignment]:
    if _gpu_is_faster([spec for spec in specs.values() if _may_take_gpu(spec)], vocab, workers):
        say_once(
            f"The GPU may be faster than {counted(workers, 'core')} for this sweep. "
            "That is an estimate; device=cuda tries it."
        )
    groups = defaultdict(list)
    for i, spec in specs.items():
        device = devices.resolve(spec.device)
        engine, reason = selection.choose(spec, device)
        groups[engine, device].append(i)
        if reason:
            say_once(reason)

    found = []
    for (engine, device), group in groups.items():
        stacks = [[i] for i in group]
        if engine == "stacked":
            room = devices.free_memory(device) // 2
            packed = packing.pack(
                [specs[i] for i in group],
                vocab,
                device,
                room,
                _lockable(workers if device == "cpu" else 1),
            )
            stacks = [[group[i] for i in stack] for stack in packed]
        for stack in stacks:
            spec = packing.widest([specs[i] for i in stack])
            if engine == "stacked":
                seconds = packing.stack_seconds(spec, len(stack), vocab, device)
            else:
                seconds = costs.core_seconds(spec, vocab, engine)
            memory = len(stack) * MLP.profile(spec, vocab).bytes if device == "cpu" else 0
            found.append(costs.Assignment(stack, engine, device, seconds, memory))
    return found


def _lockable(workers: int) -> int:
    """Each run of a stack holds a lock file open, and macOS allows a process 256 files."""
    if sys.platform == "win32":
        return packing.MAX_RUNS
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (
        min(packing.MAX_RUNS, max(1, allowed * 3 // 4 // workers))
        if allowed > 0
        else packing.MAX_RUNS
    )


def _may_take_gpu(spec: MlpSpec) -> bool:
    asked = spec.device == "auto" and spec.engine in ("auto", "stacked")
    return asked and not support.lacks("stacked", spec)


def _gpu_is_faster(specs: Sequence[MlpSpec], vocab: int, workers: int) -> bool:
    if not specs or not shutil.which("nvidia-smi"):  # spares other machines torch's slow import
        return False
    alone = [
        costs.core_seconds(s, vocab, "fused" if s.engine == "auto" else "reference") for s in specs
    ]
    on_gpu = GPU_START_SECONDS + sum(
        packing.stack_seconds(packing.widest([specs[i] for i in stack]), len(stack), vocab, "cuda")
        for stack in packing.pack(specs, vocab, "cuda", 2**34)
    )
    if on_gpu >= max(sum(alone) / workers, *alone):
        return False
    import torch

    return torch.cuda.is_available()

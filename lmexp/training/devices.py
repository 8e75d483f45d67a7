"""The device that a run gets, and its free memory."""

import psutil

from lmexp.errors import LmexpError


def resolve(device: str) -> str:
    """`auto` stays on the CPU, because the GPU's speed has not been measured."""
    if device in ("auto", "cpu"):
        return "cpu"
    import torch

    if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise LmexpError(
            f"device={device} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Use device=auto, or install a CUDA build of torch."
        )
    return device


def free_memory(device: str) -> int:
    if device == "cpu":
        return psutil.virtual_memory().available
    import torch

    return torch.cuda.mem_get_info(device)[0]

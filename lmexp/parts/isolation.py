"""Keep a run apart from the other runs and from lmexp's caller.

torch's settings and all the generators of random numbers belong to the whole process. So threads
take turns at them, and each leaves them as it found them.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_turn = threading.RLock()
# For each open block, the state in which it found each of torch's generators.
_saved_generators: list[dict[Any, Any]] = []


@contextmanager
def isolated(threads: int = 1, dtype: Any = None) -> Iterator[None]:
    """Give this thread torch to itself, in full precision, and restore all of it afterwards.

    One thread is faster on a small model, and sums in the same order whatever `workers` is.
    """
    with _turn, _generators_restored(), _torch_set_to(threads, dtype), _full_precision():
        search_path = sys.path.copy()
        try:
            yield
        finally:
            sys.path[:] = search_path


def seed(number: int, device: str = "cpu", beyond_torch: bool = True) -> None:
    """Seed the generators that a run uses.

    `torch.manual_seed` visits every kind of device, which takes as long as a small step.
    """
    import torch

    torch.default_generator.manual_seed(number)
    if beyond_torch:
        random.seed(number)
        np.random.seed(number % 2**32)
    if device != "cpu":
        _gpu_generator(device).manual_seed(number)


def _gpu_generator(device: str) -> Any:
    import torch

    torch.cuda.init()
    with torch.cuda.device(device):
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
    # A GPU has no generator until CUDA starts, which may have been within the open blocks.
    for states in _saved_generators:
        if generator not in states:
            states[generator] = generator.get_state()
    return generator


@contextmanager
def _generators_restored() -> Iterator[None]:
    import torch

    python_state = random.getstate()
    numpy_state = np.random.get_state()
    generators = [torch.default_generator, *torch.cuda.default_generators]
    _saved_generators.append({generator: generator.get_state() for generator in generators})
    try:
        yield
    finally:
        for generator, state in _saved_generators.pop().items():
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextmanager
def _torch_set_to(threads: int, dtype: Any) -> Iterator[None]:
    import torch

    cudnn = torch.backends.cudnn
    old_threads = torch.get_num_threads()
    old_dtype = torch.get_default_dtype()
    old_benchmark = cudnn.benchmark
    old_deterministic = cudnn.deterministic

    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype or torch.float32)
    cudnn.benchmark = False  # it would choose its kernels by the clock
    cudnn.deterministic = True
    try:
        yield
    finally:
        torch.set_num_threads(old_threads)
        torch.set_default_dtype(old_dtype)
        cudnn.benchmark = old_benchmark
        cudnn.deterministic = old_deterministic


@contextmanager
def _full_precision() -> Iterator[None]:
    """Compute float32 as float32, where torch may round to TF32 or bfloat16. cuDNN does by default.

    torch has a `fp32_precision` switch for each operation, and two older settings that overlap with
    them. Reading an older one raises if the two disagree, so both must be set and restored.
    """
    import torch

    switches = _precision_switches()
    old_precisions = [(switch, switch.fp32_precision) for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    old_matmul_precision = torch.get_float32_matmul_precision()
    old_cudnn_tf32 = _cudnn_allowed_tf32()

    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old_matmul_precision)
        torch.backends.cudnn.allow_tf32 = old_cudnn_tf32
        for switch, precision in old_precisions:
            switch.fp32_precision = "none"  # which follows the broader switch, as it may have done
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision


def _precision_switches() -> list[Any]:
    """Return the objects that have a `fp32_precision`, each before those that follow it."""
    import torch

    backends: Any = torch.backends
    on_gpu = [backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    on_cpu = [backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul]
    return [backends, *on_gpu, *on_cpu]


def _cudnn_allowed_tf32() -> bool:
    """Read cuDNN's older setting, while all the switches forbid TF32."""
    import torch

    try:
        return torch.backends.cudnn.allow_tf32
    except RuntimeError:  # it disagrees with them
        return True

"""torch's settings and all random numbers belong to the whole process: to lmexp's caller, and to
the other runs."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_turn = threading.RLock()


def _swap(threads: int, dtype: Any, precision: str) -> tuple[int, Any, str]:
    import torch

    old = torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision()
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype or torch.float32)
    torch.set_float32_matmul_precision(precision)
    return old


@contextmanager
def isolated(threads: int = 1, dtype: Any = None) -> Iterator[None]:
    """Have torch alone, and leave it as it was. One thread is faster on a small model, and sums
    in the same order whatever `workers` is."""
    import torch

    with _turn, torch.random.fork_rng(devices=[]):
        path, python_state, numpy_state = sys.path[:], random.getstate(), np.random.get_state()
        before = _swap(threads, dtype, "highest")
        try:
            yield
        finally:
            _swap(*before)
            sys.path[:] = path
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def seed(number: int, device: str = "cpu", beyond_torch: bool = True) -> None:
    """torch.manual_seed visits every kind of device, which takes as long as a small step."""
    import torch

    torch.default_generator.manual_seed(number)
    if beyond_torch:
        random.seed(number)
        np.random.seed(number % 2**32)
    if device != "cpu":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(number)

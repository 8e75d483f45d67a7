"""Clocks, and the conditions under which they are read."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

Timer = Callable[[], float]  # each call measures again, and returns seconds
STANDARD_FLOPS = 160e9  # the rate at which the standard core multiplies large matrices


def timed(function: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


@cache
def standard_second() -> float:
    """Return the length of a standard second in this machine's seconds."""
    size = 1024
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    with threadpool_limits(1):
        fastest = min(timed(np.matmul, matrix, matrix) for _ in range(20))
    flops = 2 * size**3 / fastest
    return STANDARD_FLOPS / flops


@contextmanager
def one_core() -> Iterator[None]:
    import torch

    torch.set_num_threads(1)
    with _pinned(), threadpool_limits(1):
        yield


@contextmanager
def _pinned() -> Iterator[None]:
    """Keep the process on one core, because JAX has no setting for its threads."""
    process = psutil.Process()
    if not hasattr(process, "cpu_affinity"):  # macOS cannot
        yield
        return
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[-1:])
    try:
        yield
    finally:
        process.cpu_affinity(cores)

"""torch's thread count and random numbers belong to the whole process, and so to lmexp's caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_turn = threading.RLock()


@contextmanager
def isolated(threads: int = 1) -> Iterator[None]:
    """Have torch alone, and leave it as it was. One thread is faster on a small model, and sums
    in the same order whatever `workers` is."""
    with _turn, torch.random.fork_rng(devices=[]):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def seed(number: int, device: str = "cpu") -> None:
    """torch.manual_seed visits every kind of device, which takes as long as a small step."""
    torch.default_generator.manual_seed(number)
    if device != "cpu":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(number)

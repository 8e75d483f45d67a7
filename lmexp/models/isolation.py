"""torch's thread count and random numbers belong to the whole process, and so to lmexp's caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_turn = threading.RLock()


@contextmanager
def isolated() -> Iterator[None]:
    """Have torch alone, on one thread, and leave it as it was. One thread is faster at these
    sizes, and sums in the same order whatever `workers` is."""
    with _turn, torch.random.fork_rng(devices=[]):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def seed(number: int, device: str = "cpu") -> None:
    """torch.manual_seed visits every kind of device, which takes as long as a small step."""
    torch.default_generator.manual_seed(number)
    if device != "cpu":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(number)

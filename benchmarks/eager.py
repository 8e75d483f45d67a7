"""The loop that anyone would write: the baseline. It shares no code with lmexp.

As a script, it trains the headline's four models in turn.
"""

import random
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

NAMES = Path(__file__).parents[1] / "lmexp" / "data" / "names.txt"
Examples = tuple[Tensor, Tensor]


def splits(block_size: int, device: str = "cpu") -> list[Examples]:
    words = NAMES.read_text().split()
    random.Random(42).shuffle(words)
    a, b = int(0.8 * len(words)), int(0.9 * len(words))
    found = []
    for part in (words[:a], words[a:b]):
        rows = []
        for word in part:
            tokens = [0] * block_size + [ord(c) - 96 for c in word] + [0]
            rows += [tokens[i : i + block_size + 1] for i in range(len(word) + 1)]
        table = torch.tensor(rows, device=device)
        found.append((table[:, :-1].contiguous(), table[:, -1].contiguous()))
    return found


def init(
    block_size: int, emb_dim: int = 10, hidden: int = 200, device: str = "cpu"
) -> list[Tensor]:
    inputs = block_size * emb_dim
    shapes = [(27, emb_dim), (inputs, hidden), (hidden,), (hidden, 27), (27,)]
    scales = [1, 5 / 3 / inputs**0.5, 0.01, 0.01, 0]
    return [
        (torch.randn(shape, device=device) * scale).requires_grad_()
        for shape, scale in zip(shapes, scales, strict=True)
    ]


def loss(p: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    C, W1, b1, W2, b2 = p
    return F.cross_entropy(torch.tanh(C[x].flatten(1) @ W1 + b1) @ W2 + b2, y)


def train(
    p: list[Tensor], examples: Examples, steps: int, log: Callable[[int, float], None] | None = None
) -> None:
    x, y = examples
    for step in range(steps):
        batch = torch.randint(len(x), (32,), device=x.device)
        value = loss(p, x[batch], y[batch])
        for tensor in p:
            tensor.grad = None
        value.backward()
        with torch.no_grad():
            for tensor in p:
                tensor -= (0.1 if step < steps // 2 else 0.01) * tensor.grad
        if log and step % (steps // 100) == 0:
            log(step, value.item())


def run(
    block_size: int, steps: int, log: Callable[[int, float], None] | None = None
) -> list[float]:
    """Train NLL and validation NLL."""
    torch.set_num_threads(1)
    p, both = init(block_size), splits(block_size)
    train(p, both[0], steps, log)
    with torch.no_grad():
        return [loss(p, *examples).item() for examples in both]


if __name__ == "__main__":
    for size in (2, 3, 5, 8):
        print(size, run(size, 20_000))

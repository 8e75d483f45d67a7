"""The loop that anyone would write: the baseline. It shares no code with lmexp.

`python -m benchmarks.rivals.eager NAMES STEPS` trains the headline's four models in turn.
"""

import random
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

VOCAB = 27  # the boundary, which is 0, and the letters a to z
BATCH = 32
Examples = tuple[Tensor, Tensor]  # the contexts and their targets
Log = Callable[[int, float], None]  # it takes the step and its loss


def split_words(names: Path) -> list[list[list[int]]]:
    """Return the training words and the validation words, each word as its letters' numbers."""
    words = names.read_text().split()
    random.Random(42).shuffle(words)
    train_end = int(0.8 * len(words))
    val_end = int(0.9 * len(words))
    encoded = [[ord(letter) - ord("a") + 1 for letter in word] for word in words[:val_end]]
    return [encoded[:train_end], encoded[train_end:]]


def splits(names: Path, block_size: int, device: str = "cpu") -> list[Examples]:
    """Return the training examples and the validation examples."""
    examples = []
    for words in split_words(names):
        rows = []
        for word in words:
            tokens = [0] * block_size + word + [0]
            rows += [tokens[start : start + block_size + 1] for start in range(len(word) + 1)]
        table = torch.tensor(rows, device=device)
        examples.append((table[:, :-1].contiguous(), table[:, -1].contiguous()))
    return examples


def init(
    block_size: int, emb_dim: int = 10, hidden: int = 200, device: str = "cpu"
) -> list[Tensor]:
    inputs = block_size * emb_dim
    shapes = [(VOCAB, emb_dim), (inputs, hidden), (hidden,), (hidden, VOCAB), (VOCAB,)]
    scales = [1, 5 / 3 / inputs**0.5, 0.01, 0.01, 0]
    return [
        (torch.randn(shape, device=device) * scale).requires_grad_()
        for shape, scale in zip(shapes, scales, strict=True)
    ]


def loss(parameters: list[Tensor], contexts: Tensor, targets: Tensor) -> Tensor:
    C, W1, b1, W2, b2 = parameters
    hidden = torch.tanh(C[contexts].flatten(1) @ W1 + b1)
    return F.cross_entropy(hidden @ W2 + b2, targets)


def train(parameters: list[Tensor], examples: Examples, steps: int, log: Log | None = None) -> None:
    contexts, targets = examples
    log_every = max(1, steps // 100)
    for step in range(steps):
        batch = torch.randint(len(contexts), (BATCH,), device=contexts.device)
        batch_loss = loss(parameters, contexts[batch], targets[batch])
        for tensor in parameters:
            tensor.grad = None
        batch_loss.backward()
        rate = 0.1 if step < steps // 2 else 0.01
        with torch.no_grad():
            for tensor in parameters:
                tensor -= rate * tensor.grad
        if log and step % log_every == 0:
            log(step, batch_loss.item())


def run(names: Path, block_size: int, steps: int, log: Log | None = None) -> dict[str, float]:
    torch.set_num_threads(1)
    parameters = init(block_size)
    training, validation = splits(names, block_size)
    train(parameters, training, steps, log)
    with torch.no_grad():
        return {
            "train/nll": loss(parameters, *training).item(),
            "val/nll": loss(parameters, *validation).item(),
        }


if __name__ == "__main__":
    for size in (2, 3, 5, 8):
        print(size, run(Path(sys.argv[1]), size, int(sys.argv[2])))

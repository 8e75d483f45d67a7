"""A plain script with the shape and defaults of makemore's transformer: the baseline.

It trains on one thread until the validation loss reaches the goal or the time is up, and prints
that loss and the seconds spent on training steps.
"""

import argparse
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.rivals.eager import BATCH, VOCAB, split_words

WIDTH = 64
PADDING = -1


class Transformer(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(4)
        )
        self.characters = nn.Embedding(VOCAB, WIDTH)
        self.places = nn.Embedding(length, WIDTH)
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB, bias=False))
        self.mask = nn.Transformer.generate_square_subsequent_mask(length)

    def loss(self, targets: Tensor) -> Tensor:
        inputs = F.pad(targets.clamp(min=0), (1, -1))  # shifted right, behind a boundary
        hidden = self.characters(inputs) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        logits = self.head(hidden).flatten(0, 1)
        return F.cross_entropy(logits, targets.flatten(), ignore_index=PADDING)


def padded(words: list[list[int]], length: int) -> Tensor:
    ended = [[*word, 0] for word in words]
    return torch.tensor([word + [PADDING] * (length - len(word)) for word in ended])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="the word list")
    parser.add_argument("goal", type=float, help="the validation loss to reach")
    parser.add_argument("limit", type=float, help="the seconds after which it gives up")
    parser.add_argument("steps", type=int, help="the steps between two evaluations")
    options = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    length = max(map(len, options.names.read_text().split())) + 1
    train, val = (padded(words, length) for words in split_words(options.names))
    model = Transformer(length)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-4, (0.9, 0.99), weight_decay=0.01)

    seconds = 0.0
    while True:
        began = time.perf_counter()
        for _ in range(options.steps):
            optimizer.zero_grad()
            batch = torch.randint(len(train), (BATCH,))
            model.loss(train[batch]).backward()
            optimizer.step()
        seconds += time.perf_counter() - began
        with torch.no_grad():
            val_loss = model.loss(val).item()
        if val_loss <= options.goal or seconds >= options.limit:
            break
    print(val_loss, seconds)


if __name__ == "__main__":
    main()

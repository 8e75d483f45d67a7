"""The loop that anyone would write for a module: each rate on each seed in turn, scored once."""

import argparse
import inspect
import random
import runpy
from collections import defaultdict
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.rivals import eager
from benchmarks.rivals.eager import BATCH, VOCAB, Examples

SCORING_BATCH = 1024


def by_length(words: list[list[int]]) -> list[Examples]:
    """Group whole words by their length, so that a sequence model's batches need no padding."""
    rows = defaultdict(list)
    for word in words:
        rows[len(word)].append([0, *word, 0])
    tables = [torch.tensor(same_length) for same_length in rows.values()]
    return [(table[:, :-1], table[:, 1:]) for table in tables]


def load(names: Path, model_class: type) -> list[list[Examples]]:
    """Return the tables of training examples, and those of validation examples."""
    if getattr(model_class, "sequence", False):
        return [by_length(words) for words in eager.split_words(names)]
    block_size = inspect.signature(model_class).parameters["block_size"].default
    return [[examples] for examples in eager.splits(names, block_size)]


def loss(module: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(module(inputs).flatten(0, -2), targets.flatten())


def train(
    module: nn.Module, optimizer: torch.optim.Optimizer, tables: list[Examples], steps: int
) -> None:
    tokens = [targets.numel() for _, targets in tables]
    for inputs, targets in random.choices(tables, tokens, k=steps):
        tokens_in_a_row = targets.numel() // len(targets)
        batch = torch.randint(len(inputs), (round(BATCH / tokens_in_a_row),))
        optimizer.zero_grad()
        loss(module, inputs[batch], targets[batch]).backward()
        optimizer.step()


@torch.no_grad()
def score(module: nn.Module, tables: list[Examples]) -> None:
    """Do the work of an exact evaluation. Only its time matters."""
    module.eval()
    for inputs, targets in tables:
        for batch in zip(inputs.split(SCORING_BATCH), targets.split(SCORING_BATCH), strict=True):
            loss(module, *batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="the word list")
    parser.add_argument("model", help="a file that defines Model")
    parser.add_argument("optimizer", help="a class in torch.optim")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seeds", type=int, required=True)
    parser.add_argument("--rates", type=float, nargs="+", required=True)
    parser.add_argument("--compile", metavar="BACKEND", help="train through torch.compile")
    options = parser.parse_args()

    torch.set_num_threads(1)
    model_class = runpy.run_path(options.model)["Model"]
    optimizer_class = getattr(torch.optim, options.optimizer)
    training, validation = load(options.names, model_class)
    for rate in options.rates:
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            module = model_class(vocab=VOCAB)
            optimizer = optimizer_class(module.parameters(), rate)
            trained = torch.compile(module, backend=options.compile) if options.compile else module
            train(trained, optimizer, training, options.steps)
            score(module, training + validation)


if __name__ == "__main__":
    main()

"""The loop that anyone would write for a module: 4 rates by 4 seeds, in turn, each scored once.

Its arguments are the model's file, the optimizer, the steps and the lowest rate. With `compiled`
after them, the module goes through torch.compile.
"""

import inspect
import random
import runpy
import sys

import torch
from torch.nn import functional as F

from benchmarks import eager

BATCH = 32


def words() -> list[list[torch.Tensor]]:
    """For a sequence model: each split's words, as one table for each length."""
    every = eager.NAMES.read_text().split()
    random.Random(42).shuffle(every)
    a, b = int(0.8 * len(every)), int(0.9 * len(every))
    found = []
    for part in (every[:a], every[a:b]):
        rows: dict[int, list[list[int]]] = {}
        for word in part:
            rows.setdefault(len(word), []).append([0, *(ord(c) - 96 for c in word), 0])
        found.append([torch.tensor(same) for same in rows.values()])
    return found


def main(path: str, name: str, steps: str, lowest: str, compiled: str = "") -> None:
    torch.set_num_threads(1)
    kind = runpy.run_path(path)["Model"]
    if sequence := getattr(kind, "sequence", False):
        splits = [[(table[:, :-1], table[:, 1:]) for table in split] for split in words()]
    else:
        size = inspect.signature(kind).parameters["block_size"].default
        splits = [[examples] for examples in eager.splits(size)]
    sizes = [y.numel() for _, y in splits[0]]
    for run in range(16):
        torch.manual_seed(run % 4)
        module = kind(vocab=27)
        rate = float(lowest) * 2 ** (run // 4)
        optimizer = getattr(torch.optim, name)(module.parameters(), rate)
        forward = torch.compile(module) if compiled else module
        for x, y in random.choices(splits[0], sizes, k=int(steps)):
            batch = torch.randint(len(x), (round(BATCH / x.shape[1]) if sequence else BATCH,))
            optimizer.zero_grad()
            F.cross_entropy(forward(x[batch]).flatten(0, -2), y[batch].flatten()).backward()
            optimizer.step()
        with torch.no_grad():
            for x, y in (examples for split in splits for examples in split):
                for some, wanted in zip(x.split(1024), y.split(1024), strict=True):
                    F.cross_entropy(module.eval()(some).flatten(0, -2), wanted.flatten())


if __name__ == "__main__":
    main(*sys.argv[1:])

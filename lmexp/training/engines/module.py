"""The engine for every family that is a torch module."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lmexp.data.batches import Sequences, windows
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.family import FileSpec, Weights
from lmexp.models.network import Network
from lmexp.parts import isolation
from lmexp.parts.loading import blamed
from lmexp.training.autograd import descend
from lmexp.training.engine import Measure, draws, weights_of
from lmexp.training.optimizers import OPTIMIZERS

CHUNK_SECONDS = 0.3


class ModuleEngine:
    threads = 1

    def __init__(self, spec: FileSpec, data: Dataset, device: str) -> None:
        self.spec, self.data, self.device = spec, data, device
        self.network = Network(spec.source, spec.own(), data.vocab, spec.seed, device)
        self.module = self.network.module
        self.chunk = 2  # until its steps have been timed
        with isolation.isolated():  # a lazy layer makes its weights at the first call
            isolation.seed(spec.seed, device)
            self.network.next_log_probs(np.zeros((2, 0), int))
        self.trained: dict[str, Tensor] = {
            name: p for name, p in self.module.named_parameters() if p.requires_grad
        }
        self.slots = {
            f"{slot}/{name}": torch.zeros_like(p)
            for slot in OPTIMIZERS[spec.optimizer].slots
            for name, p in self.trained.items()
        }
        self.draws_more = any("random" in text for text in spec.source.files.values())
        self.decay = torch.tensor(spec.weight_decay) if spec.weight_decay else None
        self.rows = (
            Sequences(data, "train", self.network.block_size) if self.network.sequence else None
        )

    def _batches(self, start: int, steps: int) -> Iterator[tuple[Array, Array, float, int]]:
        """Each step's inputs, targets, expected number of targets, and seed for torch."""
        index, keys = draws(self.spec, self.data, start, steps)
        for step, examples, key in zip(range(start, start + steps), index, keys, strict=True):
            if self.rows is None:  # the MLP's own batches, which makes a comparison with it sharper
                train = windows(self.data, "train", self.network.block_size)
                yield *train.examples(examples), len(examples), int(key[0])
            else:
                batch, expected = self.rows.draw(self.spec.seed, step, self.spec.batch_size)
                yield batch.inputs, batch.targets, expected, int(key[0])

    @torch.enable_grad()
    def advance(self, start: int, rates: Array) -> Array:
        lrs = torch.tensor(rates[0], dtype=torch.float32, device=self.device)
        steps = torch.arange(len(lrs), dtype=torch.float32, device=self.device) + (start + 1)
        batches = [  # drawn together, which is quicker than between the steps
            (self.network.indices(inputs), self.network.indices(targets.ravel()), count, seed)
            for inputs, targets, count, seed in self._batches(start, len(lrs))
        ]
        losses, began = [], time.monotonic()
        self.module.train()
        self.network.threads = self.threads
        with (
            isolation.isolated(self.threads, self.network.dtype),
            blamed(self.spec.source, " in training"),
        ):
            for (inputs, targets, count, seed), lr, step in zip(batches, lrs, steps, strict=True):
                isolation.seed(seed, self.device, self.draws_more)  # so that it resumes exactly
                logits = self.network.logits(inputs).flatten(0, -2)
                loss = F.cross_entropy(logits, targets, reduction="sum") / count
                descend(loss, self.trained, self.slots, lr, self.decay, step, self.spec)
                losses.append(loss.detach())
        self.module.eval()
        self.chunk = int(np.clip(CHUNK_SECONDS * len(lrs) / (time.monotonic() - began), 1, 100))
        return torch.stack(losses).cpu().numpy()[None]

    def example_nll(self, split: Split) -> list[Array]:
        return [self.network.token_nll(self.data, split)]

    def mean_nll(self, split: Split) -> Array:
        return np.array([self.data.mean(self.network.token_nll(self.data, split), split)])

    def probe_nll(self, size: int) -> float:
        return float(self.network.token_nll(self.data.sample(size), "train").mean())

    def next_log_probs(self, run: int, prefixes: Array) -> Array:
        return self.network.next_log_probs(prefixes, self.data.is_text)

    def watch(self) -> Measure:
        before = {name: p.detach().clone() for name, p in self.trained.items()}

        @isolation.isolated()
        @torch.no_grad()
        def measure() -> dict[str, Array]:
            ratios = {n: (self.trained[n] - old).norm() / old.norm() for n, old in before.items()}
            return {f"update_ratio_{n}": np.array([float(ratio)]) for n, ratio in ratios.items()}

        return measure

    def states(self) -> list[Weights]:
        tensors = self.module.state_dict() | self.slots
        return [{name: t.detach().cpu().numpy().copy() for name, t in tensors.items()}]

    def load(self, state: Weights) -> None:
        self.network.load(weights_of(state))
        for name in self.slots.keys() & state.keys():
            self.slots[name].copy_(torch.tensor(state[name]))

"""Training by torch autograd: every option, on any device. The other engines answer to it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lmexp.data.batches import windows
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.family import Weights
from lmexp.models.mlp import definition
from lmexp.models.mlp.family import MlpSpec, is_trained, step_flops
from lmexp.models.mlp.loss import loss as batch_loss
from lmexp.parts.isolation import isolated
from lmexp.training.autograd import descend
from lmexp.training.engine import Measure, draws
from lmexp.training.engines.mlp.base import MlpEngine


class Reference(MlpEngine):
    @isolated()
    def __init__(
        self, specs: Sequence[MlpSpec], data: Dataset, device: str, states: list[Weights]
    ) -> None:
        (self.spec,), (state,) = specs, states
        self.specs, self.data, self.device = specs, data, device
        self.train = windows(data, "train", self.spec.block_size)
        self.state = {name: torch.tensor(value, device=device) for name, value in state.items()}
        self.p = {name: value for name, value in self.state.items() if "/" not in name}
        self.trained = {n: p.requires_grad_() for n, p in self.p.items() if is_trained(n)}
        self.decay = torch.tensor(self.spec.weight_decay) if self.spec.weight_decay else None
        self.chunk = int(np.clip(10**10 // step_flops(self.spec, data.vocab), 1, 250))
        self.eval_rows = max(16, 2**18 // max(self.spec.n_hidden, data.vocab))

    def _indices(self, array: Array) -> Tensor:
        return torch.tensor(array.astype(np.int64), device=self.device)

    def _update(self, loss: Tensor, lr: Tensor, step: Tensor) -> None:
        self.grads = descend(loss, self.trained, self.state, lr, self.decay, step, self.spec)

    @isolated()
    @torch.enable_grad()
    def advance(self, start: int, rates: Array) -> Array:
        index, keys = draws(self.spec, self.data, start, rates.shape[1])
        contexts, targets, noise = map(self._indices, (*self.train.examples(index), keys))
        lrs = torch.tensor(rates[0], dtype=torch.float32, device=self.device)
        steps = torch.arange(len(lrs), dtype=torch.float32, device=self.device) + (start + 1)
        losses = []
        for context, target, key, lr, step in zip(
            contexts, targets, noise, lrs, steps, strict=True
        ):
            loss = batch_loss(self.p, context, target, key, self.spec)
            self._update(loss, lr, step)
            losses.append(loss.detach())
        return torch.stack(losses).cpu().numpy()[None]

    @isolated()
    @torch.no_grad()
    def nll(self, runs: list[int], contexts: Array, row: Array, target: Array) -> Tensor:
        scores = definition.logits(self.p, self._indices(contexts), self.spec).log_softmax(1)
        return -scores[self._indices(row), self._indices(target)][None]

    @isolated()
    @torch.no_grad()
    def hidden(self, contexts: Array) -> list[Tensor]:
        return [h[None] for h in definition.layers(self.p, self._indices(contexts), self.spec)[1:]]

    @isolated()
    def mean_nll(self, split: Split) -> Array:
        return super().mean_nll(split)

    @isolated()
    def watch(self) -> Measure:
        return isolated()(super().watch())

    def weight(self, name: str) -> Tensor:
        return self.p[name].detach().clone()[None]

    def gradient(self, name: str) -> Tensor:
        return self.grads[name][None]

    @torch.no_grad()
    def load(self, state: Weights) -> None:
        for name, value in state.items():
            self.state[name].copy_(torch.tensor(value))

    @isolated()
    def states(self) -> list[Weights]:
        return [{name: t.detach().cpu().numpy().copy() for name, t in self.state.items()}]

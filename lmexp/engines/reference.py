"""Training by torch autograd: every option, on any device. The other engines answer to it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lmexp.data.dataset import Array, Dataset
from lmexp.data.windows import windows
from lmexp.engines.base import draws
from lmexp.model import mlp
from lmexp.model.optimizers import OPTIMIZERS
from lmexp.model.weights import Weights, is_trained, step_flops
from lmexp.spec import RunSpec


class Reference:
    def __init__(
        self, specs: Sequence[RunSpec], data: Dataset, device: str, states: list[Weights]
    ) -> None:
        # One thread is faster at these sizes, and sums in the same order whatever `workers` is.
        torch.set_num_threads(1)
        (self.spec,), (state,) = specs, states
        self.device = device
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
        """One optimizer step. `lr` is a scalar, or holds one rate per run of a stack."""
        optimizer = OPTIMIZERS[self.spec.optimizer]
        grads = torch.autograd.grad(loss, list(self.trained.values()), materialize_grads=True)
        self.grads = dict(zip(self.trained, grads, strict=True))
        with torch.no_grad():
            shrink = None if self.decay is None else 1 - lr * self.decay
            for name, p in self.trained.items():
                per_run = (-1,) + (1,) * (p.ndim - 1)
                if shrink is not None:
                    p.mul_(shrink.view(per_run))
                slots = [self.state[f"{slot}/{name}"] for slot in optimizer.slots]
                optimizer.update(p, self.grads[name], slots, lr.view(per_run), step, self.spec)

    def advance(self, start: int, rates: Array) -> Array:
        index, keys = draws(self.spec, len(self.train.pair), start, rates.shape[1])
        contexts, targets, noise = map(self._indices, (*self.train.examples(index), keys))
        lrs = torch.tensor(rates[0], dtype=torch.float32, device=self.device)
        steps = torch.arange(len(lrs), dtype=torch.float32, device=self.device) + (start + 1)
        losses = []
        for context, target, key, lr, step in zip(
            contexts, targets, noise, lrs, steps, strict=True
        ):
            loss = mlp.loss(self.p, context, target, key, self.spec)
            self._update(loss, lr, step)
            losses.append(loss.detach())
        return torch.stack(losses).cpu().numpy()[None]

    @torch.no_grad()
    def nll(self, runs: list[int], contexts: Array, row: Array, target: Array) -> Tensor:
        scores = mlp.logits(self.p, self._indices(contexts), self.spec).log_softmax(1)
        return -scores[self._indices(row), self._indices(target)][None]

    @torch.no_grad()
    def hidden(self, contexts: Array) -> list[Tensor]:
        return [h[None] for h in mlp.layers(self.p, self._indices(contexts), self.spec)[1:]]

    def weight(self, name: str) -> Tensor:
        return self.p[name].detach().clone()[None]

    def gradient(self, name: str) -> Tensor:
        return self.grads[name][None]

    def states(self) -> list[Weights]:
        return [{name: t.detach().cpu().numpy().copy() for name, t in self.state.items()}]

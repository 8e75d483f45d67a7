"""Runs that differ only in seed, rate and decay, as one model under vmap. A small model's step is
nearly all overhead, so the whole step is recorded once, and then replayed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

from lmexp.data.batches import windows
from lmexp.data.dataset import Array
from lmexp.models.network import logits_in
from lmexp.parts.isolation import isolated
from lmexp.training.engine import Numbers, draws
from lmexp.training.engines.module import ModuleEngine
from lmexp.training.engines.updates import BuiltIn, Tensors, descend


def _tensors(member: ModuleEngine) -> tuple[Tensors, Tensors, Tensors]:
    """Those that are trained, the module's others, and the optimizer's."""
    assert isinstance(member.update, BuiltIn)
    every = dict([*member.module.named_parameters(), *member.module.named_buffers()])
    others = {name: tensor for name, tensor in every.items() if name not in member.trained}
    return member.trained, others, member.update.slots


class Stack:
    """The members' tensors become views of its own, so each still scores and saves itself."""

    chunk = 100

    def __init__(self, members: Sequence[ModuleEngine]) -> None:
        self.members, self.first = members, members[0]
        self.tensors: list[Tensors] = []
        for kind in zip(*map(_tensors, members), strict=True):
            self.tensors.append({k: torch.stack([own[k].data for own in kind]) for k in kind[0]})
            for place, own in enumerate(kind):
                for name, tensor in own.items():
                    tensor.data = self.tensors[-1][name][place]
        decays = [member.spec.weight_decay for member in members]
        self.decay = torch.tensor(decays, device=self.first.device) if any(decays) else None
        self.recorded: Callable[..., Any] | None = None

    def _step(
        self, tensors: list[Tensors], lr: Tensor, step: Tensor, targets: Tensor, *inputs: Tensor
    ) -> tuple[Tensor, Tensors]:
        def forward(own: Tensors, *inputs: Tensor) -> Tensor:
            return logits_in(functional_call(self.first.module, own, inputs))

        trained = {name: tensor.detach().requires_grad_() for name, tensor in tensors[0].items()}
        logits = vmap(forward)(trained | tensors[1], *inputs).flatten(0, -2)
        each = F.cross_entropy(logits, targets.flatten(), reduction="none")
        losses = each.view_as(targets).mean(1)
        grads = descend(losses.sum(), trained, tensors[2], lr, self.decay, step, self.first.spec)
        return losses.detach(), grads

    def advance(self, start: int, rates: Array) -> list[Numbers]:
        """`rates` is [members, steps]."""
        first, count = self.first, rates.shape[1]
        drawn = np.array([draws(m.spec, m.data, start, count) for m in self.members])
        index, keys = drawn.transpose(1, 2, 0, 3)  # each [steps, members, batch_size]
        contexts, targets = windows(first.data, "train", first.network.block_size).examples(index)
        batches = map(first.network.indices, [targets, contexts, *[keys] * first.keyed])
        lrs = torch.tensor(rates.T, dtype=torch.float32, device=first.device).contiguous()
        steps = torch.arange(count, dtype=torch.float32, device=first.device) + (start + 1)
        losses = []
        with isolated(1, first.network.dtype):
            for given in zip(lrs, steps[:, None].expand_as(lrs), *batches, strict=True):
                self.recorded = self.recorded or self._record(given)
                loss, grads = self.recorded(self.tensors, *given)
                losses.append(loss)
        for place, member in enumerate(self.members):
            member.grads = {name: grad[place] for name, grad in grads.items()}
        return [{"batch_loss": own} for own in torch.stack(losses, 1).cpu().numpy()]

    @torch.enable_grad()
    def _record(self, given: tuple[Tensor, ...]) -> Callable[..., Any]:
        spare = [{name: tensor.clone() for name, tensor in kind.items()} for kind in self.tensors]
        self.first.module.train()
        try:
            return make_fx(lambda *arguments: self._step(*arguments))(spare, *given)
        finally:
            self.first.module.eval()

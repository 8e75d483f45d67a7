"""From a batch's loss to new weights: by an optimizer that is built in, or by the user's."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from lmexp.models.family import Weights
from lmexp.parts.loading import PartError, blamed
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import ADAM_EPS, CLIP_EPS, SLOTS

Tensors = dict[str, Tensor]
Slots = Sequence[Tensor]
_NUMBERS = int, float


def arrays(tensors: Tensors) -> Weights:
    widened = {k: t.float() if t.dtype == torch.bfloat16 else t for k, t in tensors.items()}
    return {name: t.detach().to_dense().cpu().numpy().copy() for name, t in widened.items()}


def adamw(p: Tensor, grad: Tensor, slots: Slots, lr: Tensor, step: Tensor, spec: RunSpec) -> None:
    mean, square = slots
    mean.lerp_(grad, 1 - spec.beta1)
    square.mul_(spec.beta2).addcmul_(grad, grad, value=1 - spec.beta2)
    taken = step if step.ndim else float(step)  # which is quicker, but cannot be recorded
    root = (1 - spec.beta2**taken) ** 0.5
    rate = lr * (root / (1 - spec.beta1**taken))
    p.addcmul_(mean / square.sqrt().add_(ADAM_EPS * root), rate, value=-1)


@torch.no_grad()
def descend(
    trained: Iterable[Tensor],
    grads: Sequence[Tensor],
    slots: Sequence[Slots],
    lr: Tensor,
    decay: Tensor | None,
    step: Tensor,
    spec: RunSpec,
) -> Sequence[Tensor]:
    """Returns the clipped gradients. `lr`, `decay` and `step` (from 1) are scalars, or columns for
    a stack, which has one tensor with a row for each run."""
    if spec.grad_clip is not None:
        norms = torch.stack([g.norm(dim=1, keepdim=True) if lr.ndim else g.norm() for g in grads])
        scale = (spec.grad_clip / (norms.norm(dim=0) + CLIP_EPS)).clamp(max=1)
        grads = [grad * scale for grad in grads]
    shrink = None if decay is None else 1 - lr * decay
    for p, grad, own in zip(trained, grads, slots, strict=True):
        if shrink is not None:
            p.mul_(shrink)
        if spec.optimizer == "adamw":
            adamw(p, grad, own, lr, step, spec)
        else:
            p.addcmul_(grad, lr, value=-1)
    return grads


class BuiltIn:
    def __init__(self, spec: RunSpec, trained: Tensors) -> None:
        self.spec, self.trained = spec, trained
        self.decay = torch.tensor(spec.weight_decay) if spec.weight_decay else None
        names = SLOTS[spec.optimizer]
        self.slots = [{f"{s}/{k}": torch.zeros_like(p) for k, p in trained.items()} for s in names]

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        trained = list(self.trained.values())
        grads = torch.autograd.grad(loss, trained, materialize_grads=True)
        slots = [*zip(*(kind.values() for kind in self.slots), strict=True)] or [()] * len(grads)
        clipped = descend(trained, grads, slots, lr, self.decay, number, self.spec)
        return dict(zip(self.trained, clipped, strict=True))

    def switch(self, training: bool) -> None:
        pass

    def state(self) -> Weights:
        return arrays({name: slot for kind in self.slots for name, slot in kind.items()})

    def load(self, state: Weights) -> None:
        for kind in self.slots:
            for name in kind.keys() & state.keys():
                kind[name].copy_(torch.tensor(state[name]))


class Theirs:
    """Every group's rate follows the schedule, in proportion to the one that it was given."""

    def __init__(
        self, spec: RunSpec, trained: Tensors, part: Part, module: nn.Module, vocab: int
    ) -> None:
        self.spec, self.trained, self.source = spec, trained, part.source
        self.peak = spec.lr if spec.lr != "auto" else float(part.defaults().get("lr") or 1)
        with blamed(part.source):
            made = part.load(**dict(spec) | {"lr": self.peak, "vocab": vocab})(module)
        self.every: list[Any] = list(made) if isinstance(made, list | tuple) else [made]
        for optimizer in self.every or [None]:
            name = f"{part.source.path}: {type(optimizer).__name__}"
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise PartError(
                    f"{name} is no optimizer. Return one of torch's, or a list of them."
                )
            if isinstance(optimizer, torch.optim.LBFGS):
                raise PartError(f"{name} needs the same batch many times over. Choose another.")
        groups = [group for optimizer in self.every for group in optimizer.param_groups]
        self.shares = [float(group.get("lr") or 0) / self.peak for group in groups]
        # A file that does not ask for weight_decay gets lmexp's, and then none of its own.
        self.decay = 0 if part.takes("weight_decay") else spec.weight_decay
        for group in groups if self.decay else ():
            group.update({"weight_decay": 0.0} if "weight_decay" in group else {})
        self.inner: Tensors = {}  # a schedule-free optimizer's weights, as it trains them

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        for p in self.trained.values():
            p.grad = None
        loss.backward()
        if self.spec.grad_clip is not None:
            nn.utils.clip_grad_norm_(self.trained.values(), self.spec.grad_clip)
        groups = (group for optimizer in self.every for group in optimizer.param_groups)
        for group, share in zip(groups, self.shares, strict=True):
            group["lr"] = share * float(lr)
            for p in group["params"] if self.decay else ():
                p.data.mul_(1 - group["lr"] * self.decay * p.requires_grad)
        with blamed(self.source, " in a step"):
            for optimizer in self.every:
                optimizer.step()
        return {name: p.grad for name, p in self.trained.items() if p.grad is not None}

    def switch(self, training: bool) -> None:
        """Going there and back rounds the weights, so the exact ones are put aside."""
        modal = [o for o in self.every if hasattr(o, "train") and hasattr(o, "eval")]
        if modal and not training:
            self.inner = {name: p.detach().clone() for name, p in self.trained.items()}
        with blamed(self.source):
            for optimizer in modal:
                optimizer.train() if training else optimizer.eval()
        for name, exact in self.inner.items() if training else ():
            self.trained[name].data.copy_(exact)

    def state(self) -> Weights:
        """Tensors under their own names, and all else as JSON."""
        numbers = [{k: v for k, v in vars(o).items() if type(v) in _NUMBERS} for o in self.every]
        states = [optimizer.state_dict() for optimizer in self.every]
        leaves, shape = pytree.tree_flatten([states, numbers, self.inner])
        tensors = {f"optimizer/{i}": v for i, v in enumerate(leaves) if isinstance(v, Tensor)}
        rest = [str(leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        with blamed(self.source, " as its optimizer was saved, which takes tensors and numbers"):
            tree = json.dumps([pytree.treespec_dumps(shape), rest]).encode()
        return arrays(tensors) | {"optimizer/tree": np.frombuffer(tree, np.uint8)}

    def load(self, state: Weights) -> None:
        if "optimizer/tree" not in state:
            return
        shape, leaves = json.loads(state["optimizer/tree"].tobytes())
        for i in (i for i in range(len(leaves)) if f"optimizer/{i}" in state):
            leaves[i] = torch.tensor(state[f"optimizer/{i}"]).to(getattr(torch, leaves[i][6:]))
        states, numbers, self.inner = pytree.tree_unflatten(leaves, pytree.treespec_loads(shape))
        for optimizer, own, counted in zip(self.every, states, numbers, strict=True):
            optimizer.load_state_dict(own)
            vars(optimizer).update(counted)

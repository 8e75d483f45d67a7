"""Drives the optimizers that a file in ./optimizers makes, and saves them without pickling."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from lmexp.models.family import Weights
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec
from lmexp.training.engines.tensors import Tensors, arrays

TREE = "optimizer/tree"  # the name in a state of all that is no tensor, as the bytes of JSON


class FileOptimizer:
    """Each group's rate follows the schedule, in proportion to the rate that the file gave it."""

    def __init__(
        self, spec: RunSpec, trained: Tensors, part: Part, module: nn.Module, vocab: int
    ) -> None:
        self.spec = spec
        self.trained = trained
        self.source = part.source
        peak_lr = float(part.defaults().get("lr") or 1) if spec.lr == "auto" else spec.lr
        offered = dict(spec) | {"lr": peak_lr, "vocab": vocab}
        with blamed(part.source):
            made = part.load(**offered)(module)
        self.optimizers = self._checked(made)
        self.lr_shares = [float(group.get("lr") or 0) / peak_lr for group in self._groups()]

        # A file that does not ask for weight_decay gets lmexp's, and then none of its own.
        self.decay = 0 if part.takes("weight_decay") else spec.weight_decay
        for group in self._groups():
            if self.decay and "weight_decay" in group:
                group["weight_decay"] = 0.0

        # A schedule-free optimizer trains other weights than those that are scored.
        self.schedule_free = [
            optimizer
            for optimizer in self.optimizers
            if hasattr(optimizer, "train") and hasattr(optimizer, "eval")
        ]
        self.training_weights: Tensors = {}

    def _checked(self, made: Any) -> list[Any]:
        """Return what the file's function has made as a list of optimizers, or refuse it."""
        optimizers = list(made) if isinstance(made, list | tuple) and made else [made]
        for optimizer in optimizers:
            name = f"{self.source.path}: {type(optimizer).__name__}"
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise PartError(
                    f"{name} is no optimizer. Return one of torch's, or a list of them."
                )
            if isinstance(optimizer, torch.optim.LBFGS):
                raise PartError(f"{name} needs the same batch many times over. Choose another.")
        return optimizers

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        """Take a step, and return the gradients that it used."""
        for p in self.trained.values():
            p.grad = None
        loss.backward()
        if self.spec.grad_clip is not None:
            nn.utils.clip_grad_norm_(self.trained.values(), self.spec.grad_clip)
        for group, share in zip(self._groups(), self.lr_shares, strict=True):
            group["lr"] = share * float(lr)
            if self.decay:
                self._decay(group)
        with blamed(self.source, " in a step"):
            for optimizer in self.optimizers:
                optimizer.step()
        return {name: p.grad for name, p in self.trained.items() if p.grad is not None}

    def _decay(self, group: dict[str, Any]) -> None:
        for p in group["params"]:
            if p.requires_grad:
                p.data.mul_(1 - group["lr"] * self.decay)

    def train(self) -> None:
        """Put the weights that are trained into the model."""
        with blamed(self.source):
            for optimizer in self.schedule_free:
                optimizer.train()
        for name, exact in self.training_weights.items():
            self.trained[name].data.copy_(exact)

    def eval(self) -> None:
        """Put the weights that are scored into the model."""
        if not self.schedule_free:
            return
        # Going there and back rounds the weights, so the exact ones are put aside.
        self.training_weights = {name: p.detach().clone() for name, p in self.trained.items()}
        with blamed(self.source):
            for optimizer in self.schedule_free:
                optimizer.eval()

    def state(self) -> Weights:
        """Return each tensor of the optimizers under a name of its own, and the rest as JSON."""
        tree = {
            "states": [optimizer.state_dict() for optimizer in self.optimizers],
            "counters": [_counters(optimizer) for optimizer in self.optimizers],
            "training_weights": self.training_weights,
        }
        leaves, structure = pytree.tree_flatten(tree)
        tensors = {}
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                tensors[f"optimizer/{i}"] = leaf
                leaves[i] = str(leaf.dtype).removeprefix("torch.")  # an array may be wider
        with blamed(self.source, " as its optimizer was saved, which takes tensors and numbers"):
            text = json.dumps([pytree.treespec_dumps(structure), leaves])
        return arrays(tensors) | {TREE: np.frombuffer(text.encode(), np.uint8)}

    def load(self, state: Weights) -> None:
        if TREE not in state:  # it holds weights alone
            return
        structure, leaves = json.loads(state[TREE].tobytes())
        for i, leaf in enumerate(leaves):
            if f"optimizer/{i}" in state:
                dtype = getattr(torch, leaf)
                leaves[i] = torch.tensor(state[f"optimizer/{i}"]).to(dtype)
        tree = pytree.tree_unflatten(leaves, pytree.treespec_loads(structure))
        self.training_weights = tree["training_weights"]
        for i, optimizer in enumerate(self.optimizers):
            optimizer.load_state_dict(tree["states"][i])
            vars(optimizer).update(tree["counters"][i])


def _counters(optimizer: object) -> dict[str, float]:
    """Return the numbers that an optimizer keeps as attributes, which its state_dict leaves out."""
    return {name: value for name, value in vars(optimizer).items() if type(value) in (int, float)}

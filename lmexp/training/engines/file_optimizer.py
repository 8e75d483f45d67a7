"""Drives the optimizers that a file in ./optimizers makes, and saves them without pickling."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.utils import _pytree as pytree

from lmexp.models.family import Weights
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.part import Part
from lmexp.parts.schedule_free import is_schedule_free, optimizers_in
from lmexp.settings.spec import RunSpec
from lmexp.terminal import say_once
from lmexp.training.engines.tensors import Tensors, arrays
from lmexp.wording import listed

TREE = "optimizer/tree"  # the name in a state of all that is no tensor, as the bytes of JSON
INTERFACE = ("step", "param_groups", "state_dict", "load_state_dict")
# For these, lr is the size of a step, so a decay of lr * weight_decay is what lmexp's own has.
# Others may take lr as a mere multiplier, or keep copies of the weights that must decay as well.
STEPPING_BY_LR = (
    *(optim.SGD, optim.ASGD, optim.Adagrad, optim.RMSprop, optim.Adafactor, optim.Muon),
    *(optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam, optim.SparseAdam),
)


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

        self.decayed_here: set[int] = set()  # the places of the groups whose weights lmexp decays
        self.hidden_decay = 0.0  # what the optimizers decay by themselves at weight_decay=0
        if not part.takes("weight_decay"):
            self.hidden_decay = max(group.get("weight_decay") or 0 for group in self._groups())
            if spec.weight_decay:
                self._arrange_decay()

        self.schedule_free = [each for each in self.optimizers if is_schedule_free(each)]
        self.training_weights: Tensors = {}  # a schedule-free optimizer's, while it is scored

    def _checked(self, made: Any) -> list[Any]:
        """Return what the file's function has made as a list of optimizers, or refuse it."""
        optimizers = optimizers_in(made)
        for optimizer in optimizers:
            name = f"{self.source.path}: {type(optimizer).__name__}"
            missing = [member for member in INTERFACE if not hasattr(optimizer, member)]
            if missing:
                raise PartError(
                    f"{name} is no optimizer, since it has no {missing[0]}. Return one of torch's, "
                    f"anything else with {listed(INTERFACE)}, or a list of them."
                )
            if isinstance(optimizer, optim.LBFGS):
                raise PartError(f"{name} needs the same batch many times over. Choose another.")
        return optimizers

    def _arrange_decay(self) -> None:
        """See that the weights decay exactly once, although the file does not take weight_decay."""
        first_place = 0
        for optimizer in self.optimizers:
            groups = dict(enumerate(optimizer.param_groups, first_place))
            first_place += len(groups)
            # A file that decays only some groups means to spare the others, such as the biases.
            decaying = {place: g for place, g in groups.items() if g.get("weight_decay")}
            self._arrange_decay_of(optimizer, decaying or groups)

    def _arrange_decay_of(self, optimizer: Any, groups_by_place: dict[int, dict[str, Any]]) -> None:
        groups = groups_by_place.values()
        name = f"{self.source.path}: {type(optimizer).__name__}"
        stepping = getattr(optimizer.step, "__self__", None)  # a wrapper may only pass the call on
        if type(stepping) in STEPPING_BY_LR and not is_schedule_free(optimizer):
            self.decayed_here.update(groups_by_place)
            for group in groups:
                if "weight_decay" in group:
                    group["weight_decay"] = 0.0
        elif all("weight_decay" in group for group in groups):
            say_once(f"{name} is handed weight_decay, and applies it in its own way.")
            for group in groups:
                group["weight_decay"] = self.spec.weight_decay
                if "decoupled_weight_decay" in group:  # torch's Adam would add it to the gradient
                    group["decoupled_weight_decay"] = True
        else:
            raise PartError(
                f"{name} has no weight_decay, and lmexp cannot tell how far its steps go. Take "
                "weight_decay as an argument in the file and apply it there, or set weight_decay=0."
            )

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        """Take a step, and return the gradients that it used."""
        loss.backward()
        if self.spec.grad_clip is not None:
            nn.utils.clip_grad_norm_(self.trained.values(), self.spec.grad_clip)
        rate = float(lr)
        for place, group in enumerate(self._groups()):
            group["lr"] = self.lr_shares[place] * rate
            if place in self.decayed_here:
                self._decay(group)
        with blamed(self.source, " in step(), which lmexp calls with no closure"):
            for optimizer in self.optimizers:
                optimizer.step()
        self._keep_adapted_rates(rate)
        grads = {name: p.grad for name, p in self.trained.items() if p.grad is not None}
        for p in self.trained.values():
            p.grad = None  # no checkpoint has them, so the next step must not find them
        return grads

    def _decay(self, group: dict[str, Any]) -> None:
        shrink = 1 - group["lr"] * self.spec.weight_decay
        for p in group["params"]:
            if p.requires_grad:
                p.data.mul_(shrink)

    def _keep_adapted_rates(self, rate: float) -> None:
        """An optimizer may adapt a group's rate in its step, which the next step must not undo."""
        for place, group in enumerate(self._groups()):
            if rate and group["lr"] != self.lr_shares[place] * rate:
                self.lr_shares[place] = float(group["lr"]) / rate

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
        with blamed(self.source):
            states = [optimizer.state_dict() for optimizer in self.optimizers]
        tree = {
            "states": states,
            "counters": [_counters(optimizer) for optimizer in self.optimizers],
            "lr_shares": self.lr_shares,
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
        self.lr_shares = tree["lr_shares"]
        self.training_weights = tree["training_weights"]
        for i, optimizer in enumerate(self.optimizers):
            with blamed(self.source):
                optimizer.load_state_dict(tree["states"][i])
            vars(optimizer).update(tree["counters"][i])


def _counters(optimizer: object) -> dict[str, float]:
    """Return the numbers that an optimizer keeps as attributes, which its state_dict leaves out."""
    return {
        name: value for name, value in vars(optimizer).items() if type(value) in (bool, int, float)
    }

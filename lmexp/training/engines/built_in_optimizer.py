"""SGD and AdamW in torch, written so that the same code updates one run or a whole stack.

For one run, the rate, the decay and the step's number are scalars. A stack has all its weights in
one tensor with a row for each run, and those three are then columns.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lmexp.models.family import Weights
from lmexp.settings.spec import RunSpec
from lmexp.training.engines.tensors import Tensors, arrays
from lmexp.training.optimizer_constants import ADAM_EPS, CLIP_EPS, SLOTS

Slots = Sequence[Tensor]  # what the optimizer keeps for one parameter


def _adamw(p: Tensor, grad: Tensor, slots: Slots, lr: Tensor, step: Tensor, spec: RunSpec) -> None:
    mean, square = slots
    mean.lerp_(grad, 1 - spec.beta1)
    square.mul_(spec.beta2).addcmul_(grad, grad, value=1 - spec.beta2)
    # A Python number is quicker, but a stack's recorded step would freeze it.
    steps_taken = step if step.ndim else float(step)
    root_correction = (1 - spec.beta2**steps_taken) ** 0.5
    mean_correction = 1 - spec.beta1**steps_taken
    rate = lr * (root_correction / mean_correction)
    denominator = square.sqrt().add_(ADAM_EPS * root_correction)
    p.addcmul_(mean / denominator, rate, value=-1)


def _clipped(grads: Sequence[Tensor], most: float, stacked: bool) -> list[Tensor]:
    norms = [grad.norm(dim=1, keepdim=True) if stacked else grad.norm() for grad in grads]
    total_norm = torch.stack(norms).norm(dim=0)
    scale = (most / (total_norm + CLIP_EPS)).clamp(max=1)
    return [grad * scale for grad in grads]


@torch.no_grad()
def descend(
    parameters: Sequence[Tensor],
    grads: Sequence[Tensor],
    slots: Sequence[Slots],
    lr: Tensor,
    decay: Tensor | None,
    step: Tensor,
    spec: RunSpec,
) -> Sequence[Tensor]:
    """Update the parameters in place, and return the clipped gradients. `step` counts from 1."""
    if spec.grad_clip is not None:
        grads = _clipped(grads, spec.grad_clip, stacked=lr.ndim > 0)
    shrink = None if decay is None else 1 - lr * decay
    for p, grad, p_slots in zip(parameters, grads, slots, strict=True):
        if shrink is not None:
            p.mul_(shrink)
        if spec.optimizer == "adamw":
            _adamw(p, grad, p_slots, lr, step, spec)
        else:
            p.addcmul_(grad, lr, value=-1)
    return grads


class BuiltInOptimizer:
    """optimizer=sgd or optimizer=adamw, for one run."""

    def __init__(self, spec: RunSpec, trained: Tensors) -> None:
        self.spec = spec
        self.trained = trained
        self.decay = torch.tensor(spec.weight_decay) if spec.weight_decay else None
        self.slots: dict[str, Tensors] = {}  # by the slot's name, and then by the parameter's
        for slot in SLOTS[spec.optimizer]:
            self.slots[slot] = {name: torch.zeros_like(p) for name, p in trained.items()}

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        """Take step `number`, counted from 1, and return the gradients that it used."""
        parameters = list(self.trained.values())
        grads = torch.autograd.grad(loss, parameters, materialize_grads=True)
        slots = [self._slots_of(name) for name in self.trained]
        clipped = descend(parameters, grads, slots, lr, self.decay, number, self.spec)
        return dict(zip(self.trained, clipped, strict=True))

    def _slots_of(self, name: str) -> Slots:
        return [tensors[name] for tensors in self.slots.values()]

    def train(self) -> None:
        """Do nothing, since these optimizers train the very weights that are scored."""

    def eval(self) -> None:
        """Do nothing, for the same reason."""

    def _named_slots(self) -> Tensors:
        named: Tensors = {}
        for slot, tensors in self.slots.items():
            named |= {f"{slot}/{name}": tensor for name, tensor in tensors.items()}
        return named

    def state(self) -> Weights:
        return arrays(self._named_slots())

    def load(self, state: Weights) -> None:
        for name, tensor in self._named_slots().items():
            if name in state:
                tensor.copy_(torch.tensor(state[name]))

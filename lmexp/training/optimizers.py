"""The optimizers that are built in, which the fast engines have too.

An update changes `p` and its slots in place. `lr` and `step` (from 1) are tensors, so the same
function serves one run or a stack of them. Weight decay is applied before the update.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from lmexp.settings.spec import RunSpec

if TYPE_CHECKING:
    from torch import Tensor

ADAM_EPS = 1e-8
CLIP_EPS = 1e-6


def sgd(
    p: Tensor, grad: Tensor, slots: list[Tensor], lr: Tensor, step: Tensor, spec: RunSpec
) -> None:
    p.addcmul_(grad, lr, value=-1)


def adamw(
    p: Tensor, grad: Tensor, slots: list[Tensor], lr: Tensor, step: Tensor, spec: RunSpec
) -> None:
    mean, square = slots
    mean.lerp_(grad, 1 - spec.beta1)
    square.mul_(spec.beta2).addcmul_(grad, grad, value=1 - spec.beta2)
    taken = step if step.ndim else float(step)  # which is quicker, but cannot be recorded
    root = (1 - spec.beta2**taken) ** 0.5
    rate = lr * (root / (1 - spec.beta1**taken))
    p.addcdiv_(mean * rate, square.sqrt().add_(ADAM_EPS * root), value=-1)


class Optimizer(NamedTuple):
    update: Callable[[Tensor, Tensor, list[Tensor], Tensor, Tensor, RunSpec], None]
    slots: tuple[str, ...] = ()  # state kept per parameter, starting at zero


OPTIMIZERS = {"sgd": Optimizer(sgd), "adamw": Optimizer(adamw, ("mean", "square"))}

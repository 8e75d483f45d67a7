"""One optimizer step by torch's autograd, for any tensors."""

import torch
from torch import Tensor

from lmexp.settings.spec import RunSpec
from lmexp.training.optimizers import CLIP_EPS, OPTIMIZERS


def _per_run(values: Tensor, p: Tensor) -> Tensor:
    return values.view(-1, *[1] * (p.ndim - 1)) if values.ndim else values


def descend(
    loss: Tensor,
    trained: dict[str, Tensor],
    state: dict[str, Tensor],
    lr: Tensor,
    decay: Tensor | None,
    step: Tensor,
    spec: RunSpec,
) -> dict[str, Tensor]:
    """Update `trained` and its slots in `state`, and return the gradients. `lr` and `decay` are
    scalars, or hold one value per run of a stack."""
    optimizer = OPTIMIZERS[spec.optimizer]
    grads = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
    with torch.no_grad():
        if spec.grad_clip is not None:
            norm = torch.stack([grad.norm() for grad in grads]).norm()
            scale = (spec.grad_clip / (norm + CLIP_EPS)).clamp(max=1)
            grads = tuple(grad * scale for grad in grads)
        shrink = None if decay is None else 1 - lr * decay
        for (name, p), grad in zip(trained.items(), grads, strict=True):
            if shrink is not None:
                p.mul_(_per_run(shrink, p))
            slots = [state[f"{slot}/{name}"] for slot in optimizer.slots]
            optimizer.update(p, grad, slots, _per_run(lr, p), step, spec)
    return dict(zip(trained, grads, strict=True))

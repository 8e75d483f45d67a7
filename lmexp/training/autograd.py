"""One optimizer step by torch's autograd, for any tensors."""

import torch
from torch import Tensor

from lmexp.settings.spec import RunSpec
from lmexp.training.optimizers import CLIP_EPS, OPTIMIZERS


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
            per_run = (-1,) + (1,) * (p.ndim - 1) if lr.ndim else ()
            if shrink is not None:
                p.mul_(shrink.view(per_run))
            slots = [state[f"{slot}/{name}"] for slot in optimizer.slots]
            optimizer.update(p, grad, slots, lr.view(per_run), step, spec)
    return dict(zip(trained, grads, strict=True))

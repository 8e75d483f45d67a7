"""Cross-entropy with label smoothing (Szegedy et al. 2016)."""

from torch import Tensor
from torch.nn import functional as F


def loss(
    logits: Tensor,
    targets: Tensor,
    smoothing: float = 0.1,  # Share of the target that is spread over all tokens
) -> tuple[Tensor, dict[str, Tensor]]:
    plain = F.cross_entropy(logits.detach(), targets)
    return F.cross_entropy(logits, targets, label_smoothing=smoothing), {"nll": plain}

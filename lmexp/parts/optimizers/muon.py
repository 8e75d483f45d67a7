"""Muon (Jordan et al. 2024) for the hidden matrices, beside AdamW for the rest."""

from torch import nn, optim


def optimizer(
    model: nn.Module,
    vocab: int,
    lr: float = 0.003,
    weight_decay: float = 0.0,
    momentum: float = 0.95,  # Muon's decay of the mean gradient
) -> list[optim.Optimizer]:
    hidden = [p for p in model.parameters() if p.ndim == 2 and vocab not in p.shape]
    rest = [p for p in model.parameters() if p.ndim != 2 or vocab in p.shape]
    adamw = optim.AdamW(rest, lr, (0.9, 0.99), weight_decay=weight_decay)
    # With its steps scaled to the size of AdamW's, one rate serves both.
    muon = optim.Muon(
        [{"params": hidden}], lr, weight_decay, momentum, adjust_lr_fn="match_rms_adamw"
    )
    return [muon, adamw]

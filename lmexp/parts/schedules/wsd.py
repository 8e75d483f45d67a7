"""Warm-up, stable, decay (Hu et al. 2024). lmexp's own `warmup` setting is the first part."""


def schedule(
    progress: float,
    cooldown: float = 0.2,  # Share of the steps over which lr falls to zero
) -> float:
    return min(1.0, (1 - progress) / cooldown) if cooldown else 1.0

"""Recognises a schedule-free optimizer, which averages its iterates in place of a falling rate."""

from collections.abc import Callable
from typing import Any

STAND_IN_VOCAB = 3


def optimizers_in(made: Any) -> list[Any]:
    """Return what an optimizer's file has made as a list, since it may make one or several."""
    if isinstance(made, list | tuple) and made:
        return list(made)
    return [made]


def is_schedule_free(optimizer: object) -> bool:
    """Tell it by train() and eval(), with which it swaps the trained and the scored weights."""
    return hasattr(optimizer, "train") and hasattr(optimizer, "eval")


def makes_schedule_free(make_optimizer: Callable[..., Any]) -> bool:
    """Try a file's function on a small model, before the run's own model is known.

    The answer is False if the function fails on that model. A run checks its real optimizer again.
    """
    from torch import nn

    stand_in = nn.Sequential(nn.Embedding(STAND_IN_VOCAB, 2), nn.Linear(2, 2))
    try:
        made = make_optimizer(stand_in)
    except Exception:
        return False
    return any(is_schedule_free(optimizer) for optimizer in optimizers_in(made))

"""Find where returns diminish for the character-level MLP language model."""

from importlib import import_module
from typing import Any

from lmexp.errors import LmexpError

__all__ = [
    "LmexpError",
    "figures",
    "load_audit",
    "load_history",
    "load_model",
    "load_runs",
    "plateau",
    "run_sweep",
]


def __getattr__(name: str) -> Any:
    """The public names are imported on first use, so that the commands start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'lmexp' has no attribute '{name}'")
    return (
        import_module("lmexp.figures")
        if name == "figures"
        else getattr(import_module("lmexp.api"), name)
    )

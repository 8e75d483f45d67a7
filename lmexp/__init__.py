"""Find where returns diminish for the character-level MLP language model."""

from importlib import import_module
from typing import TYPE_CHECKING

from lmexp import package
from lmexp.errors import LmexpError

__all__ = [
    "LmexpError",
    "Model",
    "compare",
    "evaluate",
    "figures",
    "forecast",
    "load_audit",
    "load_challenges",
    "load_history",
    "load_model",
    "load_runs",
    "load_sweeps",
    "plateau",
    "recommend",
    "run_challenge",
    "run_sweep",
    "run_tune",
    "show",
]

if TYPE_CHECKING:
    from lmexp import figures
    from lmexp.api import *  # noqa: F403
else:

    def __getattr__(name):
        """The public names are imported on first use, so that the commands start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'lmexp' has no attribute '{name}'")
        if name == "figures":
            return import_module("lmexp.figures")
        return getattr(import_module("lmexp.api"), name)

    def __dir__():
        return __all__

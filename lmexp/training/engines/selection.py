"""Which of its engines an MLP gets, and why."""

from lmexp.errors import LmexpError
from lmexp.models.mlp.spec import MlpSpec
from lmexp.training.engines import parity, support


def choose(spec: MlpSpec, device: str) -> tuple[str, str | None]:
    """The engine for this run on this device, and the reason if it is a fallback."""
    if spec.engine == "reference":
        return "reference", None
    fast: str = spec.engine
    if fast == "auto":
        fast = "fused" if device == "cpu" else "stacked"
    reason = support.lacks(fast, spec)
    if not reason and (stage := parity.mismatch(fast, spec)):
        reason = f"differs from the model in lmexp/models/mlp (at the {stage})"
    if not reason:
        return fast, None
    if spec.engine == fast:
        raise LmexpError(f"engine={fast} {reason}. Use engine=auto or engine=reference.")
    return "reference", f"Using the reference engine: {fast} {reason}."

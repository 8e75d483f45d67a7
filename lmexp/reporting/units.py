"""A text's loss, also in the unit that its literature uses."""

import math

from lmexp.settings.fields import Flat


def customary(settings: Flat) -> str:
    """Its name, or nothing for a list."""
    if settings["data.kind"] == "list":
        return ""
    return "perplexity" if settings["data.unit"] == "word" else "bits per character"


def converted(nll: float | None, settings: Flat) -> str:
    if nll is None or nll > 100 or not (name := customary(settings)):
        return ""
    return f"{math.exp(nll):.1f}" if name == "perplexity" else f"{nll / math.log(2):.3f}"

"""A loss in the unit that is customary for its data."""

import math

from lmexp.settings.values import Flat


def customary_unit(settings: Flat) -> str:
    """Its name, or nothing for a list."""
    if settings["data.kind"] == "list":
        return ""
    return "perplexity" if settings["data.unit"] != "char" else "bits per character"


def in_customary_unit(nll: float | None, settings: Flat) -> str:
    if nll is None or nll > 100 or not (name := customary_unit(settings)):
        return ""
    return f"{math.exp(nll):.1f}" if name == "perplexity" else f"{nll / math.log(2):.3f}"

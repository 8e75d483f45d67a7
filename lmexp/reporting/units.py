"""A loss in the unit that is customary for its data."""

import math
from enum import StrEnum

from lmexp.settings.values import Flat

LARGEST_LOSS = 100  # nats; only a run that diverged has more, and its perplexity may overflow


class Unit(StrEnum):
    """What papers report instead of nats."""

    PERPLEXITY = "perplexity"
    BITS_PER_CHARACTER = "bits per character"


def customary_unit(settings: Flat) -> Unit | None:
    """Return the unit for a run's data. A word list has none, since its loss is given in nats."""
    if settings.get("data.kind", "list") == "list":  # a script has no data of lmexp's
        return None
    if settings["data.unit"] == "char":
        return Unit.BITS_PER_CHARACTER
    return Unit.PERPLEXITY


def in_customary_unit(nll: float | None, settings: Flat) -> str:
    """Show the loss in that unit, or return an empty cell if there is nothing to show."""
    unit = customary_unit(settings)
    if unit is None or nll is None or nll > LARGEST_LOSS:
        return ""
    if unit is Unit.PERPLEXITY:
        return f"{math.exp(nll):.1f}"
    return f"{nll / math.log(2):.3f}"

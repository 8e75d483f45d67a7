"""Scores and gains as a sentence shows them, with enough digits to see ε."""

from lmexp.stats import Band, Gain
from lmexp.stats.metric import VALIDATION_LOSS

LOSS_DECIMALS = 3  # what the tables of lmexp's own runs show


def decimals(band: Band) -> int:
    """Return the number of decimals for a figure that is judged by this band."""
    if band.metric == VALIDATION_LOSS:
        return max(band.decimals, LOSS_DECIMALS)
    return band.decimals


def failure_verb(band: Band) -> str:
    """lmexp knows that its own runs diverged. Of others it knows only that they have no score."""
    return "diverged" if band.metric == VALIDATION_LOSS else "failed"


def amount(value: float, band: Band) -> str:
    """Show a score or a gain, as in "0.012"."""
    return f"{value:z.{decimals(band)}f}"


def with_bounds(gain: Gain, band: Band) -> str:
    """Show a gain and its interval, as in "0.012 (0.004 to 0.020)"."""
    return gain.text(decimals(band))


def shows_above_zero(value: float, band: Band) -> bool:
    """Say whether the value is still above zero once it is rounded for a sentence."""
    return round(value, decimals(band)) > 0


def effect_on_loss(gain: Gain, band: Band) -> str:
    """Show a gain of either sign, as in "raises the loss by 0.012 (0.004 to 0.020)"."""
    is_a_gain = gain.value >= 0
    verb = "raises" if is_a_gain == band.metric.higher_is_better else "lowers"
    size = gain if is_a_gain else gain.reversed
    return f"{verb} the {noun(band)} by {with_bounds(size, band)}"


def noun(band: Band) -> str:
    """Return what a sentence calls the score."""
    return "loss" if band.metric == VALIDATION_LOSS else band.metric.name

"""A series of challenges, as a staircase of champions."""

import math

from matplotlib.figure import Figure

from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import BLUE, GREEN, INK, LOSS, ORANGE, RED, legible, styled
from lmexp.store import Series

_OUTCOME_COLOURS = {
    "first": GREEN,
    "better": GREEN,
    "worse": RED,
    "same": BLUE,
    "undecided": ORANGE,
    "failed": INK,
}


@styled
def staircase(series: Series) -> Figure:
    """Draw the champions as steps, and each challenger where its gain puts it."""
    figure, (ax,) = style.panels(1)
    champion_loss = math.nan  # until there is a champion
    steps = []
    for number, challenge in enumerate(series.challenges, 1):
        gain = challenge.gain or 0
        if math.isnan(champion_loss):
            loss = (challenge.val_nll or math.nan) - gain
        else:
            loss = champion_loss - gain
        was_measured = challenge.gain is not None or challenge.crowned
        in_legend = challenge.outcome in style.legend_labels(ax)
        ax.errorbar(
            number,
            loss,
            yerr=(challenge.gain_high or 0) - gain,
            fmt="o" if was_measured else "x",
            capsize=2,
            color=_OUTCOME_COLOURS[challenge.outcome],
            label=None if in_legend else challenge.outcome,
        )
        if challenge.crowned:
            champion_loss = loss
        steps.append(champion_loss)

    ax.step(range(1, len(steps) + 1), steps, where="post", color=INK, zorder=1, label="champion")
    ax.locator_params("x", integer=True)
    ax.set(title=legible(f"The series {series.name}"), xlabel="challenge", ylabel=LOSS)
    style.legend_below(ax, 6)
    return figure

"""A series of challenges, as a staircase of champions."""

import math
from itertools import accumulate
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import bars
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import (
    BLUE,
    GREEN,
    INK,
    LOSS,
    MARKER_SIZE,
    ORANGE,
    RED,
    legible,
    styled,
)
from lmexp.store import Challenge, Series
from lmexp.studies.script_scores import metric_of
from lmexp.wording import duration

_OUTCOME_COLOURS = {
    "first": GREEN,
    "better": GREEN,
    "undecided": ORANGE,
    "same": BLUE,
    "worse": RED,
    "failed": INK,
}
MOST_NOTES = 45  # in a longer series, only the champions' notes are shown
NOTE_CHARACTERS = 34
INCHES_A_NOTE = 0.18
NOTES_HEIGHT = 1.7  # inches
LEGEND_WIDTH = 1.1
MOST_TIMES = 6  # along the top
SAME = 'One that is "same" is no winner, but was not shown to be worse at every learning rate.'


@styled
def staircase(series: Series) -> Figure:
    """Draw the champions' losses as steps, and each other challenger where its gain puts it."""
    figure, (ax,) = style.panels(1)
    metric = metric_of(series.script)
    champion_loss = math.nan  # until there is a champion
    steps = []
    for number, challenge in enumerate(series.challenges, 1):
        if challenge.crowned or math.isnan(champion_loss):
            loss = math.nan if challenge.val_nll is None else metric.to_loss(challenge.val_nll)
        else:
            loss = champion_loss - (challenge.gain or 0)
        _draw_challenger(ax, number, challenge, metric.to_score(loss))
        if challenge.crowned:
            champion_loss = loss
        steps.append(metric.to_score(champion_loss))

    ax.step(range(1, len(steps) + 1), steps, where="post", color=INK, zorder=1, label="champion")
    ax.set(title=legible(f"The series {series.name}"), xlim=(0.3, len(steps) + 0.7))
    ax.set_ylabel(legible(metric.name) if series.script else LOSS)
    _show_times(ax, series)
    _name_outcomes(ax, series)
    if ax.containers:
        style.footnote(ax, f"Bars: the gain's {bars.CHALLENGE_INTERVAL}.")
        style.explain(ax, "A challenger lies below or above the champion by its gain or loss.")
    if "same" in style.legend_labels(ax):
        style.explain(ax, SAME)
    if any(challenge.note for challenge in series.challenges):
        _show_notes(figure, ax, series)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))  # The notes take the room below.
    else:
        ax.locator_params("x", integer=True, min_n_ticks=1)
        ax.set_xlabel("challenge")
        style.legend_below(ax, 6)
    return figure


def _draw_challenger(ax: Axes, number: int, challenge: Challenge, score: float) -> None:
    """One that has no gain, as when it failed, is a cross on the champion's step."""
    colour = _OUTCOME_COLOURS[challenge.outcome]
    ax.plot(number, score, color=colour, zorder=3, **_mark(challenge))
    if challenge.gain is not None and challenge.gain_high is not None:
        margin = challenge.gain_high - challenge.gain
        style.error_bars(ax, [number], [score], [margin or None], colour)


def _mark(challenge: Challenge) -> dict[str, Any]:
    if challenge.gain is not None or challenge.crowned:
        return {"linestyle": "", "marker": "o", "markersize": MARKER_SIZE + 1}
    return {"linestyle": "", "marker": "x"}


def _name_outcomes(ax: Axes, series: Series) -> None:
    """Give the legend the outcomes that occur, from the best to the worst."""
    examples = {challenge.outcome: challenge for challenge in reversed(series.challenges)}
    for outcome, colour in _OUTCOME_COLOURS.items():
        if outcome in examples:
            ax.plot([], color=colour, label=outcome, **_mark(examples[outcome]))


def _show_times(ax: Axes, series: Series) -> None:
    """Mark along the top how long the challenges up to there have taken."""
    seconds = [challenge.seconds for challenge in series.challenges if challenge.seconds]
    if not seconds or len(seconds) < len(series.challenges):  # an older lmexp kept no times
        return
    totals = list(accumulate(seconds))
    numbers = range(len(totals), 0, -math.ceil(len(totals) / MOST_TIMES))
    top = ax.secondary_xaxis("top")
    top.set_xticks(numbers, [duration(totals[number - 1]) for number in numbers], fontsize=8.5)
    top.set_xlabel("time taken so far", fontsize=8.5)


def _show_notes(figure: Figure, ax: Axes, series: Series) -> None:
    """Name the challenges by their notes, in a figure that is large enough for those."""
    named = dict(enumerate(series.challenges, 1))
    least_gap = len(named) // MOST_NOTES
    if len(named) > MOST_NOTES:
        named = _champions_apart(named, least_gap)
    labels = []
    for number, challenge in named.items():
        note = " ".join((challenge.note or "").split())
        labels.append(f"{legible(note, NOTE_CHARACTERS)}  {number}")
    ax.set_xticks(
        list(named), labels, rotation=70, ha="right", rotation_mode="anchor", fontsize=8.5
    )
    for label, challenge in zip(ax.get_xticklabels(), named.values(), strict=True):
        if challenge.crowned:
            label.set(color=GREEN, fontweight="bold")

    width, height = figure.get_size_inches()
    needed = 1.3 + INCHES_A_NOTE * min(len(series.challenges), MOST_NOTES)
    figure.set_size_inches(max(width, needed) + LEGEND_WIDTH, height + NOTES_HEIGHT)


def _champions_apart(challenges: dict[int, Challenge], least_gap: int) -> dict[int, Challenge]:
    """Keep the crowned challenges, but for those whose note would cover a later one's."""
    kept = {}
    next_kept = math.inf
    for number, challenge in reversed(challenges.items()):
        if challenge.crowned and next_kept - number >= least_gap:
            kept[number] = challenge
            next_kept = number
    return kept

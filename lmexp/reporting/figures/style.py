"""The one style, and the parts that every figure is built from."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.style import context
from matplotlib.transforms import ScaledTranslation

P = ParamSpec("P")

NLL = "NLL (nats per token)"
LOSS = "validation loss (nats per token)"

INK = "#222222"
GREY = "#777777"
FAINT = "#b5b5b5"
# Okabe and Ito's palette, which stays distinct under colour blindness, without its pale yellow.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"
BLACK = "#000000"
COLOURS = [BLUE, RED, GREEN, PINK, ORANGE, SKY_BLUE, BLACK]

DPI = 160
MARKER_SIZE = 3.5  # points; a larger marker would hide a short bar
_PANEL_WIDTH = 5.2  # inches
_PANEL_HEIGHT = 4.1
_LEGEND_CHARACTERS = 75  # how many fit across a panel's legend
_FONT = "DejaVu Sans"
_STYLE: Any = [sns.axes_style("whitegrid"), Path(__file__).with_name("lmexp.mplstyle")]
# Without a date, the same figure is always the same file.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Make a function draw in lmexp's style, and leave the caller's own style as it was."""
    return context(_STYLE)(draw)


class _StyledFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with context(_STYLE):  # Some of the style, such as the fonts' type, acts only now.
            super().savefig(*args, **kwargs)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """Make a figure whose panels are subfigures, which the report cuts apart for narrow screens."""
    columns = count if count <= 3 else 2
    rows = math.ceil(count / columns)
    figure = _StyledFigure((_PANEL_WIDTH * columns, _PANEL_HEIGHT * rows), layout="constrained")
    cells = figure.subfigures(rows, columns, squeeze=False).flat
    return figure, [cells[i].subplots() for i in range(count)]


@cache
def distinct_colours(count: int) -> list[Any]:
    """Return a colour for each of `count` lines, where none may fade into the background."""
    if count <= len(COLOURS):
        return COLOURS[:count]
    return sns.color_palette("husl", count)


@cache
def _glyphs() -> Any:
    return font_manager.get_font(font_manager.findfont(_FONT)).get_charmap()


def _visible(character: str) -> str:
    is_control_or_mark = unicodedata.category(character)[0] in "CM"
    if is_control_or_mark or ord(character) not in _glyphs():
        return f"U+{ord(character):04X}"
    return character


def legible(text: str, max_length: int = 48) -> str:
    """Shorten a label, and spell out the characters that the font would not show."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-max_length // 2 :]}"
    return "".join(map(_visible, text))


def error_bars(ax: Axes, x: Any, y: Any, sizes: Sequence[Any], colour: Any) -> None:
    """Draw capped bars on top of every marker. `sizes` is one row, or one for below and above."""
    errors = np.array(sizes, float)
    if np.isfinite(errors).any():
        look: dict[str, Any] = {"elinewidth": 1, "capsize": 3.5, "capthick": 1, "zorder": 4}
        ax.errorbar(x, y, errors, fmt="none", color=colour, **look)


def side_by_side(place: int, count: int) -> float:
    """Return how far to shift one of several lines, so that their bars do not hide each other."""
    gap = min(0.09, 0.4 / count)
    return gap * (place - (count - 1) / 2)


def footnote(ax: Axes, text: str) -> None:
    """Write under a panel what its bars mean. Unlike a caption, this is part of the saved file."""
    ax.figure.supxlabel(text, fontsize=8.5, color=INK)


def explain(ax: Axes, sentence: str) -> None:
    """Add a sentence to the page's caption of this panel, about something that it has drawn."""
    panel = ax.figure
    panel.set_label("\n".join([*explanations(panel), sentence]))


def explanations(panel: FigureBase) -> list[str]:
    return str(panel.get_label()).splitlines()


def legend_labels(ax: Axes) -> list[str]:
    _, labels = ax.get_legend_handles_labels()
    return labels


def legend_below(ax: Axes, max_columns: int, title: str | None = None) -> None:
    """Put the legend under the axes, where it covers no data, in no more columns than fit."""
    handles, labels = ax.get_legend_handles_labels()
    if not labels:
        return
    column_width = max(map(len, labels)) + 8
    columns = max(1, min(max_columns, _LEGEND_CHARACTERS // column_width))
    # Matplotlib fills a legend by columns, and a reader reads it by rows.
    by_rows = sorted(range(len(labels)), key=lambda place: place % columns)
    half_an_inch_down = ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    ax.legend(
        [handles[place] for place in by_rows],
        [labels[place] for place in by_rows],
        ncols=columns,
        title=title,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + half_an_inch_down,
        borderaxespad=0,
    )


def render(figure: Figure, form: str) -> bytes:
    """Return the figure as a file of this format."""
    content = BytesIO()
    figure.savefig(content, format=form, dpi=DPI, metadata=_UNDATED.get(form))
    return content.getvalue()

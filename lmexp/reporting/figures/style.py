"""The one style, and the parts that every figure is built from."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, ParamSpec

import seaborn as sns
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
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
MAX_NAMED_TICKS = 12
_PANEL_WIDTH = 5.2  # inches
_PANEL_HEIGHT = 4.1
_AXIS_CHARACTERS = 50  # how many fit along a panel's x axis
_LEGEND_CHARACTERS = 75  # how many fit across its legend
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


def has_colour(rank: int) -> bool:
    """Say whether the line of this rank gets a colour of its own, and so a place in the legend."""
    return rank < len(COLOURS)


def colour(rank: int) -> str:
    return COLOURS[rank] if has_colour(rank) else FAINT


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


def log_scale(axis: Axis, low: float, high: float, units: bool = False) -> None:
    """Use a log axis if the range calls for one, with plain labels. `units` writes 12000 as 12k."""
    if high > 5 * low:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        multiples = (1,) if high > 300 * low else (1, 2, 5)
        axis.set_major_locator(ticker.LogLocator(subs=multiples))
    axis.set_major_formatter(ticker.EngFormatter(sep="") if units else "{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def name_ticks(ax: Axes, names: Sequence[str]) -> None:
    """Label positions 0, 1, 2... with as many of the names as fit."""
    longest = max(map(len, names))
    widths_needed = len(names) * (longest + 2) / _AXIS_CHARACTERS
    stride = 1 if len(names) <= MAX_NAMED_TICKS else math.ceil(widths_needed)
    ax.set_xticks(range(0, len(names), stride), [legible(name, 16) for name in names[::stride]])
    if widths_needed > stride:
        ax.tick_params("x", labelsize=max(5.5, 10 / widths_needed))
    ax.set_xlim(-0.5, len(names) - 0.5)


def dotted_line(ax: Axes, y: float, **options: Any) -> None:
    ax.axhline(y, color=GREY, linewidth=1, linestyle=":", **options)


def named_level(ax: Axes, y: float, name: str) -> None:
    """Draw a dotted line across the axes, with its name above its right end."""
    dotted_line(ax, y)
    ax.annotate(
        name,
        xy=(1, y),
        xycoords=ax.get_yaxis_transform(),
        xytext=(0, 2),
        textcoords="offset points",
        ha="right",
        fontsize=8.5,
    )


def legend_labels(ax: Axes) -> list[str]:
    _, labels = ax.get_legend_handles_labels()
    return labels


def legend_below(ax: Axes, max_columns: int, title: str | None = None) -> None:
    """Put the legend under the axes, where it covers no data, in no more columns than fit."""
    labels = legend_labels(ax)
    if not labels:
        return
    column_width = max(map(len, labels)) + 8
    columns = min(max_columns, _LEGEND_CHARACTERS // column_width)
    half_an_inch_down = ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    ax.legend(
        ncols=max(1, columns),
        title=title,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + half_an_inch_down,
        borderaxespad=0,
    )


def step_axis(ax: Axes) -> None:
    ax.set_xlabel("step")
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.locator_params("x", nbins=5, integer=True)


def render(figure: Figure, form: str) -> bytes:
    """Return the figure as a file of this format."""
    content = BytesIO()
    figure.savefig(content, format=form, dpi=DPI, metadata=_UNDATED.get(form))
    return content.getvalue()

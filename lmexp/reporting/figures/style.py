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
NLL, LOSS = "NLL (nats per token)", "validation loss (nats per token)"
INK, FAINT = "#222222", "#b5b5b5"
# Okabe and Ito's palette, which stays distinct under colour blindness, without its pale yellow.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
DPI = 160
_FONT = "DejaVu Sans"
_RC: Any = [sns.axes_style("whitegrid"), Path(__file__).with_name("lmexp.mplstyle")]


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    return context(_RC)(draw)


class _Styled(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with context(_RC):  # some of the style, such as the fonts' type, acts only now
            super().savefig(*args, **kwargs)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """Each panel is a subfigure, so that the report can cut them apart for narrow screens."""
    columns = count if count <= 3 else 2
    rows = math.ceil(count / columns)
    figure = _Styled((5.2 * columns, 4.1 * rows), layout="constrained")
    cells = figure.subfigures(rows, columns, squeeze=False).flat
    return figure, [cells[i].subplots() for i in range(count)]


def colour(rank: int) -> str:
    return COLOURS[rank] if rank < len(COLOURS) else FAINT


@cache
def _glyphs() -> Any:
    return font_manager.get_font(font_manager.findfont(_FONT)).get_charmap()


def legible(text: str, most: int = 48) -> str:
    """Shorten a label, and spell out the characters that the font would not show."""
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
    return "".join(
        c if ord(c) in _glyphs() and unicodedata.category(c)[0] not in "CM" else f"U+{ord(c):04X}"
        for c in text
    )


def log_scale(axis: Axis, low: float, high: float, units: bool = False) -> None:
    """A log axis where the range calls for one, with plain labels; `units` writes 12000 as 12k."""
    if high > 5 * low:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter(ticker.EngFormatter(sep="") if units else "{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def name_ticks(ax: Axes, names: Sequence[str]) -> None:
    """Label positions 0, 1, 2... with as many of the names as fit."""
    room = len(names) * (max(map(len, names)) + 2) / 50
    every = 1 if len(names) <= 12 else math.ceil(room)
    ax.set_xticks(range(0, len(names), every), [legible(name, 16) for name in names[::every]])
    if room > every:
        ax.tick_params("x", labelsize=max(5.5, 10 / room))
    ax.set_xlim(-0.5, len(names) - 0.5)


def level(ax: Axes, y: float, name: str) -> None:
    ax.axhline(y, color="#777777", linewidth=1, linestyle=":")
    ax.annotate(
        name, (1, y), (0, 2), ax.get_yaxis_transform(), "offset points", ha="right", fontsize=8.5
    )


def legend_below(ax: Axes, columns: int, title: str | None = None) -> None:
    """Outside the axes, where it covers no data, and in no more columns than fit."""
    if names := ax.get_legend_handles_labels()[1]:
        fitting = max(1, min(columns, 75 // (max(map(len, names)) + 8)))
        place = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
        where: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": place}
        ax.legend(ncols=fitting, title=title, borderaxespad=0, **where)


def step_axis(ax: Axes) -> None:
    ax.set_xlabel("step")
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.locator_params("x", nbins=5, integer=True)


def render(figure: Figure, form: str) -> bytes:
    content, undated = BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
    figure.savefig(content, format=form, dpi=DPI, metadata=undated)
    return content.getvalue()


def shades(count: int) -> list[Any]:
    return COLOURS[:count] if count <= len(COLOURS) else sns.color_palette("husl", count)

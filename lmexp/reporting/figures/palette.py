"""The colour of each value of a setting, which is the same in every figure."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from matplotlib.axes import Axes

from lmexp.reporting.figures.style import INK, distinct_colours, legible
from lmexp.reporting.value_order import ValueOrder
from lmexp.settings.values import Flat
from lmexp.studies import Study
from lmexp.wording import label

SWEEP = "(sweep)"  # stands for a setting where several sweeps share a figure; its values are ids
MARKERS = "os^D<>PXphd8"  # The star and the triangle that points down have other meanings.


class Palette(ValueOrder):
    """A line is named by its values. The first gives its colour, and the others its marker."""

    def __init__(self, configurations: Iterable[Flat], sweep_names: Flat | None = None) -> None:
        super().__init__(configurations)
        self._sweep_names = sweep_names or {}

    @classmethod
    def of(cls, studies: Sequence[Study]) -> Self:
        configurations: list[Flat] = []
        for study in studies:
            configurations.append({SWEEP: study.sweep.id})
            configurations += [entry.values for entry in study.everything.values()]
            # A key that only one sweep varies has its fixed value in the others.
            configurations += [run.settings for run in study.every_run]
        return cls(
            configurations, {study.sweep.id: name_among(study, studies) for study in studies}
        )

    def colour(self, values: Flat) -> Any:
        if not values:
            return INK
        first_key = next(iter(values))
        colours = distinct_colours(self.count(first_key))
        return colours[self.places(values)[0]]

    def looks(self, lines: Sequence[Flat]) -> list[dict[str, Any]]:
        """Return the colour and the marker of each of one panel's lines."""
        markers = self._markers(lines)
        return [
            {"color": self.colour(values), "marker": markers[label(_rest(values))]}
            for values in lines
        ]

    def _markers(self, lines: Sequence[Flat]) -> dict[str, str]:
        rests = sorted(map(_rest, lines), key=self.places)
        names = dict.fromkeys(map(label, rests))
        return {name: MARKERS[place % len(MARKERS)] for place, name in enumerate(names)}

    def add_to_legend(self, ax: Axes, lines: Sequence[Flat], **look: Any) -> None:
        """Name each line, or each colour and each marker if that takes fewer entries."""
        lines = sorted(filter(None, lines), key=self.places)
        colours = {self._name(_first(values)): self.colour(values) for values in lines}
        markers = self._markers(lines)
        # An empty plot adds an entry to the legend.
        if len(lines) <= len(colours) + len(markers) or "" in markers:
            for values, own_look in zip(lines, self.looks(lines), strict=True):
                ax.plot([], label=legible(self._name(values)), **own_look, **look)
            return
        for name, colour in colours.items():
            ax.plot([], color=colour, linewidth=3, label=legible(name))
        for name, marker in markers.items():
            ax.plot([], marker, color=INK, markersize=4, label=legible(name))

    def _name(self, values: Flat) -> str:
        if SWEEP in values:
            return str(self._sweep_names[str(values[SWEEP])])
        return label(values)


def _first(values: Flat) -> Flat:
    return dict(list(values.items())[:1])


def _rest(values: Flat) -> Flat:
    return dict(list(values.items())[1:])


def name_among(study: Study, studies: Sequence[Study]) -> str:
    """Return what tells this sweep from the others on a page, if there are any."""
    if len(studies) == 1:
        return ""
    names = [other.sweep.name for other in studies]
    if names.count(study.sweep.name) > 1:
        return study.sweep.id
    return study.sweep.name

"""The figures that sweeps share when they are scored on the same validation words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from lmexp.reporting.figures import finder, forecast, learning, points, scatter, series
from lmexp.reporting.figures.forecast import FORECAST_REACH
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.figures.points import Scatter
from lmexp.reporting.figures.scatter import Cost
from lmexp.reporting.forecast import foreseeable
from lmexp.reporting.html.exhibit import Exhibit, Picture, Place, Topic
from lmexp.reporting.html.views import view_of
from lmexp.studies import FRACTION, Study

_KEYS_OF_COMPUTE = {"model", "steps", "batch_size"}  # whose cost the parameters do not show


class Overview:
    """One set of validation words, with the parts of each sweep that are scored on it."""

    def __init__(self, parts: Sequence[Study], eps: float, palette: Palette) -> None:
        self.parts = parts
        first = parts[0]
        self.name = first.data_name(first.runs[0].scored_on) or first.sweep.name

        self.exhibits = list(_range_tests(parts, palette))
        self._configurations = Scatter(points=[], keys=[], palette=palette)
        if trained := [part for part in parts if part.trained]:
            self._configurations = points.of_sweeps(trained, eps, palette)
            self.exhibits += _comparisons(trained, self._configurations, eps)
        self.recommended = [point for point in self._configurations.points if point.recommended]

        if first.sweep.script:
            self.exhibits = [replace(exhibit, of_script=True) for exhibit in self.exhibits]

        # A lone run has no figure of an answer, so its learning curves are shown instead.
        answers = [exhibit for exhibit in self.exhibits if exhibit.place is Place.ANSWER]
        self._shown = answers or self.exhibits
        self.folded = [exhibit for exhibit in self.exhibits if exhibit not in self._shown]

    def pictures(self) -> list[Picture]:
        """Return the pictures that are not folded away. Those that show the answer come first."""
        leading = self._pictures_of(Topic.SERIES) + self._decisive_panel()
        every = [picture for exhibit in self._shown for picture in exhibit.pictures]
        return leading + [picture for picture in every if picture not in leading]

    def _pictures_of(self, topic: Topic) -> list[Picture]:
        for exhibit in self._shown:
            if exhibit.topic is topic:
                return exhibit.pictures
        return []

    def _decisive_panel(self) -> list[Picture]:
        """Return the one panel that sums up several keys or models, if there is such a panel."""
        keys = self._configurations.keys
        frontier = self._pictures_of(Topic.FRONTIER)
        if frontier and len(keys) != 1:
            decisive = Cost.COMPUTE if _KEYS_OF_COMPUTE.intersection(keys) else Cost.PARAMETERS
            panels = zip(Cost, frontier, strict=True)
            return [picture for cost, picture in panels if cost is decisive]
        if "model" in keys:
            by_key = zip(keys, self._pictures_of(Topic.KEYS), strict=False)
            return [picture for key, picture in by_key if key == "lr"]
        return []


def _range_tests(parts: Sequence[Study], palette: Palette) -> Iterator[Exhibit]:
    for part in parts:
        if any(run.range_test for run in part.runs):
            yield Exhibit(Topic.FINDER, Place.ANSWER, partial(finder.finder, part, palette))


def _comparisons(parts: list[Study], configurations: Scatter, eps: float) -> Iterator[Exhibit]:
    first = parts[0]
    if first.series:
        yield Exhibit(Topic.SERIES, Place.ANSWER, partial(series.staircase, first.series))
    if configurations.keys:
        yield Exhibit(Topic.KEYS, Place.ANSWER, partial(scatter.by_key, configurations))

    costs = {Cost.COMPUTE.of(point) for point in configurations.points}
    if len(costs) > 1:
        # With one key, the loss against cost repeats the loss against that key.
        repeats_a_key = len(parts) == 1 and len(set(configurations.keys) - {"lr"}) == 1
        place = Place.TRAINING if repeats_a_key else Place.ANSWER
        yield Exhibit(Topic.FRONTIER, place, partial(scatter.frontier, configurations))

    if len(parts) == 1:
        extrapolations = foreseeable(first, [*first.sizes, FRACTION], eps, FORECAST_REACH)
        if extrapolations:
            yield Exhibit(Topic.FORECAST, Place.ANSWER, partial(forecast.forecasts, extrapolations))

    watched = [view_of(part).watched(part) for part in parts]
    in_training = points.of_sweeps(watched, eps, configurations.palette)
    draw = partial(learning.learning_curves, first.store, in_training)
    yield Exhibit(Topic.LEARNING, Place.TRAINING, draw)

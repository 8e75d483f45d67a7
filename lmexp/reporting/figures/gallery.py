"""The figures that fit a sweep, each with a caption."""

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from typing import Literal, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from lmexp.reporting.figures import beyond, histories, inside, losses, returns
from lmexp.reporting.figures.inside import embeddings
from lmexp.reporting.figures.style import render
from lmexp.reporting.forecasts import foreseeable
from lmexp.reporting.plateaus import Curve
from lmexp.stats.estimator import Band
from lmexp.stats.recommendation import Ranking
from lmexp.studies import trends
from lmexp.studies.study import FRACTION, Study, answer, deciding
from lmexp.studies.table import Table
from lmexp.terminal import LmexpError

_FORECAST = "The cross is what the same method makes of the largest size, from the smaller ones."


class Picture(NamedTuple):
    title: str
    png: str  # in base 64
    caption: str


def _png(image: Image.Image) -> bytes:
    content = BytesIO()
    image.convert("RGB").save(content, "png")
    return content.getvalue()


@dataclass
class Exhibit:
    """It is drawn when first needed, and only once."""

    name: str
    place: Literal["answer", "evidence", "training", "inside"]  # on the page
    caption: str
    draw: Callable[[], Figure]

    @cached_property
    def figure(self) -> Figure:
        return self.draw()

    @cached_property
    def _image(self) -> Image.Image:
        return Image.open(BytesIO(render(self.figure, "tiff")))  # which takes no time to compress

    def file(self, form: str) -> bytes:
        return _png(self._image) if form == "png" else render(self.figure, form)

    @cached_property
    def pictures(self) -> list[Picture]:
        """Its panels. Apart, they can stack on a phone and stay legible."""
        found, (width, height) = [], self._image.size
        for panel in (panel for panel in self.figure.subfigs if panel.axes):
            left, bottom, right, top = panel.bbox_relative.extents
            box = left * width, (1 - top) * height, right * width, (1 - bottom) * height
            png = base64.b64encode(_png(self._image.crop(box))).decode()
            found.append(Picture(panel.axes[0].get_title("left"), png, self.caption))
        return found


def evidence(study: Study, verdicts: dict[str, list[Curve]]) -> Iterator[Exhibit]:
    for key, curves in verdicts.items():
        caption = (
            f"NLL against {key}, with 90% intervals over seeds. The bars on the differences also "
            "count the finite validation set."
        )
        draw = partial(returns.plateau, study, curves)
        yield Exhibit(f"plateau-{key}", "evidence", caption, draw)


def together(studies: Sequence[Study], eps: float) -> Iterator[Exhibit]:
    """Of one or more sweeps on the same validation words."""
    for study in (study for study in studies if any(run.range_test for run in study.runs)):
        caption = "The loss on training words, in nats, as the learning rate rises in a short run."
        yield Exhibit("finder", "answer", caption, partial(histories.finder, study))
    if not (studies := [study for study in studies if study.trained]):
        return
    for study in (study for study in studies if study.series):
        caption = "Each challenger, below or above the champion by its gain, with a 99% interval."
        yield Exhibit("series", "answer", caption, partial(losses.staircase, study.series))  # type: ignore[arg-type]
    if keys := losses.keys_of(studies):
        caption = "A point is a configuration's mean over its seeds, and a bar spans them."
        yield Exhibit("keys", "answer", caption, partial(losses.by_key, studies, eps))
    if len({run.flops for study in studies for run in study.trained}) > 1:
        caption = "A line against cost joins the configurations that nothing cheaper beats."
        repeats = len({*keys} - {"lr"}) == len(studies) == 1  # the key's own figure
        draw = partial(losses.frontier, studies, eps)
        yield Exhibit("frontier", "training" if repeats else "answer", caption, draw)
    for study in studies if len(studies) == 1 else ():
        if scales := foreseeable(study, [*study.sizes, FRACTION], eps, times=10):
            yield Exhibit("forecast", "answer", _FORECAST, partial(beyond.forecasts, scales))
    shown = [_watched(study) for study in studies]
    caption = "Dashes are the loss on training words. A wide gap means that the model memorises."
    yield Exhibit("learning", "training", caption, partial(histories.learning_curves, shown))


def of_table(table: Table, band: Band) -> Iterator[Exhibit]:
    choice = Ranking(table.evidence, band).choice
    caption = "A point is a configuration's mean over its repeats."
    yield Exhibit("keys", "answer", caption, partial(beyond.table_by_key, table, choice))
    largest = {key: max(float(row[key] or 0) for row in table.rows) for key in table.sizes}
    scales = [trends.of_table(table, {key: 10 * size}) for key, size in largest.items()]
    if scales := [scale for scale in scales if not scale.trend.obstacle(scale.target, band.eps)]:
        yield Exhibit("forecast", "answer", _FORECAST, partial(beyond.forecasts, scales))


def _watched(study: Study) -> Study:
    return deciding(study) if study.sweep.kind == "tune" else study  # trials are scored only once


def details(study: Study, eps: float, trust: bool) -> Iterator[Exhibit]:
    if not study.trained:
        return
    sizes = [k for k in study.sizes if len({r.settings.get(k) for r in study.trained} - {None}) > 1]
    if len(sizes) > 1 and study.sweep.kind != "tune":
        usual = ["emb_dim", "n_hidden"]
        rows, columns = usual if {*usual} <= {*sizes} else sizes[:2]
        caption = (
            "Each cell is the mean over seeds, at the best of any other varied setting. A model "
            "overfits when it beats a smaller one by more than ε on training words but not on "
            "validation."
        )
        draw = partial(returns.heatmaps, study, rows, columns, eps)
        yield Exhibit("heatmaps", "evidence", caption, draw)
    shown = _watched(study)
    with suppress(LmexpError):  # the words have moved, or the model's file has changed
        draw = partial(inside.histograms, inside.probes(shown, trust))
        caption = "Each layer's outputs. A tanh that piles up at ±1 is saturated, and slow."
        yield Exhibit("activations", "inside", caption, partial(draw, "outputs"))
        caption = "The loss's gradient at those outputs. Layers far apart learn at unequal speeds."
        yield Exhibit("gradients", "inside", caption, partial(draw, "gradients"))
    caption = "How far one step moves each tensor. The dotted line is 0.001, a rule of thumb."
    yield Exhibit("updates", "inside", caption, partial(inside.update_ratios, shown))
    if histories.with_diagnostics(shown):
        caption = "The hidden layers' health, in the best of each activation's deepest runs."
        yield Exhibit("diagnostics", "inside", caption, partial(histories.diagnostics, shown))
    if (run := answer(study, eps).run).embedding:
        caption = f"The vector that run {run.id} learned for each token. Alike ones lie close."
        yield Exhibit("embeddings", "inside", caption, partial(embeddings, study.store, run))

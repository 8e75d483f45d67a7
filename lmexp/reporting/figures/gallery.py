"""The figures that fit a sweep or a table."""

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from typing import Any, Literal, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from lmexp.reporting.figures import histories, inside, losses, returns
from lmexp.reporting.figures.style import render
from lmexp.reporting.forecasts import foreseeable
from lmexp.stats.estimator import Band
from lmexp.stats.recommendation import Ranking
from lmexp.studies import trends
from lmexp.studies.study import FRACTION, Study, answer, deciding
from lmexp.studies.table import Table
from lmexp.terminal import LmexpError


class Picture(NamedTuple):
    title: str
    png: str  # in base 64
    exhibit: "Exhibit"


def _png(image: Image.Image) -> bytes:
    content = BytesIO()
    image.convert("RGB").save(content, "png")
    return content.getvalue()


@dataclass
class Exhibit:
    """It is drawn when first needed, and only once."""

    name: str
    place: Literal["answer", "evidence", "training", "inside"]  # on the page
    draw: Callable[[], Figure]
    about: str = ""  # which of a sweep's word lists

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
            found.append(Picture(panel.axes[0].get_title("left"), png, self))
        return found


def together(studies: Sequence[Study], eps: float) -> Iterator[Exhibit]:
    """Of one or more sweeps on the same validation words."""
    for study in (study for study in studies if any(run.range_test for run in study.runs)):
        yield Exhibit("finder", "answer", partial(histories.finder, study))
    if not (studies := [study for study in studies if study.trained]):
        return
    first, cloud = studies[0], losses.of_sweeps(studies, eps)
    if first.series:
        yield Exhibit("series", "answer", partial(losses.staircase, first.series))
    if cloud.keys:
        yield Exhibit("keys", "answer", partial(losses.by_key, cloud))
    if len({p.runs[0].flops for p in cloud.points}) > 1:
        repeats = len({*cloud.keys} - {"lr"}) == len(studies) == 1  # the key's own figure
        draw = partial(losses.frontier, cloud)
        yield Exhibit("frontier", "training" if repeats else "answer", draw)
    if len(studies) == 1 and (scales := foreseeable(first, [*first.sizes, FRACTION], eps, 10)):
        yield Exhibit("forecast", "answer", partial(returns.forecasts, scales))
    watched = losses.of_sweeps([*map(_watched, studies)], eps)
    yield Exhibit("learning", "training", partial(histories.learning_curves, first.store, watched))


def of_table(table: Table, band: Band) -> Iterator[Exhibit]:
    cloud = losses.of_table(table, Ranking(table.evidence, band).choice)
    yield Exhibit("keys", "answer", partial(losses.by_key, cloud))
    largest = {key: max(float(row[key] or 0) for row in table.rows) for key in table.sizes}
    scales = [trends.of_table(table, {key: 10 * size}) for key, size in largest.items()]
    if scales := [scale for scale in scales if not scale.trend.obstacle(scale.target, band.eps)]:
        yield Exhibit("forecast", "answer", partial(returns.forecasts, scales))


def _watched(study: Study) -> Study:
    return deciding(study) if study.sweep.kind == "tune" else study  # trials are scored only once


def details(study: Study, verdicts: dict[str, Any], eps: float, trust: bool) -> Iterator[Exhibit]:
    for key, curves in verdicts.items():
        yield Exhibit(f"plateau-{key}", "evidence", partial(returns.plateau, study, curves))
    for number, part in enumerate(parts := [p for p in study.by_data() if p.trained], 1):
        for exhibit in _inside(part, eps, trust):
            if len(parts) > 1:
                exhibit.name += f"-{number}"
                exhibit.about = f"{study.data_name(part.best().scored_on)}: "
            yield exhibit


def _inside(study: Study, eps: float, trust: bool) -> Iterator[Exhibit]:
    cloud, shown = losses.of_sweeps([study], eps), _watched(study)
    if len(sizes := [key for key in study.sizes if key in cloud.keys]) > 1 and not cloud.trials:
        usual = ["emb_dim", "n_hidden"]
        rows, columns = usual if {*usual} <= {*sizes} else sizes[:2]
        yield Exhibit("heatmaps", "evidence", partial(returns.heatmaps, cloud, rows, columns, eps))
    with suppress(LmexpError):  # the words have moved, or the model's file has changed
        draw = partial(inside.histograms, inside.probes(shown, trust))
        yield Exhibit("activations", "inside", partial(draw, "outputs"))
        yield Exhibit("gradients", "inside", partial(draw, "gradients"))
    yield Exhibit("updates", "inside", partial(inside.update_ratios, shown))
    if any(map(inside.logs_layers, shown.trained)):
        yield Exhibit("diagnostics", "inside", partial(inside.diagnostics, shown))
    if (run := answer(study, eps).run).embedding:
        yield Exhibit("embeddings", "inside", partial(inside.embeddings, study.store, run))

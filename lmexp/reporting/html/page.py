"""The report: the figures that fit a sweep or a table, what it says of them, and the page."""

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from lmexp.errors import LmexpError, writing
from lmexp.inference.model import Model
from lmexp.inference.sampling import MAX_LENGTH
from lmexp.reporting import catalogue, challenges, command_lines
from lmexp.reporting.figures import losses, training
from lmexp.reporting.figures.style import render
from lmexp.reporting.forecast import foreseeable
from lmexp.reporting.plateau import every_curve
from lmexp.reporting.printing import audit_facts
from lmexp.reporting.recommendation import Recommendation, recommend
from lmexp.reporting.remarks import finder_lines, overfit_warning
from lmexp.settings.defaults import GROUPS
from lmexp.settings.values import Flat
from lmexp.stats import Band, Ranking
from lmexp.store import Challenge, Store, SweepKind, sources, word_lists
from lmexp.store.disk import replace_file
from lmexp.studies import FRACTION, Study, Table, answer, trends
from lmexp.studies.answers import deciding
from lmexp.terminal import printable
from lmexp.tracking import mirror
from lmexp.wording import counted, label, listed, literal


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
        yield Exhibit("finder", "answer", partial(training.finder, study))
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
        yield Exhibit("forecast", "answer", partial(losses.forecasts, scales))
    watched = losses.of_sweeps([*map(_watched, studies)], eps)
    yield Exhibit("learning", "training", partial(training.learning_curves, first.store, watched))


def for_table(table: Table, band: Band) -> Iterator[Exhibit]:
    cloud = losses.of_table(table, Ranking(table.evidence, band).choice)
    yield Exhibit("keys", "answer", partial(losses.by_key, cloud))
    largest = {key: max(float(row[key] or 0) for row in table.rows) for key in table.sizes}
    scales = [trends.of_table(table, {key: 10 * size}, band) for key, size in largest.items()]
    if scales := [scale for scale in scales if not scale.trend.obstacle(scale.target, band.eps)]:
        yield Exhibit("forecast", "answer", partial(losses.forecasts, scales))


def _watched(study: Study) -> Study:
    return (
        deciding(study) if study.sweep.kind == SweepKind.TUNE else study
    )  # trials are scored only once


def details(study: Study, verdicts: dict[str, Any], eps: float, trust: bool) -> Iterator[Exhibit]:
    for key, curves in verdicts.items():
        yield Exhibit(f"plateau-{key}", "evidence", partial(losses.plateau, study, curves))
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
        yield Exhibit("heatmaps", "evidence", partial(losses.heatmaps, cloud, rows, columns, eps))
    with suppress(LmexpError):  # the words have moved, or the model's file has changed
        draw = partial(training.histograms, training.probes(shown, trust))
        yield Exhibit("activations", "inside", partial(draw, "outputs"))
        yield Exhibit("gradients", "inside", partial(draw, "gradients"))
    yield Exhibit("updates", "inside", partial(training.update_ratios, shown))
    if any(run.settings["model"] == "mlp" for run in shown.trained):
        yield Exhibit("diagnostics", "inside", partial(training.diagnostics, shown))
    if (run := answer(study, eps).run).embedding:
        yield Exhibit("embeddings", "inside", partial(training.embeddings, study.store, run))


_STRICT: Any = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
WORDS = 24
Named = dict[str, Exhibit]  # by the names of their files


def _samples(store: Store, point: losses.Point, trust: bool, seed: int) -> dict[str, Any]:
    """With where they are from, and those that are copies of training words."""
    model, unit = Model(store, point.runs[0], (), trust), point.runs[0].settings["data.unit"]
    is_text = model.settings["data.kind"] == "text"
    count, length = (1, 400 if unit == "char" else 80) if is_text else (WORDS, MAX_LENGTH)
    source, drawn, copies = f"{point.sweep or 'The model'} (run {model.id})", [], set()
    try:
        drawn = model.sample(count, seed=seed, max_length=length)
        copies = {*drawn} & {*model.data.words("train")} if not is_text else set()
    except LmexpError as error:  # its source may not be executed, or its words have moved
        source = source if drawn else str(error)
    return {"source": source, "drawn": drawn, "is_text": is_text and drawn, "copies": copies}


class Section:
    def __init__(self, study: Study, eps: float | None, trust: bool) -> None:
        self.trust = trust
        self.study, self.eps = study, study.sweep.eps if eps is None else eps
        self.lists = [part for part in study.by_data() if part.trained]
        self.recommendations = [recommend(part, self.eps) for part in self.lists]
        self.verdicts = every_curve(study, self.eps)
        self.curves = [curve for found in self.verdicts.values() for curve in found]
        self.exhibits = list(details(study, self.verdicts, self.eps, trust))
        self.findings = finder_lines(study, every=True)
        overfit = [run for part in self.lists for run in answer(part, self.eps).overfitting]
        self.overfitting = overfit_warning(deciding(study), overfit)
        self.command = command_lines.of_sweep(study.sweep)
        self.table = catalogue.runs_table(study.every_run) if study.every_run else None

    @property
    def challenge(self) -> Challenge | None:
        every = self.study.series.challenges if self.study.series else []
        return next((found for found in every[::-1] if found.sweep == self.study.sweep.id), None)

    @property
    def origins(self) -> list[tuple[dict[str, str], dict[str, str]]]:
        """For a reviewer: the best run of each version of the code, and the files of that."""
        runs = sorted(self.study.every_run, key=lambda run: -run.val_nll)
        found, store = [], self.study.store
        for run in {(r.provenance.source, *map(r.settings.get, GROUPS)): r for r in runs}.values():
            kept = filter(None, (sources.kept(store, run, kind) for kind in run.sources))
            files = {name: text for source in kept for name, text in source.files.items()}
            found.append((catalogue.facts(store, run), files))
        return found

    def log(self, exhibits: Named) -> None:
        """Send the table, the figures and the verdicts to wandb as one analysis run."""
        study = self.study
        lines = [line for found in self.recommendations for line in found.lines]
        lines += [*(curve.sentence for curve in self.curves), *self.findings, *study.troubles()]
        summary: Flat = {"verdict": "\n".join(lines)}
        for curve in (curve for curve in self.curves if curve.ordered):
            summary[f"plateau/{curve.key} {label(curve.fixed)}".strip()] = curve.plateau
        figures = {e.name: e.file("png").hex() for k, e in exhibits.items() if study.sweep.id in k}
        mirror.analysis(study.store, study.sweep.id, study.every_run, figures, summary)


class Overview:
    """The parts of one or more sweeps that share their validation words."""

    def __init__(self, parts: list[Study], section: Section) -> None:
        first, trained = parts[0], [study for study in parts if study.trained]
        self.name = first.data_name(first.runs[0].scored_on) or first.sweep.name
        cloud = losses.of_sweeps(trained, section.eps) if trained else losses.Cloud([], [])
        self.exhibits = list(together(parts, section.eps))
        self.shown = [e for e in self.exhibits if e.place == "answer"] or self.exhibits
        self.folded = [e for e in self.exhibits if e not in self.shown]
        self.best = [p for p in cloud.points if p.recommended]
        self.samples = [_samples(first.store, p, section.trust, i) for i, p in enumerate(self.best)]
        self.best.sort(key=lambda p: p.nll)

        # The picture that shows the answer comes first.
        self.pictures = [picture for exhibit in self.shown for picture in exhibit.pictures]
        lead = "lr" if "model" in cloud.keys else ""
        if len(cloud.keys) != 1 and any(e.name == "frontier" for e in self.shown):
            longer = {"model", "steps", "batch_size"} & {*cloud.keys}
            lead = "training compute" if longer else "parameters"
        first_title = f"Loss against {lead}"
        self.pictures.sort(key=lambda p: (p.exhibit.name != "series", p.title != first_title))


def _folders(study: Study) -> set[str]:
    """Those of this machine that the page could name, and that are no reader's business."""
    paths = [study.store.root]
    for run in {run.data: run for run in study.every_run}.values():
        for spec in [word_lists.spec_of(run), *word_lists.places(study.store, run.data)]:
            paths += word_lists.files(spec).values()
    return {f"{path.parent}{os.sep}" for path in paths if path.is_absolute() and path.parent.name}


def _render(template: str, hidden: Sequence[str] = (), **content: Any) -> str:
    def shown(value: object) -> object:
        for folder in hidden if type(value) is str else ():
            value = str(value).replace(folder, "")
        return printable(value) if type(value) is str else value

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, finalize=shown, **_STRICT)
    helpers = {"counted": counted, "listed": listed, "audit_facts": audit_facts}
    environment.globals.update(helpers, date=datetime.fromtimestamp, challenges=challenges)
    return environment.get_template(template).render(content)


def of_sweeps(sections: Sequence[Section]) -> tuple[str, Named]:
    folders = sorted({f for section in sections for f in _folders(section.study)}, reverse=True)
    by_words: dict[str, list[Study]] = {}
    for part in (part for section in sections for part in section.study.by_data()):
        by_words.setdefault(part.runs[0].scored_on, []).append(part)
    views = [Overview(parts, sections[0]) for parts in by_words.values()]
    named = {f"{s.study.sweep.id}-{e.name}": e for s in sections for e in s.exhibits}
    for number, (view, parts) in enumerate(zip(views, by_words.values(), strict=True), 1):
        own = parts[0].sweep.id if len(parts) == 1 else f"together{number}"
        ending = f"-{number}" if len(parts) == 1 and len(sections[0].lists) > 1 else ""
        named |= {f"{own}-{exhibit.name}{ending}": exhibit for exhibit in view.exhibits}
    return _render("report.html", folders, sections=sections, views=views), named


def of_table(given: Flat, found: Recommendation, eps: float | None) -> tuple[str, Named]:
    table = Table(given)
    exhibits = list(for_table(table, Band.of(eps)))
    rows = [[literal(row.get(name, "")) for name in table.columns] for row in table.rows]
    asked = f"Which {listed(table.keys)} should I use?"
    shown: Any = {"found": found, "exhibits": exhibits, "runs": (table.columns, rows)}
    return _render("table.html", question=asked, **shown), {f"table-{e.name}": e for e in exhibits}


def write(page: str, exhibits: Named, out: Path, figures: Path | None, form: str) -> None:
    files = {out: page.encode(errors="backslashreplace")}
    if figures:
        files |= {figures / f"{name}.{form}": one.file(form) for name, one in exhibits.items()}
    for path, written in files.items():
        with writing(path):
            replace_file(path, written)

"""The report: what it says of each sweep and each word list, and the page that holds it."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from lmexp.inference.model import Model
from lmexp.inference.sampling import MAX_LENGTH
from lmexp.reporting import catalogue, challenges, commands, tables
from lmexp.reporting.figures import gallery, losses
from lmexp.reporting.figures.gallery import Exhibit
from lmexp.reporting.plateaus import every_curve
from lmexp.reporting.printing import audit_facts
from lmexp.reporting.recommendation import Recommendation, finder_lines, overfit_warning, recommend
from lmexp.settings.defaults import GROUPS
from lmexp.settings.spec import Flat
from lmexp.stats.estimator import Band
from lmexp.store import datasets, sources
from lmexp.store.folder import Store, replace_file
from lmexp.store.records import Challenge
from lmexp.studies.study import Study, answer, deciding
from lmexp.studies.table import Table
from lmexp.terminal import LmexpError, counted, label, listed, literal, printable, writing
from lmexp.tracking import mirror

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
        self.exhibits = list(gallery.details(study, self.verdicts, self.eps, trust))
        self.findings = finder_lines(study, every=True)
        overfit = [run for part in self.lists for run in answer(part, self.eps).overfitting]
        self.overfitting = overfit_warning(deciding(study), overfit)
        self.command = commands.of_sweep(study.sweep)
        self.table = tables.runs_table(study.every_run) if study.every_run else None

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
        self.exhibits = list(gallery.together(parts, section.eps))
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
        for spec in [datasets.spec_of(run), *datasets.places(study.store, run.data)]:
            paths += datasets.files(spec).values()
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


def of_table(
    options: dict[str, Any], found: Recommendation, eps: float | None
) -> tuple[str, Named]:
    table = Table.of(options)
    exhibits = list(gallery.of_table(table, Band.of(eps)))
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

"""The report: what it says of each sweep and each word list, and the page that holds it."""

import os
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from lmexp.inference.model import Model
from lmexp.inference.sampling import MAX_LENGTH
from lmexp.reporting import catalogue, challenges, commands, tables
from lmexp.reporting.figures import gallery, losses, returns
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
from lmexp.studies.study import Study, answer, deciding, names_data
from lmexp.studies.table import Table
from lmexp.terminal import LmexpError, counted, label, listed, literal, printable, writing
from lmexp.tracking import mirror

_STRICT: Any = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
WORDS = 24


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
        self.trust, self.keys = trust, [k for k in study.keys if not names_data(k) and k != "task"]
        self.study, self.eps = study, study.sweep.eps if eps is None else eps
        self.lists = [part for part in study.by_data() if part.trained]
        self.recommendations = [recommend(part, self.eps) for part in self.lists]
        decided = deciding(study)
        self.verdicts = every_curve(study, self.eps)
        self.curves = [curve for found in self.verdicts.values() for curve in found]
        self.exhibits = [
            Exhibit(f"plateau-{key}", "evidence", partial(returns.plateau, study, curves))
            for key, curves in self.verdicts.items()
        ]
        self.overviews: dict[str, list[Exhibit]] = {}  # by validation words
        for number, part in enumerate(parts := study.by_data(), 1):
            own = self.overviews[part.runs[0].scored_on] = list(gallery.together([part], self.eps))
            for exhibit in (
                *own,
                *(gallery.details(part, self.eps, trust) if part.trained else ()),
            ):
                if len(parts) > 1:
                    exhibit.name += f"-{number}"
                    exhibit.about = f"{study.data_name(part.runs[0].scored_on)}: "
                self.exhibits.append(exhibit)
        self.findings = finder_lines(study, every=True)
        self.overfitting = overfit_warning(
            decided, [run for part in self.lists for run in answer(part, self.eps).overfitting]
        )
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

    def log(self) -> None:
        """Send the table, the figures and the verdicts to wandb as one analysis run."""
        study = self.study
        lines = [line for found in self.recommendations for line in found.lines]
        lines += [*(curve.sentence for curve in self.curves), *self.findings, *study.troubles()]
        summary: Flat = {"verdict": "\n".join(lines)}
        for curve in (curve for curve in self.curves if curve.ordered):
            summary[f"plateau/{curve.key} {label(curve.fixed)}".strip()] = curve.plateau
        figures = {exhibit.name: exhibit.file("png").hex() for exhibit in self.exhibits}
        mirror.analysis(study.store, study.sweep.id, study.every_run, figures, summary)


class Overview:
    """The parts of one or more sweeps that share their validation words."""

    def __init__(self, parts: list[tuple[Section, Study]]) -> None:
        (section, first), trained = parts[0], [study for _, study in parts if study.trained]
        self.name = first.data_name(first.runs[0].scored_on) or first.sweep.name
        cloud = losses.of_sweeps(trained, section.eps) if trained else None
        self.exhibits = [e for s, _ in parts for e in s.overviews[first.runs[0].scored_on]]
        self.overlaid = list(gallery.together(trained, section.eps)) if trained[1:] else []
        if self.overlaid:
            self.exhibits = self.overlaid + [
                e for e in self.exhibits if e.name.startswith("finder")
            ]
        self.shown = [e for e in self.exhibits if e.place == "answer"] or self.exhibits
        self.folded = [e for e in self.exhibits if e not in self.shown]
        self.best = [p for p in cloud.points if p.recommended] if cloud else []
        self.samples = [_samples(first.store, p, section.trust, i) for i, p in enumerate(self.best)]
        self.best.sort(key=lambda p: p.nll)

        # The picture that shows the answer comes first.
        self.pictures = [picture for exhibit in self.shown for picture in exhibit.pictures]
        keys, lead = cloud.keys if cloud else [], "lr" if cloud and "model" in cloud.keys else ""
        if len(keys) != 1 and any(e.name.startswith("frontier") for e in self.shown):
            lead = (
                "training compute" if {"model", "steps", "batch_size"} & {*keys} else "parameters"
            )
        self.pictures.sort(key=lambda p: p.kind != "series" and p.title != f"Loss against {lead}")


def _folders(study: Study) -> set[str]:
    """Those of this machine that the page could name, and that are no reader's business."""
    paths = [study.store.root]
    for run in {run.data: run for run in study.every_run}.values():
        for spec in [datasets.spec_of(run), *datasets.places(study.store, run.data)]:
            paths += datasets.files(spec).values()
    return {f"{path.parent}{os.sep}" for path in paths if path.is_absolute() and path.parent.name}


Content = tuple[str, dict[str, Exhibit]]  # a page, and its figures by the names of their files


def _render(template: str, hidden: Sequence[str] = (), **content: Any) -> str:
    def shown(value: object) -> object:
        for folder in hidden if type(value) is str else ():
            value = str(value).replace(folder, "")
        return printable(value) if type(value) is str else value

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, finalize=shown, **_STRICT)
    environment.globals.update(date=datetime.fromtimestamp, counted=counted, challenges=challenges)
    return environment.get_template(template).render(
        audit_facts=audit_facts, listed=listed, **content
    )


def of_sweeps(sections: Sequence[Section]) -> Content:
    folders = sorted({f for section in sections for f in _folders(section.study)}, reverse=True)
    by_words: dict[str, list[tuple[Section, Study]]] = {}
    for section in sections:
        for part in section.study.by_data():
            by_words.setdefault(part.runs[0].scored_on, []).append((section, part))
    views = [Overview(parts) for parts in by_words.values()]
    page = _render("report.html", folders, sections=sections, views=views)
    named = [(section.study.sweep.id, section.exhibits) for section in sections]
    named += [(f"together{i}", view.overlaid) for i, view in enumerate(views, 1)]
    return page, {f"{name}-{e.name}": e for name, exhibits in named for e in exhibits}


def of_table(options: dict[str, Any], found: Recommendation, eps: float | None) -> Content:
    table = Table.of(options)
    exhibits = list(gallery.of_table(table, Band.of(eps)))
    rows = [[literal(row.get(name, "")) for name in table.columns] for row in table.rows]
    asked = f"Which {listed(table.keys)} should I use?"
    shown: Any = {"found": found, "exhibits": exhibits, "runs": (table.columns, rows)}
    return _render("table.html", question=asked, **shown), {f"table-{e.name}": e for e in exhibits}


def write(content: Content, out: Path, figures: Path | None, form: str) -> None:
    page, exhibits = content
    files = {out: page.encode(errors="backslashreplace")}
    if figures:
        files |= {figures / f"{name}.{form}": one.file(form) for name, one in exhibits.items()}
    for path, written in files.items():
        with writing(path):
            replace_file(path, written)

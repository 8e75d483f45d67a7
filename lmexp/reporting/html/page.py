"""The report: what it says of each sweep and each word list, and the page that holds it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from lmexp.inference.model import Model
from lmexp.inference.sampling import MAX_LENGTH
from lmexp.reporting import catalogue, challenges, commands, tables
from lmexp.reporting.figures import gallery, losses
from lmexp.reporting.figures.gallery import Exhibit, Picture
from lmexp.reporting.plateaus import every_curve
from lmexp.reporting.printing import audit_facts
from lmexp.reporting.recommendation import Recommendation, finder_lines, overfit_warning, recommend
from lmexp.settings.defaults import GROUPS
from lmexp.settings.spec import Flat
from lmexp.stats.estimator import Band
from lmexp.store import datasets, sources
from lmexp.store.folder import Store, replace_file
from lmexp.store.records import Challenge, Run
from lmexp.studies.study import FRACTION, Study, answer, deciding, names_data
from lmexp.studies.table import Table
from lmexp.terminal import LmexpError, counted, label, listed, literal, printable, writing
from lmexp.tracking import mirror

_STRICT: Any = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
WORDS = 24
PASSAGE = {"char": 400, "word": 80, "token": 80}  # tokens of a text


@dataclass
class Samples:
    source: str
    drawn: list[str]
    is_text: bool = False
    copies: set[str] = field(default_factory=set)  # of training words


def _samples(store: Store, name: str, run: Run, trust: bool, seed: int) -> Samples:
    model, is_text = Model(store, run, (), trust), run.settings["data.kind"] == "text"
    count, length = (1, PASSAGE[str(run.settings["data.unit"])]) if is_text else (WORDS, MAX_LENGTH)
    try:
        found = Samples(name, model.sample(count, seed=seed, max_length=length), is_text)
    except LmexpError as error:  # the model's source may not be executed
        return Samples(str(error), [])
    with suppress(LmexpError):  # the words have moved
        found.copies = set() if is_text else {*found.drawn} & {*model.data.words("train")}
    return found


class Section:
    def __init__(self, study: Study, eps: float | None, trust: bool) -> None:
        self.trust = trust
        self.study, self.eps = study, study.sweep.eps if eps is None else eps
        self.lists = [part for part in study.by_data() if part.trained]
        self.recommendations = [recommend(part, self.eps) for part in self.lists]
        decided = deciding(study)
        self.verdicts = every_curve(study, self.eps)
        self.curves = [curve for found in self.verdicts.values() for curve in found]
        self.exhibits = list(gallery.evidence(study, self.verdicts))
        self.overviews: dict[str, list[Exhibit]] = {}  # by validation words
        parts = study.by_data()
        for number, part in enumerate(parts, 1):
            scored_on = part.runs[0].scored_on
            self.overviews[scored_on] = list(gallery.together([part], self.eps))
            for exhibit in (*self.overviews[scored_on], *gallery.details(part, self.eps, trust)):
                if len(parts) > 1:
                    exhibit.name += f"-{number}"
                    exhibit.caption = f"{study.data_name(scored_on)}: {exhibit.caption}"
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

    def at(self, place: str) -> list[Exhibit]:
        return [exhibit for exhibit in self.exhibits if exhibit.place == place]

    def log(self) -> None:
        """Send the table, the figures and the verdicts to wandb as one analysis run."""
        study = self.study
        lines = [line for found in self.recommendations for line in found.lines]
        lines += [*(curve.sentence for curve in self.curves), *self.findings, *study.troubles()]
        summary: Flat = {"verdict": "\n".join(lines)}
        for curve in (curve for curve in self.curves if curve.ordered):
            summary[f"plateau/{curve.key} {label(curve.fixed)}".strip()] = curve.plateau
        figures = {exhibit.name: exhibit.file("png") for exhibit in self.exhibits}
        mirror.analysis(study.store, study.sweep, study.every_run, figures, summary)


def question(studies: Sequence[Study]) -> str:
    study, *others = studies
    if others:
        names = [one.sweep.name for one in studies]
        distinct = len(set(names)) == len(names) <= 3
        return f"How do {listed(names) if distinct else f'these {len(names)} sweeps'} compare?"
    keys = [key for key in study.keys if not names_data(key) and key != "task"]
    keys = [key for key in keys if key != "lr"] or keys
    if study.sweep.kind == "challenge":
        return "Is my change better?"
    if study.sweep.kind == "tune":
        path = next((run.settings["data.path"] for run in study.runs), None)
        return f"What is a good model for {Path(str(path)).name if path else 'these words'}?"
    if study.runs and all(run.range_test for run in study.runs):
        return "Which learning rate should I start from?"
    if keys == [FRACTION]:
        return "Would more words help?"
    if "model" in keys or len(keys) > 4:
        return f"Which {'model' if 'model' in keys else 'settings'} should I use?"
    return f"Which {listed(keys)} should I use?" if keys else "How good is this model?"


class Overview:
    """The parts of one or more sweeps that share their validation words."""

    def __init__(self, parts: list[tuple[Section, Study]]) -> None:
        (section, first), self.studies = parts[0], [study for _, study in parts]
        self.name = first.data_name(first.runs[0].scored_on) or first.sweep.name
        self.trained = [(study, section.eps) for section, study in parts if study.trained]
        self.exhibits = [e for s, _ in parts for e in s.overviews[first.runs[0].scored_on]]
        self.overlaid: list[Exhibit] = []
        self.trust = section.trust
        if len(self.trained) > 1:
            self.overlaid = list(gallery.together([s for s, _ in self.trained], section.eps))
            tests = [exhibit for exhibit in self.exhibits if exhibit.name.startswith("finder")]
            self.exhibits = self.overlaid + tests
        self.shown = [e for e in self.exhibits if e.place == "answer"] or self.exhibits
        self.folded = [e for e in self.exhibits if e not in self.shown]

    @cached_property
    def pictures(self) -> list[Picture]:
        """The one that shows the answer comes first."""
        found = [picture for exhibit in self.shown for picture in exhibit.pictures]
        keys = losses.keys_of(self.studies)
        costs = next((e for e in self.shown if e.name.startswith("frontier")), None)
        lead = next((p for p in found if p.title == "Loss against lr" and "model" in keys), None)
        if costs and len(keys) != 1:
            by_size, by_compute = costs.pictures
            lead = by_compute if {"model", "steps", "batch_size"} & set(keys) else by_size
        if lead and not self.studies[0].series:
            found.insert(0, found.pop(found.index(lead)))
        return found

    @cached_property
    def ranking(self) -> str:
        """Of the sweeps' recommendations, if there are several."""
        scores = sorted(
            (point.nll, losses.name_among(study, self.studies))
            for study, eps in self.trained
            for point in losses.points(study, eps)
            if point.recommended
        )
        if len(scores) < 2:
            return ""
        (best, name), *rest = scores
        behind = listed(f"{nll:.3f} for {other}" for nll, other in rest[:3])
        return f"Sweep {name} reaches the lowest validation loss: {best:.3f}, against {behind}."

    @cached_property
    def samples(self) -> list[Samples]:
        found = []
        for seed, (study, eps) in enumerate(self.trained):
            run = answer(study, eps).run
            name = losses.name_among(study, self.studies) if self.overlaid else "The model"
            found.append(_samples(study.store, f"{name} (run {run.id})", run, self.trust, seed))
        return found


def overviews(sections: Sequence[Section]) -> list[Overview]:
    by_words: dict[str, list[tuple[Section, Study]]] = {}
    for section in sections:
        for part in section.study.by_data():
            by_words.setdefault(part.runs[0].scored_on, []).append((section, part))
    return [Overview(parts) for parts in by_words.values()]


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
    return environment.get_template(template).render(audit_facts=audit_facts, **content)


def of_sweeps(sections: Sequence[Section]) -> Content:
    folders = sorted({f for section in sections for f in _folders(section.study)}, reverse=True)
    views, asked = overviews(sections), question([section.study for section in sections])
    page = _render("report.html", folders, sections=sections, views=views, question=asked)
    named = [(section.study.sweep.id, section.exhibits) for section in sections]
    named += [(f"together{i}", view.overlaid) for i, view in enumerate(views, 1)]
    return page, {f"{name}-{e.name}": e for name, exhibits in named for e in exhibits}


def of_table(table: Table, found: Recommendation, eps: float | None) -> Content:
    exhibits = list(gallery.of_table(table, Band.of(eps)))
    rows = [[literal(row.get(name, "")) for name in table.columns] for row in table.rows]
    asked = f"Which {listed(table.keys)} should I use?"
    shown: Any = {"found": found, "exhibits": exhibits, "runs": (table.columns, rows)}
    return _render("table.html", question=asked, **shown), {f"table-{e.name}": e for e in exhibits}


def write(
    page: str, exhibits: dict[str, Exhibit], out: Path, figures: Path | None, form: str
) -> None:
    files = {out: page.encode(errors="backslashreplace")}
    if figures:
        files |= {figures / f"{name}.{form}": one.file(form) for name, one in exhibits.items()}
    for path, content in files.items():
        with writing(path):
            replace_file(path, content)

"""What a page folds away for each sweep: its evidence, its insides, its runs and their origins."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import NamedTuple

from lmexp.errors import LmexpError
from lmexp.reporting import catalogue, command_lines
from lmexp.reporting.curve import Curve
from lmexp.reporting.figures import diagnostics, embeddings, heatmaps, histograms, plateau, points
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.html import blocks
from lmexp.reporting.html.blocks import Block, Grid
from lmexp.reporting.html.exhibit import Exhibit, Gallery, Place, Topic, galleries
from lmexp.reporting.html.findings import Findings
from lmexp.reporting.html.views import view_of
from lmexp.reporting.printing import audit_facts
from lmexp.settings.defaults import GROUPS
from lmexp.store import Run, sources
from lmexp.studies import Study, answer
from lmexp.wording import counted


class KeyVerdict(NamedTuple):
    sentence: str
    grid: Grid


class Origin(NamedTuple):
    """A run's facts, and the text of the files that defined it, by their names."""

    facts: dict[str, str]
    files: dict[str, str]


class WordList(NamedTuple):
    name: str
    facts: dict[str, str]


@dataclass
class Details:
    of_sweep: str  # ends each title, on a page of several sweeps
    eps: float
    warnings: list[Block]
    evidence: list[Gallery]
    verdicts: dict[str, list[KeyVerdict]]  # by key
    inside: list[Gallery]
    runs: Grid | None
    origins: list[Origin]
    word_lists: list[WordList]
    signature: str
    command: str


def details_of(sweep: Findings, exhibits: list[Exhibit], is_one_of_several: bool) -> Details:
    study = sweep.study
    started = date.fromtimestamp(study.sweep.started)
    size = counted(len(study.everything), "run")
    recommended = [answer(part, sweep.eps).run for part in sweep.word_lists]
    return Details(
        of_sweep=f" of {study.sweep.id}" if is_one_of_several else "",
        eps=sweep.eps,
        warnings=_warnings(sweep),
        evidence=galleries(exhibit for exhibit in exhibits if exhibit.place is Place.EVIDENCE),
        verdicts={key: _verdicts(curves) for key, curves in sweep.curves_by_key.items()},
        inside=galleries(exhibit for exhibit in exhibits if exhibit.place is Place.INSIDE),
        runs=blocks.grid(*catalogue.runs_table(study.every_run)) if study.every_run else None,
        origins=_origins(study, recommended),
        word_lists=_word_lists(study),
        signature=f"lmexp sweep {study.sweep.id} of {started}, {size}.",
        command=command_lines.of_sweep(study.sweep),
    )


def _warnings(sweep: Findings) -> list[Block]:
    """Return the curves' warnings, each once, without those that the answer has given."""
    troubles = sweep.study.troubles()
    texts = []
    for curve in sweep.curves:
        for text in curve.warnings:
            if text not in texts and text not in troubles and text != curve.rise_warning:
                texts.append(text)
    return [blocks.warning(text) for text in texts]


def _verdicts(curves: list[Curve]) -> list[KeyVerdict]:
    return [
        KeyVerdict(curve.sentence, blocks.grid(*curve.table, curve.table_note)) for curve in curves
    ]


def _origins(study: Study, recommended: list[Run]) -> list[Origin]:
    """Give a reviewer a run for each version of the code and each choice of parts.

    That is a recommended run if there is one, and otherwise the best.
    """
    worst_first = sorted(study.every_run, key=lambda run: -run.loss)
    best_runs = {}
    for run in [*worst_first, *recommended]:
        parts = tuple(run.settings.get(group) for group in GROUPS)
        best_runs[run.provenance.source, parts] = run

    origins = []
    for run in best_runs.values():
        files: dict[str, str] = {}
        for kind in run.sources:
            if source := sources.kept(study.store, run, kind):
                files.update(source.files)
        origins.append(Origin(catalogue.facts(study.store, run), files))
    return origins


def _word_lists(study: Study) -> list[WordList]:
    audits = study.audits.items()
    return [WordList(study.data_name(scored_on), audit_facts(audit)) for scored_on, audit in audits]


def folded_exhibits(sweep: Findings, palette: Palette, trust_source: bool) -> list[Exhibit]:
    """Choose the figures of one sweep's evidence and insides."""
    exhibits = []
    for key, curves in sweep.curves_by_key.items():
        draw = partial(plateau.plateau, sweep.study, curves, palette)
        exhibits.append(Exhibit(Topic.PLATEAU, Place.EVIDENCE, draw, suffix=key))
    if sweep.study.sweep.script:  # lmexp cannot see inside it
        return [replace(exhibit, of_script=True) for exhibit in exhibits]
    for number, part in enumerate(sweep.word_lists, 1):
        of_this_list = list(_heatmaps(part, sweep.eps))
        of_this_list += _insides(part, sweep.eps, palette, trust_source)
        if len(sweep.word_lists) > 1:
            name = sweep.study.data_name(part.best().scored_on)
            of_this_list = [
                replace(exhibit, suffix=str(number), word_list=name) for exhibit in of_this_list
            ]
        exhibits += of_this_list
    return exhibits


def _heatmaps(study: Study, eps: float) -> Iterator[Exhibit]:
    configurations = points.of_sweeps([study], eps)
    sizes = [key for key in study.sizes if key in configurations.keys]
    if len(sizes) < 2 or configurations.are_trials:
        return
    if "emb_dim" in sizes and "n_hidden" in sizes:
        sizes = ["emb_dim", "n_hidden"]
    draw = partial(heatmaps.heatmaps, configurations, rows=sizes[0], columns=sizes[1], eps=eps)
    yield Exhibit(Topic.HEATMAPS, Place.EVIDENCE, draw)


def _insides(study: Study, eps: float, palette: Palette, trust_source: bool) -> Iterator[Exhibit]:
    watched = view_of(study).watched(study)
    with suppress(LmexpError):  # The words have moved, or the model's file has changed.
        probes = histograms.probes(watched, trust_source)
        yield Exhibit(Topic.ACTIVATIONS, Place.INSIDE, partial(histograms.activations, probes))
        yield Exhibit(Topic.GRADIENTS, Place.INSIDE, partial(histograms.gradients, probes))
    yield Exhibit(Topic.UPDATES, Place.INSIDE, partial(diagnostics.update_ratios, watched))
    if diagnostics.runs_that_log_layers(watched):
        health = partial(diagnostics.diagnostics, watched, palette)
        yield Exhibit(Topic.DIAGNOSTICS, Place.INSIDE, health)
    recommended = answer(study, eps).run
    if recommended.embedding:
        draw = partial(embeddings.embeddings, study.store, recommended)
        yield Exhibit(Topic.EMBEDDINGS, Place.INSIDE, draw)

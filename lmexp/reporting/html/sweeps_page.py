"""The page for one or more sweeps."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.html import answers
from lmexp.reporting.html.details import details_of, folded_exhibits
from lmexp.reporting.html.exhibit import Gallery, galleries
from lmexp.reporting.html.findings import Findings
from lmexp.reporting.html.overview import Overview
from lmexp.reporting.html.page import FigureFile, Page, render
from lmexp.reporting.html.samples import Samples, draw_samples
from lmexp.store import word_lists
from lmexp.studies import Study
from lmexp.studies.differences import refuse_other_data, refuse_other_scores


class Showcase(NamedTuple):
    """The figures and samples of one set of validation words."""

    on_words: str  # ends each heading, on a page of several sets
    gallery: Gallery
    samples: list[Samples]


def sweeps_page(sweeps: Sequence[Findings], trust_source: bool) -> Page:
    _refuse_scripts_that_do_not_compare(sweeps)
    palette = Palette.of([sweep.study for sweep in sweeps])
    details = []
    figures = []
    for sweep in sweeps:
        exhibits = folded_exhibits(sweep, palette, trust_source)
        details.append(details_of(sweep, exhibits, is_one_of_several=len(sweeps) > 1))
        figures += [FigureFile(sweep.study.sweep.id, exhibit.name, exhibit) for exhibit in exhibits]

    overviews = _overviews(sweeps, palette)
    figures += _files_of_overviews(overviews)
    showcases = [_showcase(overview, len(overviews) > 1, trust_source) for overview in overviews]
    lead = None
    if showcases and showcases[0].gallery.pictures:  # The first picture goes beside the verdict.
        lead = Gallery([showcases[0].gallery.pictures.pop(0)])

    html = render(
        "sweeps.html",
        hidden_folders=_private_folders(sweeps),
        question=answers.question(sweeps),
        headline=answers.headline(sweeps, overviews),
        has_answer=bool(answers.every_recommendation(sweeps)),
        of_models=not sweeps[0].study.sweep.script,
        lead=lead,
        answers=answers.written_answers(sweeps, overviews),
        showcases=showcases,
        training=galleries(exhibit for overview in overviews for exhibit in overview.folded),
        details=details,
        eps=sweeps[0].eps,
    )
    return Page(html, figures)


def _refuse_scripts_that_do_not_compare(sweeps: Sequence[Findings]) -> None:
    runs = [sweep.study.runs[0] for sweep in sweeps if sweep.study.runs]
    if any(run.script for run in runs):
        for run in runs[1:]:
            refuse_other_scores(sweeps[0].study.store, runs[0], run)
            refuse_other_data(runs[0], run.scored_on, {})


def _overviews(sweeps: Sequence[Findings], palette: Palette) -> list[Overview]:
    by_words: dict[str, list[Study]] = defaultdict(list)
    for sweep in sweeps:
        for part in sweep.study.by_data():
            by_words[part.runs[0].scored_on].append(part)
    return [Overview(parts, sweeps[0].eps, palette) for parts in by_words.values()]


def _files_of_overviews(overviews: list[Overview]) -> list[FigureFile]:
    """Name each figure for its sweep, with a number if that sweep has several word lists."""
    sweep_ids = [part.sweep.id for overview in overviews for part in overview.parts]
    files = []
    for number, overview in enumerate(overviews, 1):
        is_shared = len(overview.parts) > 1
        owner = f"together{number}" if is_shared else overview.parts[0].sweep.id
        ending = f"-{number}" if sweep_ids.count(owner) > 1 else ""
        for exhibit in overview.exhibits:
            files.append(FigureFile(owner, exhibit.name + ending, exhibit))
    return files


def _showcase(overview: Overview, is_one_of_several: bool, trust_source: bool) -> Showcase:
    store = overview.parts[0].store
    samples = [
        draw_samples(store, point, trust_source, seed)
        for seed, point in enumerate(overview.recommended)
        if not point.runs[0].script
    ]
    on_words = f" on {overview.name}" if is_one_of_several else ""
    return Showcase(on_words, Gallery(overview.pictures()), samples)


def _private_folders(sweeps: Sequence[Findings]) -> list[str]:
    """Return this machine's folders that the page could name, which are no reader's business."""
    paths = []
    for sweep in sweeps:
        store = sweep.study.store
        paths.append(store.root)
        one_run_per_list = {run.data: run for run in sweep.study.every_run if not run.script}
        for run in one_run_per_list.values():
            for spec in [word_lists.spec_of(run), *word_lists.places(store, run.data)]:
                paths += word_lists.files(spec).values()
    folders = {path.parent for path in paths if path.is_absolute() and path.parent.name}
    # A folder comes before its parent, or cutting the parent would leave the folder's name.
    return sorted((f"{folder}{os.sep}" for folder in folders), reverse=True)

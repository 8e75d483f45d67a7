"""The top of the report: its question, and for each word list the figures that answer it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lmexp.reporting import samples
from lmexp.reporting.figures import answers, gallery
from lmexp.reporting.figures.gallery import Exhibit, Picture
from lmexp.reporting.sections import Section
from lmexp.terminal import listed
from lmexp.verdicts.answers import answer
from lmexp.verdicts.study import FRACTION, Study, names_data


def question(studies: Sequence[Study]) -> str:
    study, *others = studies
    if others:
        names = [one.sweep.name for one in studies]
        distinct = len(set(names)) == len(names) <= 3
        return f"How do {listed(names) if distinct else f'these {len(names)} sweeps'} compare?"
    keys = [key for key in study.keys if not names_data(key) and key != "task"]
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
        if len(self.trained) > 1:
            self.overlaid = list(gallery.together([s for s, _ in self.trained], section.eps))
            self.exhibits = self.overlaid + [
                e for e in self.exhibits if e.name.startswith("finder")
            ]
        self.shown = [e for e in self.exhibits if e.place == "answer"] or self.exhibits
        self.folded = [e for e in self.exhibits if e not in self.shown]

    @cached_property
    def pictures(self) -> list[Picture]:
        """The one that shows the answer comes first."""
        found = [picture for exhibit in self.shown for picture in exhibit.pictures]
        keys = answers.keys_of(self.studies)
        costs = next((e for e in self.shown if e.name.startswith("frontier")), None)
        if costs and len(keys) != 1:
            by_size, by_compute = costs.pictures
            lead = by_compute if {"model", "steps", "batch_size"} & set(keys) else by_size
            found.insert(0, found.pop(found.index(lead)))
        return found

    @cached_property
    def ranking(self) -> str:
        """Of the sweeps' recommendations, if there are several."""
        scores = sorted(
            (point.nll, answers.name_among(study, self.studies))
            for study, eps in self.trained
            for point in answers.points(study, eps)
            if point.recommended
        )
        if len(scores) < 2:
            return ""
        (best, name), *rest = scores
        behind = listed(f"{nll:.3f} for {other}" for nll, other in rest[:3])
        return f"Sweep {name} reaches the lowest validation loss: {best:.3f}, against {behind}."

    @cached_property
    def samples(self) -> list[samples.Samples]:
        named = {}
        for study, eps in self.trained:
            run = answer(study, eps).run
            source = answers.name_among(study, self.studies) if self.overlaid else "The model"
            named[f"{source} (run {run.id})"] = run
        return samples.beside_counting(self.studies[0].store, named) if named else []


def overviews(sections: Sequence[Section]) -> list[Overview]:
    by_words: dict[str, list[tuple[Section, Study]]] = {}
    for section in sections:
        for part in section.study.by_data():
            by_words.setdefault(part.runs[0].scored_on, []).append((section, part))
    return [Overview(parts) for parts in by_words.values()]

"""What differs between the pages of the kinds of sweep. `view_of` alone looks at the kind."""

from collections.abc import Callable
from typing import NamedTuple

from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Study
from lmexp.studies.answers import deciding
from lmexp.wording import listed

MAX_NAMED_KEYS = 4


class View(NamedTuple):
    question: str  # the page's title
    watched: Callable[[Study], Study]  # picks the stage whose training is drawn


def view_of(study: Study) -> View:
    match study.sweep.kind:
        case SweepKind.GRID | SweepKind.SETTLE:
            return View(_question_of_keys(study), _sweep_proper)
        case SweepKind.CHALLENGE:
            return View("Is my change better?", _sweep_proper)
        case SweepKind.TUNE:
            # Trials are scored only once, so only a later stage has curves to draw.
            return View(f"What is a good model for {_data_file(study)}?", deciding)


def _sweep_proper(study: Study) -> Study:
    return study


def _question_of_keys(study: Study) -> str:
    if study.runs and all(run.range_test for run in study.runs):
        return "Which learning rate should I start from?"
    # The rate is the question only when nothing else varies.
    keys = [key for key in study.questions if key != "lr"] or study.questions
    if not keys:
        return "How good is this model?"
    if keys == [FRACTION]:
        return "Would more words help?"
    if "model" in keys:
        return "Which model should I use?"
    if len(keys) > MAX_NAMED_KEYS:
        return "Which settings should I use?"
    return f"Which {listed(keys)} should I use?"


def _data_file(study: Study) -> str:
    path = study.runs[0].settings["data.path"] if study.runs else None
    return str(path).split("/")[-1] if path else "these words"

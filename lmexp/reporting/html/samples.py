"""Words or text drawn from a recommended model, for the page."""

from collections.abc import Sequence
from typing import NamedTuple

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting.figures.points import Point
from lmexp.store import Store

N_WORDS = 24
TEXT_CHARACTERS = 400
TEXT_WORDS = 80


class Word(NamedTuple):
    text: str
    is_copy: bool  # of a training word


class Samples(NamedTuple):
    """A model of running text gives `text`, and a model of a list gives `words`."""

    caption: str
    text: str = ""
    words: Sequence[Word] = ()


def draw_samples(store: Store, point: Point, trust_source: bool, seed: int) -> Samples:
    model = Model(store, point.runs[0], (), trust_source)
    caption = f"{point.sweep or 'The model'} (run {model.id}) made these up."
    try:
        if model.settings["data.kind"] == "text":
            length = TEXT_CHARACTERS if model.settings["data.unit"] == "char" else TEXT_WORDS
            (text,) = model.sample(1, seed=seed, max_length=length)
            return Samples(caption, text=text)
        drawn = model.sample(N_WORDS, seed=seed)
    except LmexpError as error:  # Its source may not be executed.
        return Samples(str(error))

    training_words = _training_words(model)
    words = [Word(word, is_copy=word in training_words) for word in drawn]
    if any(word.is_copy for word in words):
        caption += " A star marks a word that is in the training list."
    return Samples(caption, words=words)


def _training_words(model: Model) -> set[str]:
    try:
        return set(model.data.words("train"))
    except LmexpError:  # The list has moved, and the samples are still worth showing.
        return set()

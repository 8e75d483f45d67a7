"""A model's samples beside the n-gram's, for the report."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from lmexp.errors import LmexpError
from lmexp.inference import counting, sampling
from lmexp.inference.model import Model
from lmexp.store.datasets import stored_audit
from lmexp.store.folder import Store
from lmexp.store.records import Run

WORDS = 24
PASSAGE = {"char": 400, "word": 80}  # tokens of a text


@dataclass
class Samples:
    source: str
    drawn: list[str]
    is_text: bool = False
    copies: set[str] = field(default_factory=set)  # of training words


def beside_counting(store: Store, named: dict[str, Run]) -> list[Samples]:
    """The runs share their validation words."""
    runs = list(named.values())
    is_text = runs[0].settings["data.kind"] == "text"
    count, length = WORDS, sampling.MAX_LENGTH
    if is_text:
        count, length = 1, PASSAGE[str(runs[0].settings["data.unit"])]
    found, models = [], [Model(store, run) for run in runs]
    for seed, (name, model) in enumerate(zip(named, models, strict=True)):
        try:
            drawn = model.sample(count, seed=seed, max_length=length)
            found.append(Samples(name, drawn, is_text))
        except LmexpError as error:  # the model's source has changed since
            found.append(Samples(str(error), []))
    with suppress(LmexpError):  # the words have moved
        data = models[0].data
        if audit := stored_audit(store, data.id):
            tuned = audit["baselines"]
            odds = counting.predictor(data, tuned["ngram_context"], tuned["ngram_backoff"])
            rng = np.random.default_rng(len(models))
            drawn = sampling.sample(odds, data.vocabulary, count, rng, max_length=length)
            found.append(Samples("The n-gram", drawn, is_text))
        seen = set() if is_text else set(data.words("train"))
        for samples in found:
            samples.copies = seen.intersection(samples.drawn)
    return found

"""Score one model, or several together, over a whole split and over its parts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.errors import LmexpError
from lmexp.inference import mixture
from lmexp.inference.model import Model
from lmexp.models import ngram

LAST_POSITION = 16  # later characters are counted together
Scores = dict[str, Any]  # docs/settings.md lists the fields


def scores_of(models: Sequence[Model], split: Split, mix: bool) -> Scores:
    """Score the mean of the models' probabilities, and with `mix` its mixture with an n-gram."""
    _refuse_different_data(models)
    data = models[0].data
    member_nlls = [model.example_nll(split) for model in models]
    nll = mixture.ensemble_nll(member_nlls)
    mean_nll = data.mean(nll, split)
    weights = mixture.example_weights(data, split)
    is_seen = _is_in_a_training_word(models, split)

    scores: Scores = {
        "id": "+".join(model.id for model in models),
        "split": split,
        "nll": mean_nll,
        "examples": len(nll),
        "perplexity": float(np.exp(mean_nll)),
        "bits": mean_nll / math.log(2),
        "seen": _among(is_seen, nll, weights),
        "unseen": _among(~is_seen, nll, weights),
        "by_position": _by_position(data, split, nll, weights),
        "members": {},
    }
    for model, member_nll in zip(models, member_nlls, strict=True):
        scores["members"][model.id] = data.mean(member_nll, split)
    if mix:
        scores |= mixture.with_ngram(models, split)._asdict()
    elif split == "test":  # the store has the n-gram's score on validation only
        context, backoff = ngram.tune(data)
        probabilities = ngram.probabilities(data, split, context, backoff)
        scores["ngram_nll"] = data.mean(-np.log(probabilities), split)
    return scores


def _refuse_different_data(models: Sequence[Model]) -> None:
    first, *others = models
    for other in others:
        if other.data.scored_on != first.data.scored_on:
            raise LmexpError(
                f"Runs {first.id} and {other.id} have different words, tokens or splits, so "
                "they cannot be scored together. Choose runs with the same data settings."
            )


def _is_in_a_training_word(models: Sequence[Model], split: Split) -> Array:
    """Say of each example whether any of the models trained on its word. A text has no words."""
    data = models[0].data
    if data.is_text:
        return np.zeros(data.size(split), bool)
    training_words = set()
    for model in models:
        training_words.update(model.data.words("train"))
    words = data.words(split)
    is_seen = [word in training_words for word in words]
    n_examples = [len(word) + 1 for word in words]
    return np.repeat(is_seen, n_examples)


def _by_position(data: Dataset, split: Split, nll: Array, weights: Array) -> list[Scores]:
    if data.is_text:
        return []
    positions = np.minimum(data.position[data.spans[split]] + 1, LAST_POSITION)
    rows = []
    for position in np.unique(positions):
        rows.append({"position": int(position)} | _among(positions == position, nll, weights))
    return rows


def _among(chosen: Array, nll: Array, weights: Array) -> Scores:
    if not chosen.any():
        return {"nll": None, "examples": 0}
    mean_nll = float(np.average(nll[chosen], weights=weights[chosen]))
    return {"nll": mean_nll, "examples": int(chosen.sum())}

"""Scores over a split."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.models import ngram

LAST_POSITION = 16  # later characters are counted together
_WEIGHTS = np.linspace(0, 1, 51)
Scores = dict[str, Any]  # docs/settings.md lists the fields


def _weights(data: Dataset, split: Split) -> Array:
    return np.ones(data.size(split)) if (weights := data.weights(split)) is None else weights


def _together(members: Sequence[Array]) -> Array:
    """The NLL of the mean of the members' probabilities."""
    return np.log(len(members)) - np.logaddexp.reduce(-np.array(members))


def _mix(network: Array, counts: Array, weight: float) -> Array:
    return -np.log(weight * network + (1 - weight) * counts + 1e-300)


def _mixture(models: Sequence[Model], split: Split) -> tuple[float, float, float]:
    """Bengio's mixture. The network smooths the counts, so their back-off is fitted again with
    its weight: on validation for test words, and on the other half for validation words."""
    data = models[0].data
    context, backoff = (2, 0.0) if data.vocabulary.of_words else ngram.tune(data)  # his trigram
    options = ngram.backoffs(data)

    def probabilities(split: Split) -> tuple[Array, Array]:
        nll = _together([model.example_nll(split) for model in models])
        backoffs = np.array(options)[:, None]
        return np.exp(-nll), ngram.probabilities(data, split, context, backoffs)

    val_network, val_counts = probabilities("val")
    network, counts = (val_network, val_counts) if split == "val" else probabilities(split)
    odd, whole = data.val_word % 2 == 1, slice(None)
    folds: Any = [(odd, ~odd), (~odd, odd)] if split == "val" else [(whole, whole)]
    (mixed, weights), rows = np.empty((2, len(network))), range(len(options))
    for fitted, scored in folds:
        counted = _weights(data, "val")[fitted]
        ours, theirs = val_network[fitted], val_counts[:, fitted]
        errors = {(r, w): _mix(ours, theirs[r], w) @ counted for r, w in product(rows, _WEIGHTS)}
        row, weight = min(errors, key=errors.__getitem__)
        mixed[scored], weights[scored] = _mix(network[scored], counts[row, scored], weight), weight
    alone = -np.log(counts[options.index(backoff)])
    return data.mean(alone, split), data.mean(mixed, split), float(weights.mean())


def scores_of(models: Sequence[Model], split: Split, mix: bool) -> Scores:
    data = models[0].data
    for other in models[1:]:
        if other.data.scored_on != data.scored_on:
            raise LmexpError(
                f"Runs {models[0].id} and {other.id} have different words, tokens or splits, so "
                "they cannot be scored together. Choose runs with the same data settings."
            )
    members = [model.example_nll(split) for model in models]
    nll = _together(members)
    weights, mean = _weights(data, split), data.mean(nll, split)
    seen, position = np.zeros(len(nll), bool), np.zeros(0)  # neither means much in a text
    if not data.is_text:
        words = data.words(split)
        known = {word for model in models for word in model.data.words("train")}
        seen = np.repeat([word in known for word in words], [len(word) + 1 for word in words])
        position = np.minimum(data.position[data.spans[split]] + 1, LAST_POSITION)

    def part(among: Array) -> Scores:
        mean = float(np.average(nll[among], weights=weights[among])) if among.any() else None
        return {"nll": mean, "examples": int(among.sum())}

    scores: Scores = {
        "id": "+".join(model.id for model in models),
        "split": split,
        "nll": mean,
        "examples": len(nll),
        "perplexity": float(np.exp(mean)),
        "bits": mean / math.log(2),
        "seen": part(seen),
        "unseen": part(~seen),
        "by_position": [{"position": int(p), **part(position == p)} for p in np.unique(position)],
        "members": {m.id: data.mean(own, split) for m, own in zip(models, members, strict=True)},
    }
    if mix:
        scores["ngram_nll"], scores["mixed_nll"], scores["network_weight"] = _mixture(models, split)
    elif split == "test":
        counted = ngram.probabilities(data, split, *ngram.tune(data))
        scores["ngram_nll"] = data.mean(-np.log(counted), split)
    return scores

"""Mix the probabilities of several networks, and of the networks with an n-gram."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.inference.model import Model
from lmexp.models import ngram

_NETWORK_WEIGHTS = np.linspace(0, 1, 51)  # those that are tried


def ensemble_nll(nlls: Sequence[Array]) -> Array:
    """Return the NLL [examples] of the mean of the members' probabilities."""
    return np.log(len(nlls)) - np.logaddexp.reduce(-np.array(nlls))


def example_weights(data: Dataset, split: Split) -> Array:
    """Return how many times each example of the split counts."""
    weights = data.weights(split)
    return np.ones(data.size(split)) if weights is None else weights


class Mixture(NamedTuple):
    ngram_nll: float
    mixed_nll: float
    network_weight: float


class _Predictions(NamedTuple):
    """The probability that each side gives to the target of each example."""

    network: Array  # [examples]
    ngram: Array  # [back-off weights, examples]

    def among(self, chosen: Array) -> "_Predictions":
        return _Predictions(self.network[chosen], self.ngram[:, chosen])

    def mixed_nll(self, backoff_row: int, network_weight: float) -> Array:
        mixed = network_weight * self.network + (1 - network_weight) * self.ngram[backoff_row]
        return -np.log(mixed + 1e-300)


def with_ngram(models: Sequence[Model], split: Split) -> Mixture:
    """Score Bengio's mixture of the networks with an n-gram.

    The network smooths the counts, so their back-off is fitted again along with the network's
    weight. Test words are scored with a fit to validation, and each half of validation with a fit
    to the other half.
    """
    data = models[0].data
    if data.vocabulary.of_words:
        context, backoff = ngram.NgramSettings(context=2, backoff=0.0)  # his paper's trigram
    else:
        context, backoff = ngram.tune(data)
    backoffs = ngram.backoffs(data)

    validation = _predict(models, "val", context, backoffs)
    if split == "val":
        predictions = validation
        is_odd = data.val_word % 2 == 1
        folds = [(is_odd, ~is_odd), (~is_odd, is_odd)]  # masks of the fitted and of the scored
    else:
        predictions = _predict(models, split, context, backoffs)
        folds = [(np.ones(data.size("val"), bool), np.ones(data.size(split), bool))]

    mixed_nll = np.empty(data.size(split))
    network_weights = np.empty(data.size(split))
    for fitted, scored in folds:
        row, weight = _fit(validation.among(fitted), example_weights(data, "val")[fitted])
        mixed_nll[scored] = predictions.among(scored).mixed_nll(row, weight)
        network_weights[scored] = weight

    ngram_nll = -np.log(predictions.ngram[backoffs.index(backoff)])
    return Mixture(
        ngram_nll=data.mean(ngram_nll, split),
        mixed_nll=data.mean(mixed_nll, split),
        network_weight=float(network_weights.mean()),
    )


def _predict(
    models: Sequence[Model], split: Split, context: int, backoffs: list[float]
) -> _Predictions:
    nll = ensemble_nll([model.example_nll(split) for model in models])
    column_of_backoffs = np.array(backoffs)[:, None]
    counted = ngram.probabilities(models[0].data, split, context, column_of_backoffs)
    return _Predictions(network=np.exp(-nll), ngram=counted)


def _fit(predictions: _Predictions, weights: Array) -> tuple[int, float]:
    """Return the row of the back-off, and the network's weight, that together score best."""
    losses = {}
    for row in range(len(predictions.ngram)):
        for network_weight in _NETWORK_WEIGHTS:
            losses[row, network_weight] = predictions.mixed_nll(row, network_weight) @ weights
    return min(losses, key=lambda choice: losses[choice])

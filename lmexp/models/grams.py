"""Numbers the n-grams of a dataset, so that the count models can count them with NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.windows import rank


@dataclass(frozen=True)
class Grams:
    """The n-grams of one order: those of the training examples, then those of a scored split."""

    gram: Array  # [examples] the number of the gram that ends in each example's target
    context: Array  # [examples] the number of that gram without the target
    n_train: int

    @property
    def n_distinct(self) -> int:
        return int(self.gram.max()) + 1

    @property
    def trained(self) -> Array:
        return self.gram[: self.n_train]

    @property
    def scored(self) -> Array:
        return self.gram[self.n_train :]

    def sums_by_context(self, *gram_values: Array) -> list[Array]:
        """For each scored example, sum each of these over the grams that share its context."""
        context_of_gram = np.zeros(self.n_distinct, np.int32)
        context_of_gram[self.gram] = self.context
        scored_contexts = self.context[self.n_train :]
        return [np.bincount(context_of_gram, values)[scored_contexts] for values in gram_values]


def grams_by_order(data: Dataset, split: Split) -> Iterator[Grams]:
    """Yield the grams of order 1, 2, and so on without end."""

    def tokens_back(distance: int) -> Array:
        spans = [data.spans["train"], data.spans[split]]
        return np.concatenate([data.back(distance, span) for span in spans])

    gram = tokens_back(0).astype(np.int32)
    context = np.zeros(len(gram), np.int32)
    for order in count(1):
        yield Grams(gram, context, data.size("train"))
        earlier_token = tokens_back(order)
        gram = rank(gram * np.int64(data.vocab) + earlier_token)
        context = rank(context * np.int64(data.vocab) + earlier_token)

"""The count model for a list of words: an n-gram with Witten-Bell interpolation."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.grams import grams_by_order

MAX_CONTEXT = 8


class Counts(NamedTuple):
    """What the training words show for each scored example, with a context of one length."""

    pair: Array  # how often its target follows its context
    context: Array  # how often its context occurs
    distinct_targets: Array  # how many different tokens follow its context


def counts_by_context(data: Dataset, split: Split) -> Iterator[Counts]:
    """Yield the counts for contexts of 0, 1, and up to MAX_CONTEXT characters."""
    for grams in islice(grams_by_order(data, split), MAX_CONTEXT + 1):
        gram_counts = np.bincount(grams.trained, data.weights("train"), grams.n_distinct)
        context_counts, distinct_targets = grams.sums_by_context(gram_counts, gram_counts > 0)
        yield Counts(gram_counts[grams.scored], context_counts, distinct_targets)


def by_context(data: Dataset, split: Split, backoff: Array | float) -> Iterator[Array]:
    """Yield each target's probability given contexts of 0, 1, and up to MAX_CONTEXT characters.

    Each context leans on the shorter one as much as its own targets are varied. Given a column of
    back-off weights, the result has a row for each.
    """
    shorter: Array | float = 1 / data.vocab
    for counts in counts_by_context(data, split):
        weight = backoff * np.maximum(counts.distinct_targets, 1)
        probabilities = (counts.pair + weight * shorter) / (counts.context + weight)
        yield probabilities
        shorter = probabilities

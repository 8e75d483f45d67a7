"""Rebuild a stored run's network from source that is safe to execute and gives the run's scores."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError
from lmexp.inference.scoring import token_nlls
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.models.trust import runnable
from lmexp.parts.source import Source
from lmexp.store import WORDS, Run, Store, word_lists

if TYPE_CHECKING:
    from lmexp.models.network import Network

TOLERANCE = 2e-3  # nats a token; engines and devices differ by far less


def restore(
    store: Store, run: Run, weights: Weights, load_data: Callable[[], Dataset], trust: bool
) -> "Network":
    """Return the run's network with these weights.

    If the run's own source may not be executed, today's version of a model that comes with lmexp
    will do, as long as it gives the run's scores.
    """
    witnesses = run.witnesses
    if not witnesses:  # format 1 kept none
        with suppress(LmexpError):
            witnesses = load_data().witnesses

    try:
        source = runnable(store, run, trust)
    except LmexpError as refusal:
        name = str(run.settings["model"])
        bundled = families.bundled("model", name)
        if bundled is None:
            raise
        with suppress(LmexpError):
            network = _build(bundled, run, weights)
            if _gives_stored_scores(network, store, run, witnesses):
                return network
        raise LmexpError(f"lmexp's {name} now scores it differently. {refusal}") from refusal

    network = _build(source, run, weights)
    if not _gives_stored_scores(network, store, run, witnesses):
        raise LmexpError(
            f"Run {run.id} no longer gets the scores that it was stored with, so its model depends "
            "on something besides its source and its state_dict. Mend that, and train it again."
        )
    return network


def _build(source: Source, run: Run, weights: Weights) -> "Network":
    from lmexp.models.network import Network  # torch is slow to import

    spec = families.stored(run.settings, source)
    network = Network(source, spec.model_arguments(), len(run.alphabet) + 1, spec.seed)
    network.load(weights)
    return network


def _gives_stored_scores(network: "Network", store: Store, run: Run, witnesses: list[str]) -> bool:
    """Score the first validation words, or a text's first tokens, and compare with the store."""
    if not witnesses:
        network.next_log_probs(np.zeros((1, 0), int))  # this can only check that the tensors fit
        return True
    stored = store.tensors(run, WORDS)
    vocabulary = word_lists.vocabulary_of(run)
    if vocabulary.boundary:
        (scores,) = token_nlls(network, vocabulary, [witnesses])
        expected = stored["opening"]
    else:
        scores = [float(np.mean(nlls)) for nlls in token_nlls(network, vocabulary, witnesses)]
        expected = (stored["nll"] / stored["tokens"])[: len(witnesses)]
    return bool(np.allclose(scores, expected, rtol=TOLERANCE, atol=TOLERANCE))

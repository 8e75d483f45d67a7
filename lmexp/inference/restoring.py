"""Rebuild a stored run's network, from source that is both safe to run and right for it."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from lmexp.data.dataset import Dataset, encode, stream
from lmexp.data.vocabulary import Vocabulary
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.models.family import Source, Weights
from lmexp.models.network import Network
from lmexp.store.folder import WORDS, Store
from lmexp.store.records import Run

TOLERANCE = 2e-3  # nats a token; engines and devices differ by far less


def restore(
    store: Store, run: Run, weights: Weights, data: Callable[[], Dataset], trust: bool
) -> Network:
    """Code from the store runs only with `trust`. Otherwise the local file has to be the same, or
    be one of lmexp's own that still gives the run's scores."""
    name, kept = str(run.settings["model"]), store.source_text(run.source)
    local = families.find(name).source if name in ("mlp", *families.files()) else None
    words = run.witnesses
    if not words:  # format 1 kept none
        with suppress(LmexpError):
            words = data().witnesses

    if local and local.id == run.source:
        network = _build(local, run, weights)
    elif trust and kept:
        network = _build(Source(f"sources/{run.source}.py", kept), run, weights)
    elif local and local.bundled:
        with suppress(LmexpError):
            network = _build(local, run, weights)
            if _agrees(network, store, run, words):
                return network
        raise _refusal(store, run, f"lmexp's {name} has changed since, and scores it differently")
    else:
        change = (
            f"{local.path} has changed since" if local else f"there is no models/{name}.py here"
        )
        raise _refusal(store, run, change)
    if not _agrees(network, store, run, words):
        raise LmexpError(
            f"Run {run.id} no longer gets the scores that it was stored with, so its model depends "
            "on something besides its source and its state_dict. Mend that, and train it again."
        )
    return network


def _refusal(store: Store, run: Run, change: str) -> LmexpError:
    fix = "Train it again, or use the version that trained it."
    if store.source_text(run.source):
        fix = (
            f"The store has its own source, {store.root / 'sources' / f'{run.source}.py'}. "
            "To execute that, pass --trust-source (in Python, trust_source=True)."
        )
    return LmexpError(f"Run {run.id} needs the model that trained it, and {change}. {fix}")


def _build(source: Source, run: Run, weights: Weights) -> Network:
    family = families.stored(str(run.settings["model"]), source)
    own = {key: value for key, value in run.settings.items() if key in family.helps()}
    network = Network(source, own, len(run.alphabet) + 1, int(run.number("seed")))
    network.load(weights)
    return network


def _agrees(network: Network, store: Store, run: Run, words: list[str]) -> bool:
    if not words:
        network.next_log_probs(np.zeros((1, 0), int))  # only that the tensors fit can be checked
        return True
    stored = store.tensors(run, WORDS)
    vocabulary = Vocabulary.of(run.alphabet, run.settings)
    if vocabulary.boundary:
        opening = stream({"val": np.array([vocabulary.numbers[w] for w in words])}, vocabulary)
        return bool(
            np.allclose(network.token_nll(opening, "val"), stored["opening"], TOLERANCE, TOLERANCE)
        )
    expected = (stored["nll"] / stored["tokens"])[: len(words)]
    sample = encode({"val": words}, run.alphabet)
    totals = np.bincount(sample.val_word, network.token_nll(sample, "val"))
    found = totals / np.bincount(sample.val_word)
    return bool(np.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE))

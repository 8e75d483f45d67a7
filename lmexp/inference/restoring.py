"""A stored run's network: rebuilt from source that is safe and right for it, or exported."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from lmexp.data.batches import TEXT_CONTEXT
from lmexp.data.dataset import Dataset, encode, stream
from lmexp.data.vocabulary import Vocabulary
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.models.network import Network
from lmexp.parts.source import Source
from lmexp.store import sources
from lmexp.store.folder import WORDS, Folder, Store, replace_file
from lmexp.store.records import Run

TOLERANCE = 2e-3  # nats a token; engines and devices differ by far less


def restore(
    store: Store, run: Run, weights: Weights, data: Callable[[], Dataset], trust: bool
) -> Network:
    """One of lmexp's own models that has changed since will do, if it gives the run's scores."""
    words = run.witnesses
    if not words:  # format 1 kept none
        with suppress(LmexpError):
            words = data().witnesses
    try:
        source = sources.runnable(store, run, trust)
    except LmexpError as refusal:
        name = str(run.settings["model"])
        if not (local := families.bundled("model", name)):
            raise
        with suppress(LmexpError):
            if _agrees(network := _build(local, run, weights), store, run, words):
                return network
        raise LmexpError(f"lmexp's {name} now scores it differently. {refusal}") from refusal
    network = _build(source, run, weights)
    if not _agrees(network, store, run, words):
        raise LmexpError(
            f"Run {run.id} no longer gets the scores that it was stored with, so its model depends "
            "on something besides its source and its state_dict. Mend that, and train it again."
        )
    return network


def _build(source: Source, run: Run, weights: Weights) -> Network:
    spec = families.stored(run.settings, source)
    network = Network(source, spec.own(), len(run.alphabet) + 1, spec.seed)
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


def export(network: Network, run: Run, weights: Weights, folder: Folder) -> None:
    vocabulary = Vocabulary.of(run.alphabet, run.settings)
    config = {
        "run": run.id,
        "alphabet": run.alphabet,
        "boundary": vocabulary.boundary,
        "lowercase": vocabulary.lowercase,
        "text_context": TEXT_CONTEXT,
        "arguments": {"vocab": network.vocab} | network.settings,
        "package": ".".join(Path(network.source.path).parts[:-1]),
        "seed": run.settings["seed"],
        "val_nll": run.val_nll,
    }
    files = {
        "model.py": network.source.text.encode(),
        "load.py": Path(__file__).with_name("standalone.py").read_bytes(),
        "config.json": json.dumps(config, indent=2).encode(),
        "weights.safetensors": safetensors.save(weights),
    }
    files |= {f"imports/{name}": text.encode() for name, text in network.source.imports}
    if any(".." in Path(name).parts for name in files):
        raise LmexpError(f"Run {run.id} names a file outside its folder. Train it again.")
    paths = {Path(folder, name).expanduser(): content for name, content in files.items()}
    try:
        for path, content in paths.items():
            if path.exists() and path.read_bytes() != content:
                raise LmexpError(f"{path} exists already. Export to a new folder.")
        for path, content in paths.items():
            replace_file(path, content)
    except OSError as error:
        raise LmexpError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error

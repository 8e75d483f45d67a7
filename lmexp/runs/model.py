"""A stored model, ready to sample and score."""

from functools import cached_property

import numpy as np

from lmexp.data.corpus import normalise
from lmexp.data.dataset import Array, Dataset, Split, from_words
from lmexp.engines import selection
from lmexp.engines.base import Engine, create, to_numpy
from lmexp.engines.evaluation import example_nll
from lmexp.errors import LmexpError
from lmexp.model import sampling
from lmexp.model.weights import layout
from lmexp.paths import source_hash
from lmexp.runs import datasets
from lmexp.runs.records import Run
from lmexp.runs.store import WEIGHTS, Store
from lmexp.terminal import say

MAX_SAMPLES = 1_000_000
NOVEL_TRIES = 50  # draws per word asked for, before giving up


class Model:
    """`weights` maps names to NumPy arrays; character i of `alphabet` is token i + 1."""

    def __init__(self, store: Store, run: Run, data_path: str | None = None) -> None:
        if not run.trained:
            what = "is a range test" if run.status == "finished" else run.status
            raise LmexpError(
                f"Run {run.id} {what}, so it has no usable model. Pick another from `lmexp runs`."
            )
        self.id, self.settings, self.alphabet = run.id, run.settings, run.alphabet
        self.weights = store.tensors(run, WEIGHTS)
        self._store, self._run, self._data_path = store, run, data_path
        self._spec = run.spec.but(engine="auto", device="cpu", lr=0.1)

    @cached_property
    def data(self) -> Dataset:
        return datasets.reload(self._store, self._run, self._data_path)

    @cached_property
    def _engine(self) -> Engine:
        vocab = len(self.alphabet) + 1
        selection.validate(self._spec, vocab)
        shapes = {name: slot.shape for name, slot in layout(self._spec, vocab).items()}
        if shapes != {name: value.shape for name, value in self.weights.items()}:
            raise LmexpError(
                f"Run {self.id} has other tensors than the model in lmexp/model. Train it again."
            )
        if self._run.provenance["source"] != source_hash():
            say(f"Run {self.id} was trained by another version of the model's source.")
        name, _ = selection.choose(self._spec, vocab, "cpu")
        # An engine is built on data, and any with the same alphabet will do.
        return create(
            name, [self._spec], from_words([self.alphabet] * 10, 0), "cpu", [self.weights]
        )

    def _log_probs(self, contexts: Array) -> Array:
        n, vocab = len(contexts), len(self.alphabet) + 1
        row, target = np.repeat(np.arange(n), vocab), np.tile(np.arange(vocab), n)
        return -to_numpy(self._engine.nll([0], contexts, row, target)).reshape(n, vocab)

    def example_nll(self, split: Split = "val") -> Array:
        """The NLL of each example in the split. Needs the word list."""
        return example_nll(self._engine, [self._spec], self.data, split)[0].astype(np.float64)

    def nll(self, split: Split = "val") -> float:
        """Nats per character over the whole split. Needs the word list."""
        return float(self.example_nll(split).mean())

    def sample(
        self,
        n: int = 20,
        *,
        prefix: str = "",
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int | None = None,
        novel: bool = False,
        max_length: int = sampling.MAX_LENGTH,
    ) -> list[str]:
        """Draw words. `novel` keeps only those not in the word list, and may return fewer."""
        prefix = normalise(prefix, self._spec.data.lowercase)
        if strangers := sorted(set(prefix) - set(self.alphabet)):
            raise LmexpError(
                f"The prefix has {', '.join(map(repr, strangers))}, which run {self.id} never "
                f"saw. Use its characters: {self.alphabet[:100]}"
            )
        for fine, rule in [
            (0 <= n <= MAX_SAMPLES, f"The number of words must be from 0 to {MAX_SAMPLES:,}."),
            (0 <= temperature < np.inf, "The temperature must be a number, 0 or above."),
            (top_k is None or top_k > 0, "top-k must be 1 or above."),
            (seed is None or seed >= 0, "The seed must be 0 or above."),
            (max_length >= len(prefix), "The maximum length must be at least the prefix's."),
        ]:
            if not fine:
                raise LmexpError(rule)
        known = (
            {word for split in self.data.spans for word in self.data.words(split)}
            if novel
            else set()
        )
        rng, words, drawn = np.random.default_rng(seed), list[str](), 0
        batch = min(n, 2**20 // (len(self.alphabet) + 1), 4096)
        while len(words) < n and drawn < NOVEL_TRIES * n:
            some = sampling.sample(
                self._log_probs,
                self.alphabet,
                self._spec.block_size,
                batch,
                rng,
                prefix,
                temperature,
                top_k,
                max_length,
            )
            words += [word for word in some if word not in known]
            drawn += batch
        return words[:n]

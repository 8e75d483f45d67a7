"""A stored model, ready to sample and score."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lmexp.data.corpus import MAX_WORD_LENGTH, normalise
from lmexp.data.dataset import SPLITS, Array, Dataset, Split, encode
from lmexp.errors import LmexpError
from lmexp.inference import sampling
from lmexp.store import datasets
from lmexp.store.folder import WEIGHTS, Folder, Store
from lmexp.store.records import Run
from lmexp.terminal import listed

if TYPE_CHECKING:
    from lmexp.models.network import Network

MAX_SAMPLES = 1_000_000
NOVEL_TRIES = 50  # draws per word asked for, before giving up
END = ""  # the token that ends a word


@dataclass
class Token:
    token: str
    log_prob: float


@dataclass
class Score:
    """A word that the model cannot read has no figures, and an `error` that says why."""

    word: str
    log_prob: float | None  # natural log, end token included
    nll: float | None  # per token
    tokens: list[Token]
    error: str | None = None


class Model:
    """`weights` maps names to NumPy arrays; character i of `alphabet` is token i + 1."""

    def __init__(
        self, store: Store, run: Run, data_path: str | None = None, trust_source: bool = False
    ) -> None:
        if not run.trained:
            what = "is a range test" if run.range_test else run.status
            raise LmexpError(
                f"Run {run.id} {what}, so it has no usable model. Pick another from `lmexp runs`."
            )
        self.id, self.settings, self.alphabet = run.id, run.settings, run.alphabet
        self.weights = store.tensors(run, WEIGHTS)
        self._store, self._run, self._data_path, self._trust = store, run, data_path, trust_source

    @cached_property
    def data(self) -> Dataset:
        return datasets.reload(self._store, self._run, self._data_path)

    @cached_property
    def _network(self) -> Network:
        from lmexp.inference.restoring import restore  # torch is slow to import

        return restore(self._store, self._run, self.weights, lambda: self.data, self._trust)

    def _tidy(self, text: str) -> str:
        return normalise(text, bool(self.settings["data.lowercase"]))

    def _strangers(self, text: str) -> str | None:
        unseen = sorted(set(text).difference(self.alphabet))
        return f"{listed(map(repr, unseen))}, which run {self.id} never saw" if unseen else None

    def _prefix(self, text: str) -> str:
        prefix = self._tidy(text)
        if strangers := self._strangers(prefix):
            raise LmexpError(
                f"The prefix has {strangers}. Use its characters: {self.alphabet[:100]}"
            )
        return prefix

    def example_nll(self, split: Split = "val") -> Array:
        """The NLL of each example in the split. Needs the word list."""
        if split not in SPLITS:
            raise LmexpError(f"There is no split '{split}'. Choose {listed(SPLITS, 'or')}.")
        return self._network.token_nll(self.data, split).astype(np.float64)

    def nll(self, split: Split = "val") -> float:
        """Nats per character over the whole split. Needs the word list."""
        return float(self.example_nll(split).mean())

    def score(self, words: Iterable[str]) -> list[Score]:
        """The log-probability of each word and of each of its tokens; the last is "", the end."""
        scores = [self._unscored(word) for word in ([words] if isinstance(words, str) else words)]
        readable = [score for score in scores if not score.error]
        if not readable:
            return scores
        texts = [self._tidy(score.word) for score in readable]
        nlls = iter(self._network.token_nll(encode({"val": texts}, self.alphabet), "val").tolist())
        for score, text in zip(readable, texts, strict=True):
            score.tokens = [Token(token, -next(nlls)) for token in [*text, END]]
            score.log_prob = sum(token.log_prob for token in score.tokens)
            score.nll = -score.log_prob / len(score.tokens)
        return scores

    def _unscored(self, word: str) -> Score:
        error = None
        if len(word) > MAX_WORD_LENGTH:
            error = f"'{word[:20]}...' is over the limit of {MAX_WORD_LENGTH:,} characters."
        elif strangers := self._strangers(self._tidy(word)):
            error = f"'{word}' has {strangers}."
        return Score(word, None, None, [], error)

    def next_probs(self, prefix: str = "") -> dict[str, float]:
        """The probability of each token after `prefix`, likeliest first; "" ends the word."""
        tokens = sampling.tokens_of(self._prefix(prefix), self.alphabet)
        (log_probs,) = self._network.next_log_probs(tokens[None])
        pairs = zip([END, *self.alphabet], np.exp(log_probs, dtype=float).tolist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1]))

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
        prefix = self._prefix(prefix)
        for fine, rule in [
            (0 <= n <= MAX_SAMPLES, f"The number of words must be from 0 to {MAX_SAMPLES:,}."),
            (0 <= temperature < np.inf, "The temperature must be a number, 0 or above."),
            (top_k is None or top_k > 0, "top-k must be 1 or above."),
            (seed is None or seed >= 0, "The seed must be 0 or above."),
            (max_length >= len(prefix), "The maximum length must be at least the prefix's."),
        ]:
            if not fine:
                raise LmexpError(rule)
        known = self.data.known if novel else set()
        rng, words, drawn = np.random.default_rng(seed), list[str](), 0
        batch = min(n, 2**20 // (len(self.alphabet) + 1), 4096)
        controls = prefix, temperature, top_k, max_length
        while len(words) < n and drawn < NOVEL_TRIES * n:
            some = sampling.sample(
                self._network.next_log_probs, self.alphabet, batch, rng, *controls
            )
            words += [word for word in some if word not in known]
            drawn += batch
        return words[:n]

    def export(self, folder: Folder) -> None:
        """Write a folder that loads with torch and safetensors alone."""
        from lmexp.inference.exporting import export

        export(self._network, self._run, self.weights, folder)

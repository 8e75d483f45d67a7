"""A stored model, as `lmexp.load_model` returns it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from lmexp.data.corpus import MAX_WORD_LENGTH
from lmexp.data.dataset import SPLITS, Array, Dataset, Split
from lmexp.errors import LmexpError
from lmexp.inference import sampling
from lmexp.inference.export import export
from lmexp.inference.restoring import restore
from lmexp.inference.sampling import MAX_LENGTH, Cut
from lmexp.inference.scoring import token_nlls
from lmexp.store import WEIGHTS, Folder, Run, Store, word_lists
from lmexp.wording import listed

if TYPE_CHECKING:
    from lmexp.models.network import Network

END = ""  # the token that ends a word
MAX_SAMPLES = 1_000_000
DRAWS_PER_WORD = 50  # before sampling gives up
DRAWS_FOR_A_RARE_FILTER = 20_000  # before the first word that passes
FILTERED_BATCH = 1024  # the least to draw at a time when few may pass
MAX_BATCH = 4096
MAX_BATCH_SCORES = 2**20  # words times tokens, which bounds the memory


@dataclass
class Token:
    token: str
    log_prob: float


@dataclass
class Score:
    """The log-probability of one word, and of each of its tokens.

    A word that the model cannot read has no figures, and an `error` that says why.
    """

    word: str
    log_prob: float | None  # natural log, end token included
    nll: float | None  # per token
    tokens: list[Token]
    error: str | None = None


class Model:
    """A trained model.

    `weights` maps names to NumPy arrays, and item i of `alphabet` is token i + 1.
    """

    def __init__(
        self, store: Store, run: Run, moved: Sequence[str] = (), trust_source: bool = False
    ) -> None:
        word_lists.refuse_script(run)
        if not run.trained:
            what = "is a range test" if run.range_test else run.status
            raise LmexpError(
                f"Run {run.id} {what}, so it has no usable model. Pick another from `lmexp runs`."
            )
        self.id = run.id
        self.settings = run.settings
        self.alphabet = run.alphabet
        self.weights = store.tensors(run, WEIGHTS)
        self._store = store
        self._run = run
        self._moved = moved  # where the files of its word list are now
        self._trust_source = trust_source
        self._vocabulary = word_lists.vocabulary_of(run)
        self._is_text = bool(self._vocabulary.boundary)

    @cached_property
    def data(self) -> Dataset:
        """The words and splits that it was trained on."""
        return word_lists.reload(self._store, self._run, self._moved)

    @cached_property
    def _network(self) -> "Network":
        return restore(self._store, self._run, self.weights, lambda: self.data, self._trust_source)

    def example_nll(self, split: Split = "val") -> Array:
        """Return the NLL of each example in the split. This needs the word list."""
        if split not in SPLITS:
            raise LmexpError(f"There is no split '{split}'. Choose {listed(SPLITS, 'or')}.")
        if not self.data.size(split):
            raise LmexpError(f"The data of run {self.id} has no {split} split. Use --split val.")
        return self._network.token_nll(self.data, split).astype(np.float64)

    def nll(self, split: Split = "val") -> float:
        """Return the nats per token over the whole split. This needs the word list."""
        return self.data.mean(self.example_nll(split), split)

    def score(self, words: Iterable[str]) -> list[Score]:
        """Return the log-probability of each word and of its tokens. The last is "", the end."""
        if isinstance(words, str):
            words = [words]
        scores = [Score(word, None, None, [], self._why_unreadable(word)) for word in words]
        readable = [score for score in scores if score.error is None]
        token_lists = [self._vocabulary.split(score.word) for score in readable]
        nll_lists = token_nlls(self._network, self._vocabulary, token_lists)
        for score, tokens, nlls in zip(readable, token_lists, nll_lists, strict=True):
            if not self._is_text:
                tokens.append(END)
            score.tokens = [Token(token, -nll) for token, nll in zip(tokens, nlls, strict=True)]
            score.log_prob = sum(token.log_prob for token in score.tokens)
            score.nll = -score.log_prob / len(tokens)
        return scores

    def next_probs(self, prefix: str = "") -> dict[str, float]:
        """Return each token's probability after `prefix`, likeliest first. "" ends the word."""
        numbers = [self._vocabulary.numbers[token] for token in self._tokens(prefix, "prefix")]
        (log_probs,) = self._network.next_log_probs(np.array([numbers], int), self._is_text)
        probabilities = np.exp(log_probs, dtype=float).tolist()
        pairs = zip(self._vocabulary.tokens, probabilities, strict=True)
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
        max_length: int = MAX_LENGTH,
        min_length: int = 0,
        ends_with: str = "",
        match: str | None = None,
    ) -> list[str]:
        """Draw `n` words.

        `novel` keeps only those that are not in the word list. `min_length`, `ends_with` and
        `match`, a regular expression, each keep only whole words. With any of these four, there may
        be fewer than `n`.
        """
        start = self._tokens(prefix, "prefix")
        ending = "".join(self._tokens(ends_with, "ending"))
        is_filtered = bool(min_length or ending or match)
        _check_sampling(n, temperature, top_k, seed)
        if self._is_text and (novel or is_filtered):
            raise LmexpError(
                "--novel, --min-length, --ends-with and --match are for lists, and this is a text."
            )
        shortest = max(len(start), min_length)
        if not self._is_text and max_length < shortest:
            raise LmexpError(f"The maximum length is below {shortest}.")
        word_filter = _WordFilter(min_length, ending, _compiled(match or ""))
        known_words = self.data.known if novel else set()

        batch_size = max(n, FILTERED_BATCH) if is_filtered else n
        batch_size = min(batch_size, MAX_BATCH, MAX_BATCH_SCORES // len(self._vocabulary.tokens))
        draw_batch = partial(
            sampling.sample,
            vocabulary=self._vocabulary,
            n=batch_size,
            rng=np.random.default_rng(seed),
            prefix=start,
            temperature=temperature,
            top_k=top_k,
            max_length=max_length,
        )
        words: list[str] = []
        n_drawn = 0
        while len(words) < n and n_drawn < _most_draws(n, len(words), is_filtered):
            batch = draw_batch(self._network.next_log_probs)
            n_drawn += batch_size
            if is_filtered:
                batch = [word for word in batch if word_filter.passes(word)]
            words += [word for word in batch if word not in known_words]
        return words[:n]

    def export(self, folder: Folder) -> None:
        """Write a folder that loads with torch and safetensors alone."""
        export(self._run, self._network, self.weights, folder)

    def _tokens(self, text: str, role: str) -> list[str]:
        tokens = self._vocabulary.split(text)
        if unseen := self._describe_unseen(tokens):
            raise LmexpError(f"The {role} has {unseen}. Use its characters: {self.alphabet[:100]}")
        return tokens

    def _why_unreadable(self, word: str) -> str | None:
        if len(word) > MAX_WORD_LENGTH and not self._is_text:
            return f"'{word[:20]}...' is over the limit of {MAX_WORD_LENGTH:,} characters."
        tokens = self._vocabulary.split(word)
        if self._is_text and not tokens:
            return "An empty text has no tokens."
        if unseen := self._describe_unseen(tokens):
            return f"'{word[:60]}' has {unseen}."
        return None

    def _describe_unseen(self, tokens: list[str]) -> str | None:
        unseen = sorted(set(tokens).difference(self._vocabulary.numbers))
        if not unseen:
            return None
        return f"{listed(map(repr, unseen))}, which run {self.id} never saw"


@dataclass(frozen=True)
class _WordFilter:
    min_length: int
    ending: str
    pattern: re.Pattern[str]

    def passes(self, word: str) -> bool:
        if isinstance(word, Cut) or len(word) < self.min_length:
            return False
        return word.endswith(self.ending) and bool(self.pattern.search(word))


def _check_sampling(n: int, temperature: float, top_k: int | None, seed: int | None) -> None:
    if not 0 <= n <= MAX_SAMPLES:
        raise LmexpError(f"The number of words must be from 0 to {MAX_SAMPLES:,}.")
    if not 0 <= temperature < np.inf:
        raise LmexpError("The temperature must be a number, 0 or above.")
    if top_k is not None and top_k <= 0:
        raise LmexpError("top-k must be 1 or above.")
    if seed is not None and seed < 0:
        raise LmexpError("The seed must be 0 or above.")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise LmexpError(f"'{pattern}' is no regular expression: {error}.") from error


def _most_draws(n_wanted: int, n_found: int, is_filtered: bool) -> int:
    """Return how many words may be drawn before sampling gives up.

    With a filter that nothing may pass, it takes words that did pass to earn more draws.
    """
    if is_filtered:
        return DRAWS_FOR_A_RARE_FILTER + DRAWS_PER_WORD * n_found
    return DRAWS_PER_WORD * n_wanted

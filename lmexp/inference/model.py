"""A stored model: rebuilt from source that is safe and right for it, to sample, score, evaluate or
export."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import numpy as safetensors

from lmexp.data.corpus import MAX_WORD_LENGTH
from lmexp.data.dataset import SPLITS, Array, Dataset, Split, encode, stream
from lmexp.data.sequences import TEXT_CONTEXT
from lmexp.data.vocabulary import Vocabulary
from lmexp.errors import LmexpError, writing
from lmexp.inference.sampling import MAX_LENGTH, Cut, sample
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.models.trust import runnable
from lmexp.parts.source import Source
from lmexp.store import WEIGHTS, WORDS, Folder, Run, Store, word_lists
from lmexp.store.disk import replace_file
from lmexp.wording import listed

if TYPE_CHECKING:
    from lmexp.models.network import Network


MAX_SAMPLES = 1_000_000
TRIES, PATIENCE = 50, 20_000  # draws before giving up: for each word, and for a rare constraint
_FOR_LISTS = "--novel, --min-length, --ends-with and --match are for lists, and this is a text."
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
    """`weights` maps names to NumPy arrays; item i of `alphabet` is token i + 1."""

    def __init__(
        self, store: Store, run: Run, moved: Sequence[str] = (), trust_source: bool = False
    ) -> None:
        if not run.trained:
            what = "is a range test" if run.range_test else run.status
            raise LmexpError(
                f"Run {run.id} {what}, so it has no usable model. Pick another from `lmexp runs`."
            )
        self.id, self.settings, self.alphabet = run.id, run.settings, run.alphabet
        self._vocabulary = word_lists.vocabulary_of(run)
        self._is_text = bool(self._vocabulary.boundary)
        self.weights = store.tensors(run, WEIGHTS)
        self._store, self._run, self._moved, self._trust = store, run, moved, trust_source

    @cached_property
    def data(self) -> Dataset:
        return word_lists.reload(self._store, self._run, self._moved)

    @cached_property
    def _network(self) -> "Network":
        return restore(self._store, self._run, self.weights, lambda: self.data, self._trust)

    def _strangers(self, tokens: list[str]) -> str | None:
        unseen = sorted(set(tokens).difference(self._vocabulary.numbers))
        return f"{listed(map(repr, unseen))}, which run {self.id} never saw" if unseen else None

    def _tokens(self, text: str, of: str) -> list[str]:
        tokens = self._vocabulary.split(text)
        if strangers := self._strangers(tokens):
            raise LmexpError(f"The {of} has {strangers}. Use its characters: {self.alphabet[:100]}")
        return tokens

    def example_nll(self, split: Split = "val") -> Array:
        """The NLL of each example in the split. Needs the word list."""
        if split not in SPLITS:
            raise LmexpError(f"There is no split '{split}'. Choose {listed(SPLITS, 'or')}.")
        if not self.data.size(split):
            raise LmexpError(f"The data of run {self.id} has no {split} split. Use --split val.")
        return self._network.token_nll(self.data, split).astype(np.float64)

    def nll(self, split: Split = "val") -> float:
        """Nats per token over the whole split. Needs the word list."""
        return self.data.mean(self.example_nll(split), split)

    def score(self, words: Iterable[str]) -> list[Score]:
        """The log-probability of each word and of each of its tokens; the last is "", the end."""
        scores = [self._unscored(word) for word in ([words] if isinstance(words, str) else words)]
        readable = [(s, self._vocabulary.split(s.word)) for s in scores if not s.error]
        nlls = iter(_nll(self._network, self._vocabulary, [tokens for _, tokens in readable]))
        for score, tokens in readable:
            ended = tokens if self._is_text else [*tokens, END]
            score.tokens = [Token(token, -next(nlls)) for token in ended]
            score.log_prob = sum(token.log_prob for token in score.tokens)
            score.nll = -score.log_prob / len(score.tokens)
        return scores

    def _unscored(self, word: str) -> Score:
        error, tokens = None, self._vocabulary.split(word)
        if len(word) > MAX_WORD_LENGTH and not self._is_text:
            error = f"'{word[:20]}...' is over the limit of {MAX_WORD_LENGTH:,} characters."
        elif self._is_text and not tokens:
            error = "An empty text has no tokens."
        elif strangers := self._strangers(tokens):
            error = f"'{word[:60]}' has {strangers}."
        return Score(word, None, None, [], error)

    def next_probs(self, prefix: str = "") -> dict[str, float]:
        """The probability of each token after `prefix`, likeliest first; "" ends the word."""
        numbers = [self._vocabulary.numbers[token] for token in self._tokens(prefix, "prefix")]
        (log_probs,) = self._network.next_log_probs(np.array([numbers], int), self._is_text)
        pairs = zip(self._vocabulary.tokens, np.exp(log_probs, dtype=float).tolist(), strict=True)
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
        """Draw words. `novel` keeps only those not in the word list. The last three keep only whole
        words: that long, with that ending, or in which that regular expression is found. With any
        of the four, there may be fewer than `n`."""
        start, ending = self._tokens(prefix, "prefix"), "".join(self._tokens(ends_with, "ending"))
        choosy, needed = bool(min_length or ending or match), max(len(start), min_length)
        for fine, rule in [
            (0 <= n <= MAX_SAMPLES, f"The number of words must be from 0 to {MAX_SAMPLES:,}."),
            (0 <= temperature < np.inf, "The temperature must be a number, 0 or above."),
            (top_k is None or top_k > 0, "top-k must be 1 or above."),
            (seed is None or seed >= 0, "The seed must be 0 or above."),
            (not (self._is_text and (novel or choosy)), _FOR_LISTS),
            (self._is_text or max_length >= needed, f"The maximum length is below {needed}."),
        ]:
            if not fine:
                raise LmexpError(rule)
        try:
            pattern = re.compile(match or "")
        except re.error as error:
            raise LmexpError(f"'{match}' is no regular expression: {error}.") from error

        def fits(word: str) -> bool:
            whole = len(word) >= min_length and not isinstance(word, Cut)
            return whole and word.endswith(ending) and bool(pattern.search(word))

        known = self.data.known if novel else set()
        rng, words, drawn = np.random.default_rng(seed), list[str](), 0
        batch = min(max(n, 1024 * choosy), 2**20 // (len(self.alphabet) + 1), 4096)
        controls = batch, rng, start, temperature, top_k, max_length
        while len(words) < n and drawn < (PATIENCE + TRIES * len(words) if choosy else TRIES * n):
            some = sample(self._network.next_log_probs, self._vocabulary, *controls)
            words += [word for word in some if word not in known and (not choosy or fits(word))]
            drawn += batch
        return words[:n]

    def export(self, folder: Folder) -> None:
        """Write a folder that loads with torch and safetensors alone."""
        network, run, vocabulary = self._network, self._run, self._vocabulary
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
            "weights.safetensors": safetensors.save(self.weights),
        }
        files |= {f"imports/{name}": text.encode() for name, text in network.source.imports}
        if any(".." in Path(name).parts for name in files):
            raise LmexpError(f"Run {run.id} names a file outside its folder. Train it again.")
        paths = {Path(folder, name).expanduser(): content for name, content in files.items()}
        with writing(folder):
            for path, content in paths.items():
                if path.exists() and path.read_bytes() != content:
                    raise LmexpError(f"{path} exists already. Export to a new folder.")
            for path, content in paths.items():
                replace_file(path, content)


TOLERANCE = 2e-3  # nats a token; engines and devices differ by far less


def restore(
    store: Store, run: Run, weights: Weights, data: Callable[[], Dataset], trust: bool
) -> "Network":
    """One of lmexp's own models that has changed since will do, if it gives the run's scores."""
    words = run.witnesses
    if not words:  # format 1 kept none
        with suppress(LmexpError):
            words = data().witnesses
    try:
        source = runnable(store, run, trust)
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


def _nll(network: "Network", vocabulary: Vocabulary, items: Sequence[Sequence[str]]) -> list[float]:
    """Of each token of each word, with its end, or of each text."""
    if vocabulary.boundary:
        numbered = (np.array([vocabulary.numbers[token] for token in item]) for item in items)
        parts = [stream({"val": numbers}, vocabulary) for numbers in numbered]
    else:
        parts = [encode({"val": [*map("".join, items)]}, vocabulary.alphabet)] if items else []
    return [nll for part in parts for nll in network.token_nll(part, "val").tolist()]


def _build(source: Source, run: Run, weights: Weights) -> "Network":
    from lmexp.models.network import Network  # torch is slow to import

    spec = families.stored(run.settings, source)
    network = Network(source, spec.model_arguments(), len(run.alphabet) + 1, spec.seed)
    network.load(weights)
    return network


def _agrees(network: "Network", store: Store, run: Run, words: list[str]) -> bool:
    if not words:
        network.next_log_probs(np.zeros((1, 0), int))  # only that the tensors fit can be checked
        return True
    stored = store.tensors(run, WORDS)
    vocabulary = word_lists.vocabulary_of(run)
    found = np.array(_nll(network, vocabulary, [words] if vocabulary.boundary else words))
    if vocabulary.boundary:
        return bool(np.allclose(found, stored["opening"], TOLERANCE, TOLERANCE))
    means = [own.mean() for own in np.split(found, np.cumsum([len(w) + 1 for w in words])[:-1])]
    expected = (stored["nll"] / stored["tokens"])[: len(words)]
    return bool(np.allclose(means, expected, TOLERANCE, TOLERANCE))

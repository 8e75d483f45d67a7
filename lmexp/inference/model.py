"""A stored model: rebuilt from source that is safe and right for it, to sample, score, evaluate or
export."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import numpy as safetensors

from lmexp.data.corpus import MAX_WORD_LENGTH
from lmexp.data.dataset import SPLITS, Array, Dataset, Split, encode, stream
from lmexp.data.sequences import TEXT_CONTEXT
from lmexp.data.vocabulary import Vocabulary
from lmexp.errors import LmexpError, writing
from lmexp.models import families, ngram
from lmexp.models.family import Weights
from lmexp.models.trust import runnable
from lmexp.parts.loading import Source
from lmexp.store import WEIGHTS, WORDS, Folder, Run, Store, word_lists
from lmexp.store.disk import replace_file
from lmexp.wording import listed

if TYPE_CHECKING:
    from lmexp.models.network import Network


MAX_LENGTH = 64


class Cut(str):
    """The start of a word that would have gone on."""


def sample(
    log_probs: Callable[[Array, bool], Array],
    vocabulary: Vocabulary,
    n: int,
    rng: np.random.Generator,
    prefix: Sequence[str] = "",
    temperature: float = 1.0,
    top_k: int | None = None,
    max_length: int = MAX_LENGTH,
) -> list[str]:
    """`log_probs` takes the tokens so far [n, length] to log-probabilities [n, vocab]. A word
    ends at its boundary, and a text goes on for `max_length` tokens after its prefix."""
    endless = bool(vocabulary.boundary)
    contexts = np.tile(np.array([vocabulary.numbers[token] for token in prefix], int), (n, 1))
    drawn, going = [list(prefix) for _ in range(n)], np.arange(n)
    for length in range(0 if endless else len(prefix), max_length + (not endless)):
        scores = log_probs(contexts, endless).astype(np.float64)
        if length == 0 and not endless:
            scores[:, 0] = -np.inf  # no list holds the empty word
        if top_k is not None and top_k < scores.shape[1]:
            np.put_along_axis(scores, np.argsort(-scores)[:, top_k:], -np.inf, axis=1)
        # The arg max after Gumbel noise is a draw from softmax(scores / temperature).
        own = rng if length < max_length else rng.spawn(1)[0]  # only to see which words would go on
        tokens = (scores + temperature * own.gumbel(size=scores.shape)).argmax(1)
        goes_on = (tokens > 0) | endless
        contexts, going = np.column_stack([contexts, tokens])[goes_on], going[goes_on]
        for i, token in zip(going, tokens[goes_on], strict=True):
            drawn[i].append(vocabulary.tokens[token])
        if not len(going):
            break
    words = map(vocabulary.join, drawn)
    return [word if endless or len(word) <= max_length else Cut(word[:-1]) for word in words]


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
        self._vocabulary = Vocabulary.of(run.alphabet, run.settings)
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
    vocabulary = Vocabulary.of(run.alphabet, run.settings)
    found = np.array(_nll(network, vocabulary, [words] if vocabulary.boundary else words))
    if vocabulary.boundary:
        return bool(np.allclose(found, stored["opening"], TOLERANCE, TOLERANCE))
    means = [own.mean() for own in np.split(found, np.cumsum([len(w) + 1 for w in words])[:-1])]
    expected = (stored["nll"] / stored["tokens"])[: len(words)]
    return bool(np.allclose(means, expected, TOLERANCE, TOLERANCE))


LAST_POSITION = 16  # later characters are counted together
_WEIGHTS = np.linspace(0, 1, 51)
Scores = dict[str, Any]  # docs/settings.md lists the fields


def _weights(data: Dataset, split: Split) -> Array:
    return np.ones(data.size(split)) if (weights := data.weights(split)) is None else weights


def _together(members: Sequence[Array]) -> Array:
    """The NLL of the mean of the members' probabilities."""
    return np.log(len(members)) - np.logaddexp.reduce(-np.array(members))


def _mix(network: Array, counts: Array, weight: float) -> Array:
    return -np.log(weight * network + (1 - weight) * counts + 1e-300)


def _mixture(models: Sequence[Model], split: Split) -> tuple[float, float, float]:
    """Bengio's mixture. The network smooths the counts, so their back-off is fitted again with
    its weight: on validation for test words, and on the other half for validation words."""
    data = models[0].data
    context, backoff = (2, 0.0) if data.vocabulary.of_words else ngram.tune(data)  # his trigram
    options = ngram.backoffs(data)

    def probabilities(split: Split) -> tuple[Array, Array]:
        nll = _together([model.example_nll(split) for model in models])
        backoffs = np.array(options)[:, None]
        return np.exp(-nll), ngram.probabilities(data, split, context, backoffs)

    val_network, val_counts = probabilities("val")
    network, counts = (val_network, val_counts) if split == "val" else probabilities(split)
    odd, whole = data.val_word % 2 == 1, slice(None)
    folds: Any = [(odd, ~odd), (~odd, odd)] if split == "val" else [(whole, whole)]
    (mixed, weights), rows = np.empty((2, len(network))), range(len(options))
    for fitted, scored in folds:
        counted = _weights(data, "val")[fitted]
        ours, theirs = val_network[fitted], val_counts[:, fitted]
        errors = {(r, w): _mix(ours, theirs[r], w) @ counted for r, w in product(rows, _WEIGHTS)}
        row, weight = min(errors, key=errors.__getitem__)
        mixed[scored], weights[scored] = _mix(network[scored], counts[row, scored], weight), weight
    alone = -np.log(counts[options.index(backoff)])
    return data.mean(alone, split), data.mean(mixed, split), float(weights.mean())


def scores_of(models: Sequence[Model], split: Split, mix: bool) -> Scores:
    data = models[0].data
    for other in models[1:]:
        if other.data.scored_on != data.scored_on:
            raise LmexpError(
                f"Runs {models[0].id} and {other.id} have different words, tokens or splits, so "
                "they cannot be scored together. Choose runs with the same data settings."
            )
    members = [model.example_nll(split) for model in models]
    nll = _together(members)
    weights, mean = _weights(data, split), data.mean(nll, split)
    seen, position = np.zeros(len(nll), bool), np.zeros(0)  # neither means much in a text
    if not data.is_text:
        words = data.words(split)
        known = {word for model in models for word in model.data.words("train")}
        seen = np.repeat([word in known for word in words], [len(word) + 1 for word in words])
        position = np.minimum(data.position[data.spans[split]] + 1, LAST_POSITION)

    def part(among: Array) -> Scores:
        mean = float(np.average(nll[among], weights=weights[among])) if among.any() else None
        return {"nll": mean, "examples": int(among.sum())}

    scores: Scores = {
        "id": "+".join(model.id for model in models),
        "split": split,
        "nll": mean,
        "examples": len(nll),
        "perplexity": float(np.exp(mean)),
        "bits": mean / math.log(2),
        "seen": part(seen),
        "unseen": part(~seen),
        "by_position": [{"position": int(p), **part(position == p)} for p in np.unique(position)],
        "members": {m.id: data.mean(own, split) for m, own in zip(models, members, strict=True)},
    }
    if mix:
        scores["ngram_nll"], scores["mixed_nll"], scores["network_weight"] = _mixture(models, split)
    elif split == "test":
        counted = ngram.probabilities(data, split, *ngram.tune(data))
        scores["ngram_nll"] = data.mean(-np.log(counted), split)
    return scores

"""Builds any family's `Model`, whether it reads windows or sequences, and scores tokens with it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import IGNORED, TEXT_CONTEXT, Sequences, first_seen
from lmexp.data.windows import windows
from lmexp.models.family import Weights
from lmexp.parts import isolation
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.loading import execute
from lmexp.parts.source import Source
from lmexp.settings.values import Flat

LOGITS_AT_A_TIME = 2**22  # in scoring
WINDOWS_AT_A_TIME = 1024  # with more, a layer's outputs take fresh memory from the system each time


def logits_in(output: Any) -> Any:
    """Pick out the logits. Other people's models also return a loss, a state or an object."""
    if isinstance(output, Mapping):
        return output.get("logits")
    if hasattr(output, "logits"):
        return output.logits
    if isinstance(output, tuple | list):
        return output[0]
    return output


class Network:
    """A torch module, built from its source with the given settings and seed."""

    def __init__(
        self, source: Source, settings: Flat, vocab: int, seed: int, device: str = "cpu"
    ) -> None:
        self.source = source
        self.settings = settings
        self.vocab = vocab
        self.device = device
        self.positions = int(np.clip(LOGITS_AT_A_TIME // vocab, 16, 2048))  # to score at a time
        self.threads = 1
        self.forward_passes = 0  # through `logits`
        self.check_stop: Callable[[], None] = lambda: None  # it raises to cut scoring short
        with isolation.isolated(), blamed(source):
            isolation.seed(0)  # for what the file draws as it is imported
            model_class = execute(source).Model
            isolation.seed(seed)
            self.module: nn.Module = model_class(vocab=vocab, **settings).to(device).eval()
            self.dtype = torch.get_default_dtype()  # the file may have set it
        self.sequence = bool(getattr(self.module, "sequence", False))
        self.block_size = self._block_size()

    def _block_size(self) -> int:
        """Return the most tokens that the model reads, or 0 if it has no limit."""
        size = self.settings.get("block_size")
        if self.sequence and size is None:
            return 0
        if not isinstance(size, int) or size < 1:
            raise PartError(
                f"{self.source.path} needs a block_size setting of 1 or more: the tokens of "
                "context that it reads. A model that reads whole words sets `sequence = True` "
                "instead."
            )
        return size

    def load(self, weights: Weights) -> None:
        tensors = {name: torch.tensor(value) for name, value in weights.items()}
        with blamed(self.source):
            self.module.load_state_dict(tensors)

    def indices(self, array: Array) -> Tensor:
        """Return whole numbers, such as tokens, as a tensor on the model's device."""
        return torch.tensor(array.astype(np.int64), device=self.device)

    def logits(self, inputs: Tensor, *more: Tensor) -> Tensor:
        """Return [B, vocab] for a window model, and [B, L, vocab] for a sequence model."""
        self.forward_passes += 1
        with blamed(self.source):
            logits = logits_in(self.module(inputs, *more))
        wanted = [*inputs.shape, self.vocab] if self.sequence else [len(inputs), self.vocab]
        if not isinstance(logits, Tensor) or list(logits.shape) != wanted:
            raise self._wrong_shape(inputs, logits, wanted)
        return logits

    def _wrong_shape(self, inputs: Tensor, output: object, wanted: list[int]) -> PartError:
        got = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if self.sequence:
            form = "[B, L, vocab]"
            hint = "Some models give every position only with targets."
        else:
            form = "[B, vocab]"
            hint = "To predict at every position, it sets `sequence = True`."
        if isinstance(got, list) and got[:-1] == wanted[:-1] and got[-1] > self.vocab:
            hint = "If it pads its vocabulary, return only `logits[..., :vocab]`."
        return PartError(
            f"{self.source.path}: forward gave the wrong shape. For an input of "
            f"{list(inputs.shape)} it returned {got}, and it must return logits {form}, "
            f"here {wanted}. {hint}"
        )

    def log_probs(self, inputs: Array) -> Array:
        """Return log-probabilities in the shape of the logits."""
        with isolation.isolated(self.threads, self.dtype):
            return self._log_probs(inputs)

    @torch.no_grad()
    def _log_probs(self, inputs: Array) -> Array:
        self.check_stop()
        logits = self.logits(self.indices(inputs))
        return logits.float().log_softmax(-1).cpu().numpy()

    def next_log_probs(self, prefixes: Array, text: bool = False) -> Array:
        """Return log-probabilities [n, vocab] after the tokens [n, length] of words or texts."""
        if not self.sequence:
            padded = np.pad(prefixes, [(0, 0), (self.block_size, 0)])
            return self.log_probs(padded[:, -self.block_size :])
        if text:  # read from where scoring would
            start = first_seen(prefixes.shape[1], self.block_size or TEXT_CONTEXT)
        else:
            start = -self.block_size
        after_boundary = np.pad(prefixes, [(0, 0), (1, 0)])
        return self.log_probs(after_boundary[:, start:])[:, -1]

    def token_nll(self, data: Dataset, split: Split) -> Array:
        """Return the NLL of each token in the split."""
        with isolation.isolated(self.threads, self.dtype):
            if self.sequence:
                return self._nll_by_sequences(data, split)
            return self._nll_by_windows(data, split)

    def _nll_by_sequences(self, data: Dataset, split: Split) -> Array:
        nll = np.empty(data.size(split), np.float32)
        for batch in Sequences(data, split, self.block_size).batches(self.positions):
            rows, columns = np.nonzero(batch.targets != IGNORED)
            log_probs = self._log_probs(batch.inputs)
            targets = batch.targets[rows, columns]
            nll[batch.examples[rows, columns]] = -log_probs[rows, columns, targets]
        return nll

    def _nll_by_windows(self, data: Dataset, split: Split) -> Array:
        """Score each distinct context once, however many examples have it."""
        distinct = windows(data, split, self.block_size)
        pair_nll = []
        for contexts, pairs, rows in distinct.pieces(min(self.positions, WINDOWS_AT_A_TIME)):
            log_probs = self._log_probs(contexts)
            pair_nll.append(-log_probs[rows, distinct.target[pairs]])
        return np.concatenate(pair_nll)[distinct.pair]

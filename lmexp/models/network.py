"""Any family's `Model`, window or sequence: the NLL of each token, and the next token's odds."""

import numpy as np
import torch
from torch import Tensor, nn

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import IGNORED, TEXT_CONTEXT, Sequences, first_seen
from lmexp.data.windows import windows
from lmexp.models import isolation
from lmexp.models.family import Source, Weights
from lmexp.models.loading import ModelError, blamed, model_class
from lmexp.settings.fields import Flat


class Network:
    def __init__(
        self, source: Source, settings: Flat, vocab: int, seed: int, device: str = "cpu"
    ) -> None:
        self.source, self.settings, self.vocab, self.device = source, settings, vocab, device
        self.positions = int(np.clip(2**22 // vocab, 16, 2048))  # to score at a time
        self.threads = 1
        kind = model_class(source)
        with isolation.isolated(), blamed(source):
            isolation.seed(seed)
            self.module: nn.Module = kind(vocab=vocab, **settings).to(device).eval()
        self.sequence = bool(getattr(self.module, "sequence", False))
        size = settings.get("block_size")
        if self.sequence and size is None:
            size = 0
        elif not isinstance(size, int) or size < 1:
            raise ModelError(
                f"{source.path} needs a block_size setting of 1 or more: the tokens of context "
                "that it reads. A model that reads whole words sets `sequence = True` instead."
            )
        self.block_size: int = size  # the most tokens that it reads; 0 is no limit

    def load(self, weights: Weights) -> None:
        with blamed(self.source):
            self.module.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})

    def indices(self, array: Array) -> Tensor:
        return torch.tensor(array.astype(np.int64), device=self.device)

    def logits(self, inputs: Tensor) -> Tensor:
        """[B, vocab] for a window model, and [B, L, vocab] for a sequence model."""
        with blamed(self.source):
            found = self.module(inputs)
        wanted = [*inputs.shape, self.vocab] if self.sequence else [len(inputs), self.vocab]
        got = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        if got != wanted:
            form = "[B, L, vocab]" if self.sequence else "[B, vocab]"
            hint = (
                ""
                if self.sequence
                else " A model that predicts at every position sets `sequence = True`."
            )
            raise ModelError(
                f"{self.source.path}: forward gave the wrong shape. For an input of "
                f"{list(inputs.shape)} it returned {got}, and it must return logits {form}, "
                f"here {wanted}.{hint}"
            )
        return found

    def log_probs(self, inputs: Array) -> Array:
        with isolation.isolated(self.threads), torch.no_grad():
            return self.logits(self.indices(inputs)).float().log_softmax(-1).cpu().numpy()

    def next_log_probs(self, prefixes: Array, text: bool = False) -> Array:
        """[n, vocab] given the first tokens [n, length] of n words, or of n texts."""
        boundary = 1 if self.sequence else self.block_size
        start = -self.block_size
        if text and self.sequence:
            start = first_seen(prefixes.shape[1], self.block_size or TEXT_CONTEXT)
        inputs = np.pad(prefixes, [(0, 0), (boundary, 0)])[:, start:]
        log_probs = self.log_probs(inputs)
        return log_probs[:, -1] if self.sequence else log_probs

    def token_nll(self, data: Dataset, split: Split) -> Array:
        """[examples] -log p of each token in the split."""
        return self._by_rows(data, split) if self.sequence else self._by_windows(data, split)

    def _by_rows(self, data: Dataset, split: Split) -> Array:
        nll = np.empty(data.size(split), np.float32)
        for batch in Sequences(data, split, self.block_size).batches(self.positions):
            rows, columns = np.nonzero(batch.targets != IGNORED)
            log_probs = self.log_probs(batch.inputs)
            nll[batch.examples[rows, columns]] = -log_probs[
                rows, columns, batch.targets[rows, columns]
            ]
        return nll

    def _by_windows(self, data: Dataset, split: Split) -> Array:
        distinct, parts = windows(data, split, self.block_size), []
        for contexts, pairs, row in distinct.pieces(self.positions):
            parts.append(-self.log_probs(contexts)[row, distinct.target[pairs]])
        return np.concatenate(parts)[distinct.pair]

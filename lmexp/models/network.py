"""Any family's `Model`, window or sequence: its scores, and the checks that it does not cheat."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import IGNORED, TEXT_CONTEXT, Sequences, first_seen
from lmexp.data.windows import windows
from lmexp.models.family import Profile, Weights
from lmexp.parts import isolation
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.loading import execute
from lmexp.parts.source import Source
from lmexp.settings.values import Flat, Value


def logits_in(output: Any) -> Any:
    """Other people's models also return a loss, a hidden state or an object."""
    if isinstance(output, Mapping):
        return output.get("logits")
    return getattr(output, "logits", output[0] if isinstance(output, tuple | list) else output)


class Network:
    def __init__(
        self, source: Source, settings: Flat, vocab: int, seed: int, device: str = "cpu"
    ) -> None:
        self.source, self.settings, self.vocab, self.device = source, settings, vocab, device
        self.positions = int(np.clip(2**22 // vocab, 16, 2048))  # to score at a time
        self.threads = 1
        self.heed: Callable[[], None] = lambda: None
        with isolation.isolated(), blamed(source):
            isolation.seed(0)  # for what the file draws as it is imported
            kind = execute(source).Model
            isolation.seed(seed)
            self.module: nn.Module = kind(vocab=vocab, **settings).to(device).eval()
            self.dtype = torch.get_default_dtype()  # which the file may have set
        self.sequence = bool(getattr(self.module, "sequence", False))
        size = settings.get("block_size")
        if self.sequence and size is None:
            size = 0
        elif not isinstance(size, int) or size < 1:
            raise PartError(
                f"{source.path} needs a block_size setting of 1 or more: the tokens of context "
                "that it reads. A model that reads whole words sets `sequence = True` instead."
            )
        self.block_size: int = size  # the most tokens that it reads; 0 is no limit

    def load(self, weights: Weights) -> None:
        with blamed(self.source):
            self.module.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})

    def indices(self, array: Array) -> Tensor:
        return torch.tensor(array.astype(np.int64), device=self.device)

    def logits(self, inputs: Tensor, *more: Tensor) -> Tensor:
        """[B, vocab] for a window model, and [B, L, vocab] for a sequence model."""
        with blamed(self.source):
            found = logits_in(self.module(inputs, *more))
        wanted = [*inputs.shape, self.vocab] if self.sequence else [len(inputs), self.vocab]
        got = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        if got != wanted:
            form, hint = "[B, vocab]", "To predict at every position, it sets `sequence = True`."
            if self.sequence:
                form, hint = "[B, L, vocab]", "Some models give every position only with targets."
            raise PartError(
                f"{self.source.path}: forward gave the wrong shape. For an input of "
                f"{list(inputs.shape)} it returned {got}, and it must return logits {form}, "
                f"here {wanted}. {hint}"
            )
        return found

    def log_probs(self, inputs: Array) -> Array:
        self.heed()
        with isolation.isolated(self.threads, self.dtype), torch.no_grad():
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
            targets = batch.targets[rows, columns]
            nll[batch.examples[rows, columns]] = -log_probs[rows, columns, targets]
        return nll

    def _by_windows(self, data: Dataset, split: Split) -> Array:
        distinct, parts = windows(data, split, self.block_size), []
        for contexts, pairs, row in distinct.pieces(self.positions):
            parts.append(-self.log_probs(contexts)[row, distinct.target[pairs]])
        return np.concatenate(parts)[distinct.pair]


ROWS, LENGTH = 5, 8  # unlike, so that a transposed output shows
TOLERANCE = 1e-3  # nats; rounding stays far below


@lru_cache(maxsize=4096)
@isolation.isolated()
def examine(
    source: Source, settings: tuple[tuple[str, Value], ...], vocab: int, batch_size: int
) -> Profile:
    network = Network(source, dict(settings), vocab, seed=0)
    module = network.module
    if faults := [*_leaks(network), *_oddities(module)]:
        raise PartError("\n".join(f"{source.path} {fault}" for fault in faults))
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    layers = dict(module.named_modules())
    tables = [n for n, m in layers.items() if isinstance(m, nn.Embedding)]
    embeddings = [f"{name}.weight" for name in tables if layers[name].num_embeddings == vocab]
    uses = _uses(network)
    multiplied = sum(
        p.numel() * uses.get(layer, 1)
        for name, layer in layers.items()
        for p in layer.parameters(recurse=False)
        if name not in tables and p.ndim > 1
    )
    size = sum(p.numel() for p in module.parameters())
    units = sum(len(p) for p in trained.values() if p.ndim > 1)
    return Profile(
        shapes={name: tuple(tensor.shape) for name, tensor in module.state_dict().items()},
        embedding=next(iter(embeddings), None),
        n_params=size,
        step_flops=6 * batch_size * (multiplied or size),
        bytes=4 * (10 * size + 4 * units * max(batch_size, network.positions)),
        sequence=network.sequence,
    )


def _uses(network: Network) -> dict[nn.Module, int]:
    """How often each layer is applied for one predicted token, as a convolution is many times."""
    found: dict[nn.Module, int] = {}

    def note(layer: nn.Module, _: object, output: torch.Tensor) -> None:
        assert isinstance(layer, nn.Linear | nn.Conv1d)
        found[layer] = found.get(layer, 0) + output.numel() // len(layer.weight)

    for layer in network.module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d):
            layer.register_forward_hook(note)
    network.log_probs(np.zeros((1, 1 if network.sequence else network.block_size), int))
    return found


def _oddities(module: nn.Module) -> Iterator[str]:
    if not any(p.requires_grad for p in module.parameters()):
        yield "has no parameters to train. Assign its layers to self."
    for name, value in module.state_dict().items():
        if not isinstance(value, Tensor):
            yield f"keeps {name}, which is no tensor. Use a buffer in place of get_extra_state."
        elif value.is_complex() or value.dtype in (torch.bfloat16, torch.float16):
            fix = "Use float32, or for a constant register_buffer(..., persistent=False)."
            yield f"keeps {name} as {value.dtype}, which a run cannot store or train. {fix}"
            return


def _leaks(network: Network) -> Iterator[str]:
    length = min(network.block_size or LENGTH, LENGTH) if network.sequence else network.block_size
    inputs = np.random.default_rng(0).integers(network.vocab, size=(ROWS, length))
    network.log_probs(inputs)  # which checks the shape, and completes any lazy layer
    with torch.no_grad():
        for p in network.module.parameters():  # a layer that starts at zero would hide a leak
            p.add_(torch.randn_like(p) / (2 * math.sqrt(math.prod(p.shape[1:]))))
        torch.set_default_dtype(network.dtype)
        output = network.logits(network.indices(inputs)).float()
    if output.min() >= 0 and (output.sum(-1) - 1).abs().max() < TOLERANCE:
        yield "returns probabilities, and not logits. Leave out its last softmax."
    whole = network.log_probs(inputs)

    def differs(part: Any) -> bool:
        found = network.log_probs(inputs[part])
        return not np.allclose(found, whole[part], rtol=1e-4, atol=TOLERANCE, equal_nan=True)

    isolation.seed(1)
    if differs(np.s_[:]):
        yield (
            "gives other logits each time for the same input, even in evaluation. "
            "Pass training=self.training to dropout, and keep no state between calls."
        )
        return
    if differs(np.s_[-2:]):
        yield (
            "mixes the rows of a batch, so a score would depend on the other words. Give torch's "
            "recurrent and attention layers batch_first=True, or if it is time-major, wrap it: "
            "return self.inner(tokens.T).transpose(0, 1)"
        )
    if network.sequence and any(differs(np.s_[:, :seen]) for seen in range(1, length)):
        yield (
            "can see the token that it predicts: its logits depend on later input. Make it causal: "
            "mask its attention, pad convolutions on the left, and read in one direction."
        )

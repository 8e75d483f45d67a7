"""Lays a run's tensors out for the kernels in passes.py, and reads them back."""

import math
from itertools import pairwise

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.windows import Windows, windows
from lmexp.models.family import Weights
from lmexp.models.mlp.family import MLP, step_flops
from lmexp.models.mlp.noise import FIRST_LAYER_GROUP, GROUP
from lmexp.settings.mlp import MlpSpec
from lmexp.training.engine import ADAM_EPS, SLOTS, Numbers, draws
from lmexp.training.engines.mlp.fused import passes
from lmexp.training.engines.mlp.fused.matmul import LANES, padded
from lmexp.training.engines.mlp.fused.pointwise import ACTIVATION_CODES
from lmexp.training.engines.mlp.parity import Diagnosed

# As in the definition, which cannot be imported without torch. The parity check compares them.
BATCHNORM_EPS, BATCHNORM_MOMENTUM = 1e-5, 0.01


def _zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so no vector straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)


class Fused(Diagnosed):
    threads = 1  # and it takes no more

    def __init__(self, spec: MlpSpec, data: Dataset) -> None:
        self.data = data
        self.spec, self.train = spec, windows(data, "train", spec.block_size)
        self.chunk = int(np.clip(10**10 // step_flops(spec, data.vocab), 1, 5000))
        self.eval_rows = int(np.clip(self.chunk * spec.batch_size, 256, 16_384))
        self.slot_names = SLOTS[spec.optimizer]
        sizes = [spec.block_size * spec.emb_dim, *[spec.n_hidden] * spec.n_layers, data.vocab]
        normalised = spec.n_layers * spec.n_hidden * spec.batchnorm
        blocks, size = [], 0
        for rows, columns in [
            (data.vocab, spec.emb_dim),
            *((units, padded(inputs + 1)) for inputs, units in pairwise(sizes)),
            (data.vocab * spec.direct, padded(sizes[0])),
            (normalised, 2),
        ]:
            blocks.append((size, rows, columns))
            size += -(-rows * columns // 16) * 16
        batch = -(-spec.batch_size // LANES) * LANES
        levels = (len(sizes), max(sizes) + 1, padded(batch))
        groups = [*range(spec.block_size, 0, -1)]
        groups += [FIRST_LAYER_GROUP + layer for layer in range(1, spec.n_layers + 1)]
        self.net = passes.Net(
            weights=_zeros(size),
            grads=_zeros(size),
            slots=_zeros(len(self.slot_names), size),
            blocks=np.array(blocks),
            sizes=np.array(sizes),
            outputs=_zeros(*levels),
            slopes=_zeros(*levels),
            deltas=_zeros(*levels),
            normed=_zeros(*levels),
            stats=_zeros(normalised, 3),
            flipped=_zeros(batch, padded(max(sizes) + 1)),
            peak=_zeros(batch),
            total=_zeros(batch),
            first_unit=np.array(groups) * GROUP,
            activation=ACTIVATION_CODES[spec.activation],
            batchnorm=spec.batchnorm,
            direct=spec.direct,
            dropout=float(spec.dropout),
            emb_dropout=float(spec.emb_dropout),
            weight_decay=float(spec.weight_decay),
            grad_clip=float(spec.grad_clip or 0),
            adam=(spec.beta1, spec.beta2, ADAM_EPS),
            norm=(BATCHNORM_EPS, BATCHNORM_MOMENTUM),
        )
        for level, units in enumerate(sizes[:-1]):
            # Under batch norm a hidden layer's bias comes after the normalisation instead.
            self.net.outputs[level, units] = not spec.batchnorm or level == spec.n_layers
        self.grads = self._named(self.net.grads)
        self.views = self._named(self.net.weights)
        for slot, flat in zip(self.slot_names, self.net.slots, strict=True):
            self.views |= {f"{slot}/{name}": view for name, view in self._named(flat).items()}
        for layer, stats in enumerate(self.net.stats.reshape(-1, spec.n_hidden, 3), 1):
            self.views[f"running_mean{layer}"], self.views[f"running_var{layer}"], _ = stats.T
        self.load(MLP.initial(spec, data))

    def load(self, state: Weights) -> None:
        for name, value in state.items():
            self.views[name][...] = value

    def _named(self, flat: Array) -> Weights:
        """Views of a flat buffer with the reference model's names and shapes."""
        table, *matrices, direct, affine = (
            flat[offset : offset + rows * columns].reshape(rows, columns)
            for offset, rows, columns in self.net.blocks
        )
        views = {"C": table}
        suffixes = [*range(1, len(matrices)), "_out"]
        for suffix, matrix, inputs in zip(suffixes, matrices, self.net.sizes[:-1], strict=True):
            views[f"W{suffix}"], views[f"b{suffix}"] = matrix[:, :inputs].T, matrix[:, inputs]
        for layer, pairs in enumerate(affine.reshape(-1, self.spec.n_hidden, 2), 1):
            views[f"gain{layer}"], views[f"b{layer}"] = pairs.T
        if self.spec.direct:
            views["W_direct"] = direct[:, : self.net.sizes[0]].T
        return views

    def advance(self, start: int, rates: Array) -> Numbers:
        index, keys = draws(self.spec, self.data, start, len(rates))
        losses = np.empty(index.shape, np.float32)
        passes.train(self.net, (*self.train.examples(index), keys), rates.copy(), start, losses)
        return {"batch_loss": losses.mean(1)}

    def _score(
        self, contexts: Array, row: Array, target: Array, layers: int = 0
    ) -> tuple[Array, Array]:
        nll = np.empty(len(row), np.float32)
        hidden = np.empty((layers, self.spec.n_hidden, len(contexts)), np.float32)
        pairs = row.astype(np.int32), target.astype(np.uint16)
        passes.score(self.net, contexts.astype(np.uint16, "C"), *pairs, nll, hidden)
        return nll, hidden

    def _pairs(self, split: Split) -> tuple[Windows, Array]:
        """The NLL of each distinct pair of a context and a target."""
        w = windows(self.data, split, self.spec.block_size)
        pieces = [self._score(c, row, w.target[own])[0] for c, own, row in w.pieces(self.eval_rows)]
        return w, np.concatenate(pieces)

    def example_nll(self, split: Split) -> Array:
        w, nll = self._pairs(split)
        return nll[w.pair]

    def mean_nll(self, split: Split) -> float:
        w, nll = self._pairs(split)
        return float((nll * w.count).sum() / self.data.mass(split))

    def probe_nll(self, size: int) -> float:
        contexts, targets = self.probe(size)
        return float(self._score(contexts, np.arange(size), targets)[0].mean())

    def next_log_probs(self, prefixes: Array, text: bool = False) -> Array:
        size, vocab = self.spec.block_size, self.data.vocab
        contexts = np.pad(prefixes, [(0, 0), (size, 0)])[:, -size:]
        pairs = np.divmod(np.arange(len(contexts) * vocab), vocab)
        return -self._score(contexts, *pairs)[0].reshape(-1, vocab)

    def hidden(self, contexts: Array) -> list[Array]:
        no_pairs = np.empty(0)
        return [h.T for h in self._score(contexts, no_pairs, no_pairs, self.spec.n_layers)[1]]

    def parameters(self) -> Weights:
        return {name: self.views[name].copy("K") for name in self.grads}

    def gradients(self) -> Weights:
        return self.grads

    def state(self) -> Weights:
        return {name: view.copy() for name, view in self.views.items()}

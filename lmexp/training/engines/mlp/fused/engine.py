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
from lmexp.training.engine import StepLogs, draws
from lmexp.training.engines.mlp.diagnostics import MlpDiagnostics
from lmexp.training.engines.mlp.fused import passes
from lmexp.training.engines.mlp.fused.matmul import padded, round_up
from lmexp.training.engines.mlp.fused.pointwise import ACTIVATION_CODES, EXAMPLES
from lmexp.training.engines.mlp.fused.team import run_in_team
from lmexp.training.optimizer_constants import ADAM_EPS, SLOTS
from lmexp.training.snapshot import Snapshot

# As in the definition, which cannot be imported without torch. The parity check compares them.
BATCHNORM_EPS = 1e-5
BATCHNORM_MOMENTUM = 0.01

FLOAT_BYTES = 4
LINE_FLOATS = 16  # in a cache line
CHUNK_FLOPS = 10**10  # a fraction of a second, after which the run can report or stop


def _zeros(*shape: int) -> Array:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + LINE_FLOATS, np.float32)
    bytes_to_next_line = -memory.ctypes.data % (LINE_FLOATS * FLOAT_BYTES)
    start = bytes_to_next_line // FLOAT_BYTES
    return memory[start : start + size].reshape(shape)


def _blocks(spec: MlpSpec, sizes: list[int], normalised_units: int) -> tuple[Array, int]:
    """Place each matrix in one flat buffer. Return `Net.blocks`, and the size of the buffer."""
    vocab = sizes[-1]
    shapes = [(vocab, spec.emb_dim)]
    for inputs, units in pairwise(sizes):
        shapes.append((units, padded(inputs + 1)))  # the bias is one more column
    shapes.append((vocab if spec.direct else 0, padded(sizes[0])))
    shapes.append((normalised_units, 2))  # batch norm's gains and biases

    blocks = []
    offset = 0
    for rows, columns in shapes:
        blocks.append((offset, rows, columns))
        offset += round_up(rows * columns, LINE_FLOATS)
    return np.array(blocks), offset


def _allocate(spec: MlpSpec, vocab: int) -> passes.Net:
    """Return all the memory that the kernels work in, with the weights still zero."""
    sizes = [spec.block_size * spec.emb_dim, *[spec.n_hidden] * spec.n_layers, vocab]
    normalised_units = spec.n_layers * spec.n_hidden if spec.batchnorm else 0
    blocks, size = _blocks(spec, sizes, normalised_units)
    batch = round_up(spec.batch_size, EXAMPLES)
    activations = (len(sizes), max(sizes) + 1, padded(batch))  # [level, unit, example]
    position_groups = range(spec.block_size, 0, -1)
    layer_groups = [FIRST_LAYER_GROUP + layer for layer in range(1, spec.n_layers + 1)]
    net = passes.Net(
        weights=_zeros(size),
        grads=_zeros(size),
        slots=_zeros(len(SLOTS[spec.optimizer]), size),
        blocks=blocks,
        sizes=np.array(sizes),
        outputs=_zeros(*activations),
        slopes=_zeros(*activations),
        deltas=_zeros(*activations),
        normed=_zeros(*activations),
        stats=_zeros(normalised_units, 3),
        flipped=_zeros(batch, padded(max(sizes) + 1)),
        peak=_zeros(batch),
        total=_zeros(batch),
        first_unit=np.array([*position_groups, *layer_groups]) * GROUP,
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
    # A row of ones below a level's outputs meets the next level's bias. Under batch norm, a hidden
    # layer's bias comes after the normalisation instead.
    for level, units in enumerate(sizes[:-1]):
        feeds_logits = level == spec.n_layers
        if feeds_logits or not spec.batchnorm:
            net.outputs[level, units] = 1
    return net


class Fused(MlpDiagnostics):
    """Trains the MLP on the CPU, with a whole chunk of steps in one call of a kernel."""

    def __init__(self, spec: MlpSpec, data: Dataset) -> None:
        self.spec = spec
        self.data = data
        self.threads = 1
        self.train_windows = windows(data, "train", spec.block_size)
        self.chunk = int(np.clip(CHUNK_FLOPS // step_flops(spec, data.vocab), 1, 5000))
        self.contexts_at_a_time = int(np.clip(self.chunk * spec.batch_size, 256, 16_384))
        self.net = _allocate(spec, data.vocab)
        self.grads = self._named_views(self.net.grads)
        self.views = self._state_views()
        self.load(MLP.initial(spec, data))

    def _named_views(self, flat: Array) -> Weights:
        """Return views of a flat buffer, with the reference model's names and shapes."""
        table, *matrices, direct, affine = (
            flat[offset : offset + rows * columns].reshape(rows, columns)
            for offset, rows, columns in self.net.blocks
        )
        views = {"C": table}
        suffixes = [*range(1, len(matrices)), "_out"]
        for suffix, matrix, inputs in zip(suffixes, matrices, self.net.sizes[:-1], strict=True):
            views[f"W{suffix}"] = matrix[:, :inputs].T
            views[f"b{suffix}"] = matrix[:, inputs]
        for layer, layer_affine in enumerate(affine.reshape(-1, self.spec.n_hidden, 2), 1):
            views[f"gain{layer}"] = layer_affine[:, 0]
            views[f"b{layer}"] = layer_affine[:, 1]
        if self.spec.direct:
            views["W_direct"] = direct[:, : self.net.sizes[0]].T
        return views

    def _state_views(self) -> Weights:
        """Return views of the weights, the optimizer's slots and batch norm's statistics."""
        views = self._named_views(self.net.weights)
        for slot, flat in zip(SLOTS[self.spec.optimizer], self.net.slots, strict=True):
            views |= {f"{slot}/{name}": view for name, view in self._named_views(flat).items()}
        for layer, stats in enumerate(self.net.stats.reshape(-1, self.spec.n_hidden, 3), 1):
            views[f"running_mean{layer}"] = stats[:, 0]
            views[f"running_var{layer}"] = stats[:, 1]
        return views

    def state(self) -> Weights:
        return {name: view.copy() for name, view in self.views.items()}

    def load(self, state: Weights) -> None:
        for name, value in state.items():
            self.views[name][...] = value

    def snapshot(self) -> Snapshot:
        return Snapshot({})  # it runs none of the user's code, so `state` leaves nothing out

    def advance(self, start: int, rates: Array) -> StepLogs:
        examples, keys = draws(self.spec, self.data, start, len(rates))
        contexts, targets = self.train_windows.examples(examples)
        nll = np.empty(examples.shape, np.float32)
        batches = (contexts, targets, keys)
        # Rates that are a slice or read-only would make Numba compile the kernel for another type.
        run_in_team(self.threads, passes.train, self.net, batches, rates.copy(), start, nll)
        return {"batch_loss": nll.mean(axis=1)}

    def _score(self, contexts: Array, rows: Array, targets: Array, hidden: Array) -> Array:
        nll = np.empty(len(rows), np.float32)
        run_in_team(
            self.threads,
            passes.score,
            self.net,
            contexts.astype(np.uint16, "C"),
            rows.astype(np.int32),
            targets.astype(np.uint16),
            nll,
            hidden,
        )
        return nll

    def _nll(self, contexts: Array, rows: Array, targets: Array) -> Array:
        """Return the NLL of each target after the context in its row. The rows must ascend."""
        no_layers = np.empty((0, self.spec.n_hidden, len(contexts)), np.float32)
        return self._score(contexts, rows, targets, no_layers)

    def _pair_nll(self, distinct: Windows) -> Array:
        """Return the NLL of each distinct pair of a context and a target."""
        pieces = []
        for contexts, pairs, rows in distinct.pieces(self.contexts_at_a_time):
            pieces.append(self._nll(contexts, rows, distinct.target[pairs]))
        return np.concatenate(pieces)

    def example_nll(self, split: Split) -> Array:
        distinct = windows(self.data, split, self.spec.block_size)
        return self._pair_nll(distinct)[distinct.pair]

    def mean_nll(self, split: Split) -> float:
        distinct = windows(self.data, split, self.spec.block_size)
        summed = (self._pair_nll(distinct) * distinct.count).sum()
        return float(summed / self.data.mass(split))

    def probe_nll(self, size: int) -> float:
        contexts, targets = self.probe(size)
        return float(self._nll(contexts, np.arange(size), targets).mean())

    def next_log_probs(self, prefixes: Array, text: bool = False) -> Array:
        block_size = self.spec.block_size
        vocab = self.data.vocab
        contexts = np.pad(prefixes, [(0, 0), (block_size, 0)])[:, -block_size:]
        rows, targets = np.divmod(np.arange(len(contexts) * vocab), vocab)  # every token after each
        return -self._nll(contexts, rows, targets).reshape(-1, vocab)

    def hidden(self, contexts: Array) -> list[Array]:
        layers = np.empty((self.spec.n_layers, self.spec.n_hidden, len(contexts)), np.float32)
        self._score(contexts, rows=np.empty(0), targets=np.empty(0), hidden=layers)
        return [h.T for h in layers]

    def parameters(self) -> Weights:
        return {name: self.views[name].copy("K") for name in self.grads}

    def gradients(self) -> Weights:
        return self.grads

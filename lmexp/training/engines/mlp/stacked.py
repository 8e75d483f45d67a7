"""Many runs as one model: the reference functions under vmap, replayed from a CUDA graph.

Smaller runs are padded with zeros, and the padding needs no mask to stay zero: a padded weight's
gradient is a product with a padded activation, and the reverse. Context that a run does not have
reads an extra row of C, which stays zero for the same reason.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, vmap

from lmexp.data.dataset import Array, Dataset
from lmexp.models.family import Weights
from lmexp.models.mlp import definition
from lmexp.models.mlp.family import MlpSpec, layout
from lmexp.models.mlp.loss import loss
from lmexp.parts.isolation import isolated
from lmexp.training.engine import draws
from lmexp.training.engines.mlp.placement import widest
from lmexp.training.engines.mlp.reference import Reference

_BY_POSITION = ("W1", "W_direct")  # their rows are (position in the context, embedding)


class Stacked(Reference):
    def __init__(
        self, specs: Sequence[MlpSpec], data: Dataset, device: str, states: list[Weights]
    ) -> None:
        self.vocab, self.spec = data.vocab, widest(specs)
        shapes = {name: slot.shape for name, slot in layout(self.spec, data.vocab).items()}
        shapes["C"] = (data.vocab + 1, self.spec.emb_dim)
        stack = {}
        for name in states[0]:
            stack[name] = np.zeros((len(specs), *shapes[name.split("/")[-1]]), np.float32)
            for padded, spec, state in zip(stack[name], specs, states, strict=True):
                own = self._own_part(name, padded, spec)
                own[...] = state[name].reshape(own.shape)
        super().__init__([self.spec], data, device, [stack])
        self.specs = specs

        decays = [spec.weight_decay for spec in specs]
        self.decay = torch.tensor(decays, device=device) if any(decays) else None
        distance = np.arange(self.spec.block_size, 0, -1)
        self.seen = torch.tensor(
            np.array([[distance <= s.block_size] for s in specs]), device=device
        )
        self.contexts, self.targets = map(
            self._indices, self.train.examples(np.arange(len(self.train.pair)))
        )
        self.seeds = sorted({spec.seed for spec in specs})
        self.seed_of = self._indices(np.searchsorted(self.seeds, [spec.seed for spec in specs]))

        # A chunk's inputs go to the device at once; the graph walks them with `cursor`.
        gpu = device != "cpu"
        most = 10_000 if gpu else max(1, self.chunk // len(specs))
        self.chunk = int(np.clip(2**24 // (len(self.seeds) * self.spec.batch_size), 1, most))
        wide = max(self.spec.n_hidden, data.vocab, self.spec.block_size * self.spec.emb_dim)
        self.eval_rows = max(16, 2 ** (28 if gpu else 21) // (len(specs) * wide))
        draw_shape = (self.chunk, 2, len(self.seeds), self.spec.batch_size)
        self.draws = torch.zeros(draw_shape, dtype=torch.int64, device=device)
        self.rates = torch.zeros(self.chunk, len(specs), device=device)
        self.losses = torch.zeros_like(self.rates)
        self.cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self.first_step = torch.ones(1, device=device)
        self.take_step = self._capture().replay if gpu else self._step

    def _own_part(self, name: str, padded: Array, spec: MlpSpec) -> Array:
        """A view of the part of a padded tensor that belongs to the run."""
        name = name.split("/")[-1]
        shape = layout(spec, self.vocab)[name].shape
        if name in _BY_POSITION:
            by_position = padded.reshape(self.spec.block_size, self.spec.emb_dim, -1)
            return by_position[-spec.block_size :, : spec.emb_dim, : shape[1]]
        return padded[tuple(slice(size) for size in shape)]

    def _step(self) -> None:
        index, keys = self.draws[self.cursor][0][:, self.seed_of]  # each [R, B]
        context = torch.where(self.seen, self.contexts[index], self.vocab)
        losses = vmap(partial(loss, spec=self.spec))(self.p, context, self.targets[index], keys)
        self._update(losses.sum(), self.rates[self.cursor][0], self.first_step + self.cursor)
        self.losses.index_copy_(0, self.cursor, losses.detach()[None])
        self.cursor += 1

    def _capture(self) -> torch.cuda.CUDAGraph:
        torch.cuda.set_device(self.cursor.device)
        saved = {name: tensor.detach().clone() for name, tensor in self.state.items()}
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries must set themselves up before the capture
            self._step()
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            self._step()
        with torch.no_grad():
            for name, tensor in self.state.items():
                tensor.copy_(saved[name])
        return graph

    @isolated()
    @torch.enable_grad()
    def advance(self, start: int, rates: Array) -> Array:
        steps = rates.shape[1]
        drawn = np.array(
            [draws(self.spec.but(seed=s), self.data, start, steps) for s in self.seeds]
        )
        self.draws[:steps] = torch.from_numpy(drawn).to(self.device).permute(2, 1, 0, 3)
        self.rates[:steps] = torch.from_numpy(rates.T.astype(np.float32))
        self.cursor.zero_()
        self.first_step.fill_(start + 1)
        for _ in range(steps):
            self.take_step()
        return self.losses[:steps].cpu().numpy().T.copy()

    @isolated()
    @torch.no_grad()
    def nll(self, runs: list[int], contexts: Array, row: Array, target: Array) -> Tensor:
        chosen, inputs = self._indices(np.array(runs)), contexts.shape[1] * self.spec.emb_dim
        p = {n: (t[:, -inputs:] if n in _BY_POSITION else t)[chosen] for n, t in self.p.items()}
        forward = partial(definition.logits, context=self._indices(contexts), spec=self.spec)
        scores = vmap(forward)(p).log_softmax(2)
        return -scores[:, self._indices(row), self._indices(target)]

    @isolated()
    @torch.no_grad()
    def hidden(self, contexts: Array) -> list[Tensor]:
        context = torch.where(self.seen, self._indices(contexts), self.vocab)
        return vmap(partial(definition.layers, spec=self.spec))(self.p, context)[1:]

    def weight(self, name: str) -> Tensor:
        return super().weight(name)[0]

    def gradient(self, name: str) -> Tensor:
        return self.grads[name]

    def states(self) -> list[Weights]:
        (stack,) = super().states()
        return [
            {name: self._unpadded(name, padded[i], spec) for name, padded in stack.items()}
            for i, spec in enumerate(self.specs)
        ]

    def _unpadded(self, name: str, padded: Array, spec: MlpSpec) -> Array:
        own = self._own_part(name, padded, spec).copy()
        return own.reshape(math.prod(own.shape[:2]), -1) if own.ndim == 3 else own

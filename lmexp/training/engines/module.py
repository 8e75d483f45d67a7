"""The plain loop: any torch module, optimizer and loss. The other engines answer to it."""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lmexp.data.batches import IGNORED, Sequences, windows
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models import families
from lmexp.models.family import Weights, weights_of
from lmexp.models.network import Network
from lmexp.parts import isolation, part
from lmexp.parts.loading import PartError, blamed
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import Measure, Numbers, draws, update_ratios
from lmexp.training.engines.updates import BuiltIn, Tensors, Theirs, arrays

CHUNK_SECONDS = 0.3
Batch = tuple[list[Tensor], Tensor, float, int]  # inputs, targets, their usual count, torch's seed


def chunk_for(steps: int, began: float) -> int:
    return int(np.clip(CHUNK_SECONDS * steps / (time.monotonic() - began), 1, 200))


class ModuleEngine(Network):
    chunk = 2  # until its steps have been timed
    keyed = False  # whether the module takes each example's random number

    def __init__(self, spec: RunSpec, data: Dataset, device: str) -> None:
        super().__init__(families.of(spec).source, spec.own(), data.vocab, spec.seed, device)
        self.spec, self.data = spec, data
        self.rows = Sequences(data, "train", self.block_size) if self.sequence else None
        self.draws_more = any("random" in t for p in spec.parts for t in p.source.files.values())
        own_optimizer, self.own_loss = part.of(spec, "optimizer"), part.of(spec, "loss")
        with isolation.isolated(1, self.dtype):
            self.module = self._module()
            isolation.seed(spec.seed, device)
            self.next_log_probs(np.zeros((2, 0), int))  # a lazy layer makes its weights
            named = self.module.named_parameters()
            self.trained: Tensors = {name: p for name, p in named if p.requires_grad}
            self.update: BuiltIn | Theirs
            if own_optimizer:
                self.update = Theirs(spec, self.trained, own_optimizer, self.module, data.vocab)
            else:
                self.update = BuiltIn(spec, self.trained)
                for layer in self.module.modules():
                    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                        layer.sparse = False
            self.function = self.own_loss and self.own_loss.load(model=self.module)

    def _module(self) -> nn.Module:
        return self.module

    def batches(self, start: int, steps: int) -> list[Batch]:
        index, keys = draws(self.spec, self.data, start, steps)
        tensor, size = self.indices, self.spec.batch_size
        if self.rows:
            drawn = [self.rows.draw(self.spec.seed, start + i, size) for i in range(steps)]
            found = [([tensor(b.inputs)], tensor(b.targets), count) for b, count in drawn]
        else:  # the MLP's own batches, which makes a comparison with it sharper
            inputs, targets = windows(self.data, "train", self.block_size).examples(index)
            arrays = map(tensor, [targets, inputs, *[keys] * self.keyed])
            found = [(given, wanted, size) for wanted, *given in zip(*arrays, strict=True)]
        return [(*batch, seed) for batch, seed in zip(found, keys[:, 0].tolist(), strict=True)]

    def _loss(
        self, logits: Tensor, targets: Tensor, count: float
    ) -> tuple[Tensor, dict[str, float]]:
        """Each token of the split has the same weight, whatever batch it is in."""
        if not self.own_loss or not self.function:
            return F.cross_entropy(logits, targets, reduction="sum") / count, {}
        if self.rows:
            logits, targets = logits[targets != IGNORED], targets[targets != IGNORED]
        with blamed(self.own_loss.source):
            found = self.function(logits, targets)
            loss, extra = found if isinstance(found, tuple) else (found, {})
            if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
                path = self.own_loss.source.path
                raise PartError(f"{path} must return the mean loss, as a tensor with its gradient.")
            extra = {f"loss/{k}": float(torch.as_tensor(v).detach()) for k, v in extra.items()}
        return loss * (len(targets) / count), extra

    @torch.enable_grad()
    def advance(self, start: int, rates: Array) -> Numbers:
        began = time.monotonic()
        lrs = torch.tensor(rates, dtype=torch.float32, device=self.device)
        steps = torch.arange(len(lrs), dtype=torch.float32, device=self.device) + (start + 1)
        batches = self.batches(start, len(lrs))
        losses, extras = [], []
        with (
            isolation.isolated(self.threads, self.dtype),
            blamed(self.source, " in training"),
        ):
            self.module.train()
            self.update.switch(training=True)
            for (inputs, targets, count, seed), lr, step in zip(batches, lrs, steps, strict=True):
                isolation.seed(seed, self.device, self.draws_more)  # so that it resumes exactly
                logits = self.logits(*inputs).flatten(0, -2)
                loss, extra = self._loss(logits, targets.flatten(), count)
                self.grads = self.update.step(loss, lr, step)
                losses.append(loss.detach().float())
                extras.append(extra)
            self.update.switch(training=False)
            self.module.eval()
        self.chunk = chunk_for(len(lrs), began)
        names = dict.fromkeys(name for extra in extras for name in extra)
        numbers = {name: np.array([e.get(name, np.nan) for e in extras]) for name in names}
        return {"batch_loss": torch.stack(losses).cpu().numpy()} | numbers

    def example_nll(self, split: Split) -> Array:
        return self.token_nll(self.data, split)

    def mean_nll(self, split: Split) -> float:
        return self.data.mean(self.example_nll(split), split)

    def probe_nll(self, size: int) -> float:
        return float(self.token_nll(self.data.sample(size), "train").mean())

    def watch(self) -> Measure:
        before = arrays(self.trained)
        return lambda: update_ratios(before, arrays(self.trained))

    def state(self) -> Weights:
        return arrays(self.module.state_dict()) | self.update.state()

    def load(self, state: Weights) -> None:
        super().load(weights_of(state))
        self.update.load(state)

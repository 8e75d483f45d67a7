"""The plain loop: any torch module, optimizer and loss. The other engines answer to it."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import IGNORED, Sequences
from lmexp.data.windows import windows
from lmexp.models import families
from lmexp.models.family import Weights, weights_of
from lmexp.models.network import Network
from lmexp.parts import isolation, part
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import ADAM_EPS, CLIP_EPS, SLOTS, Measure, Numbers, draws, update_ratios

Tensors = dict[str, Tensor]
Slots = Sequence[Tensor]
_NUMBERS = int, float


def arrays(tensors: Tensors) -> Weights:
    widened = {k: t.float() if t.dtype == torch.bfloat16 else t for k, t in tensors.items()}
    return {name: t.detach().to_dense().cpu().numpy().copy() for name, t in widened.items()}


def adamw(p: Tensor, grad: Tensor, slots: Slots, lr: Tensor, step: Tensor, spec: RunSpec) -> None:
    mean, square = slots
    mean.lerp_(grad, 1 - spec.beta1)
    square.mul_(spec.beta2).addcmul_(grad, grad, value=1 - spec.beta2)
    taken = step if step.ndim else float(step)  # which is quicker, but cannot be recorded
    root = (1 - spec.beta2**taken) ** 0.5
    rate = lr * (root / (1 - spec.beta1**taken))
    p.addcmul_(mean / square.sqrt().add_(ADAM_EPS * root), rate, value=-1)


@torch.no_grad()
def descend(
    trained: Iterable[Tensor],
    grads: Sequence[Tensor],
    slots: Sequence[Slots],
    lr: Tensor,
    decay: Tensor | None,
    step: Tensor,
    spec: RunSpec,
) -> Sequence[Tensor]:
    """Returns the clipped gradients. `lr`, `decay` and `step` (from 1) are scalars, or columns for
    a stack, which has one tensor with a row for each run."""
    if spec.grad_clip is not None:
        norms = torch.stack([g.norm(dim=1, keepdim=True) if lr.ndim else g.norm() for g in grads])
        scale = (spec.grad_clip / (norms.norm(dim=0) + CLIP_EPS)).clamp(max=1)
        grads = [grad * scale for grad in grads]
    shrink = None if decay is None else 1 - lr * decay
    for p, grad, own in zip(trained, grads, slots, strict=True):
        if shrink is not None:
            p.mul_(shrink)
        if spec.optimizer == "adamw":
            adamw(p, grad, own, lr, step, spec)
        else:
            p.addcmul_(grad, lr, value=-1)
    return grads


class BuiltIn:
    def __init__(self, spec: RunSpec, trained: Tensors) -> None:
        self.spec, self.trained = spec, trained
        self.decay = torch.tensor(spec.weight_decay) if spec.weight_decay else None
        names = SLOTS[spec.optimizer]
        self.slots = [{f"{s}/{k}": torch.zeros_like(p) for k, p in trained.items()} for s in names]

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        trained = list(self.trained.values())
        grads = torch.autograd.grad(loss, trained, materialize_grads=True)
        slots = [*zip(*(kind.values() for kind in self.slots), strict=True)] or [()] * len(grads)
        clipped = descend(trained, grads, slots, lr, self.decay, number, self.spec)
        return dict(zip(self.trained, clipped, strict=True))

    def switch(self, training: bool) -> None:
        pass

    def state(self) -> Weights:
        return arrays({name: slot for kind in self.slots for name, slot in kind.items()})

    def load(self, state: Weights) -> None:
        for kind in self.slots:
            for name in kind.keys() & state.keys():
                kind[name].copy_(torch.tensor(state[name]))


class Theirs:
    """Every group's rate follows the schedule, in proportion to the one that it was given."""

    def __init__(
        self, spec: RunSpec, trained: Tensors, part: Part, module: nn.Module, vocab: int
    ) -> None:
        self.spec, self.trained, self.source = spec, trained, part.source
        self.peak = spec.lr if spec.lr != "auto" else float(part.defaults().get("lr") or 1)
        with blamed(part.source):
            made = part.load(**dict(spec) | {"lr": self.peak, "vocab": vocab})(module)
        self.every: list[Any] = list(made) if isinstance(made, list | tuple) else [made]
        for optimizer in self.every or [None]:
            name = f"{part.source.path}: {type(optimizer).__name__}"
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise PartError(
                    f"{name} is no optimizer. Return one of torch's, or a list of them."
                )
            if isinstance(optimizer, torch.optim.LBFGS):
                raise PartError(f"{name} needs the same batch many times over. Choose another.")
        groups = [group for optimizer in self.every for group in optimizer.param_groups]
        self.shares = [float(group.get("lr") or 0) / self.peak for group in groups]
        # A file that does not ask for weight_decay gets lmexp's, and then none of its own.
        self.decay = 0 if part.takes("weight_decay") else spec.weight_decay
        for group in groups if self.decay else ():
            group.update({"weight_decay": 0.0} if "weight_decay" in group else {})
        self.inner: Tensors = {}  # a schedule-free optimizer's weights, as it trains them

    def step(self, loss: Tensor, lr: Tensor, number: Tensor) -> Tensors:
        for p in self.trained.values():
            p.grad = None
        loss.backward()
        if self.spec.grad_clip is not None:
            nn.utils.clip_grad_norm_(self.trained.values(), self.spec.grad_clip)
        groups = (group for optimizer in self.every for group in optimizer.param_groups)
        for group, share in zip(groups, self.shares, strict=True):
            group["lr"] = share * float(lr)
            for p in group["params"] if self.decay else ():
                p.data.mul_(1 - group["lr"] * self.decay * p.requires_grad)
        with blamed(self.source, " in a step"):
            for optimizer in self.every:
                optimizer.step()
        return {name: p.grad for name, p in self.trained.items() if p.grad is not None}

    def switch(self, training: bool) -> None:
        """Going there and back rounds the weights, so the exact ones are put aside."""
        modal = [o for o in self.every if hasattr(o, "train") and hasattr(o, "eval")]
        if modal and not training:
            self.inner = {name: p.detach().clone() for name, p in self.trained.items()}
        with blamed(self.source):
            for optimizer in modal:
                optimizer.train() if training else optimizer.eval()
        for name, exact in self.inner.items() if training else ():
            self.trained[name].data.copy_(exact)

    def state(self) -> Weights:
        """Tensors under their own names, and all else as JSON."""
        numbers = [{k: v for k, v in vars(o).items() if type(v) in _NUMBERS} for o in self.every]
        states = [optimizer.state_dict() for optimizer in self.every]
        leaves, shape = pytree.tree_flatten([states, numbers, self.inner])
        tensors = {f"optimizer/{i}": v for i, v in enumerate(leaves) if isinstance(v, Tensor)}
        rest = [str(leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        with blamed(self.source, " as its optimizer was saved, which takes tensors and numbers"):
            tree = json.dumps([pytree.treespec_dumps(shape), rest]).encode()
        return arrays(tensors) | {"optimizer/tree": np.frombuffer(tree, np.uint8)}

    def load(self, state: Weights) -> None:
        if "optimizer/tree" not in state:
            return
        shape, leaves = json.loads(state["optimizer/tree"].tobytes())
        for i in (i for i in range(len(leaves)) if f"optimizer/{i}" in state):
            leaves[i] = torch.tensor(state[f"optimizer/{i}"]).to(getattr(torch, leaves[i][6:]))
        states, numbers, self.inner = pytree.tree_unflatten(leaves, pytree.treespec_loads(shape))
        for optimizer, own, counted in zip(self.every, states, numbers, strict=True):
            optimizer.load_state_dict(own)
            vars(optimizer).update(counted)


CHUNK_SECONDS = 0.3
Batch = tuple[list[Tensor], Tensor, float, int]  # inputs, targets, their usual count, torch's seed


def chunk_for(steps: int, began: float) -> int:
    return int(np.clip(CHUNK_SECONDS * steps / (time.monotonic() - began), 1, 200))


class ModuleEngine(Network):
    chunk = 2  # until its steps have been timed
    keyed = False  # whether the module takes each example's random number

    def __init__(self, spec: RunSpec, data: Dataset, device: str) -> None:
        super().__init__(
            families.of(spec).source, spec.model_arguments(), data.vocab, spec.seed, device
        )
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

"""The plain loop, for any torch module, optimizer and loss. It defines what the others must do."""

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import IGNORED, Sequences
from lmexp.data.windows import windows
from lmexp.models import families
from lmexp.models.family import Weights, weights_of
from lmexp.models.leaks import refuse_leak
from lmexp.models.network import Network
from lmexp.parts import isolation, part
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import Measure, StepLogs, draws, update_ratios
from lmexp.training.engines import batch_norm
from lmexp.training.engines.built_in_optimizer import BuiltInOptimizer
from lmexp.training.engines.file_optimizer import FileOptimizer
from lmexp.training.engines.reach import take_snapshot
from lmexp.training.engines.tensors import Tensors, arrays
from lmexp.training.snapshot import Snapshot

CHUNK_SECONDS = 0.3  # between two reports of progress, which is also how soon a run can stop
FIRST_CHUNK = 2  # steps, until they have been timed
LONGEST_CHUNK = 200


def chunk_for(steps: int, began: float) -> int:
    """Return the size of the next chunk, given that `steps` steps have run since `began`."""
    seconds = time.monotonic() - began
    return int(np.clip(CHUNK_SECONDS * steps / seconds, 1, LONGEST_CHUNK))


class Batch(NamedTuple):
    inputs: list[Tensor]  # the arguments of the module's forward
    targets: Tensor
    # The summed loss is divided by the usual number of targets, and not by this batch's. So each
    # token of the split has the same weight, whatever batch it is in.
    usual_count: float
    seed: int  # of the random numbers in its step


class FileLoss:
    """The loss that a file in ./losses defines."""

    def __init__(self, loss_part: Part, module: nn.Module, padded: bool) -> None:
        self.source = loss_part.source
        self.function = loss_part.load(model=module)
        self.padded = padded  # whether a batch has positions that are not scored

    def __call__(
        self, logits: Tensor, targets: Tensor, usual_count: float
    ) -> tuple[Tensor, dict[str, float]]:
        """Return the loss to descend, and the numbers that the file wants logged."""
        if self.padded:
            scored = targets != IGNORED
            logits = logits[scored]
            targets = targets[scored]
        logged = {}
        with blamed(self.source):
            returned = self.function(logits, targets)
            loss, extras = returned if isinstance(returned, tuple) else (returned, {})
            if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
                raise PartError(
                    f"{self.source.path} must return the mean loss, as a tensor with its gradient."
                )
            for name, value in extras.items():
                logged[f"loss/{name}"] = float(torch.as_tensor(value).detach())
        return loss * (len(targets) / usual_count), logged


class ModuleEngine(Network):
    """Trains one run with autograd, a step at a time."""

    takes_keys = False  # whether the module's forward also takes each example's random number

    def __init__(self, spec: RunSpec, data: Dataset, device: str) -> None:
        source = families.of(spec).source
        super().__init__(source, spec.model_arguments(), data.vocab, spec.seed, device)
        self.spec = spec
        self.data = data
        self.chunk = FIRST_CHUNK
        self.grads: Tensors = {}  # of the latest step
        self.sequences = Sequences(data, "train", self.block_size) if self.sequence else None

        with isolation.isolated(1, self.dtype):
            self.module = self._trainable_module()
            isolation.seed(spec.seed, device)
            self.next_log_probs(np.zeros((2, 0), int))  # a lazy layer makes its weights
            parameters = self.module.named_parameters()
            self.trained: Tensors = {name: p for name, p in parameters if p.requires_grad}
            self.optimizer = self._make_optimizer()
            self.file_loss = None
            if loss_part := part.of(spec, "loss"):
                self.file_loss = FileLoss(loss_part, self.module, padded=self.sequence)

        # Seeding Python and NumPy at every step is slow, so it is done only where they may be used.
        reach = take_snapshot(self._roots(), tensor_values=False)
        self.draws_beyond_torch = reach.draws_random or reach.unexamined is not None

    def _trainable_module(self) -> nn.Module:
        """Return the module to train. The MLP's engine has another than the one that it scores."""
        return self.module

    def _make_optimizer(self) -> BuiltInOptimizer | FileOptimizer:
        if optimizer_part := part.of(self.spec, "optimizer"):
            return FileOptimizer(self.spec, self.trained, optimizer_part, self.module, self.vocab)
        for layer in self.module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # the built-in optimizers need dense gradients
        return BuiltInOptimizer(self.spec, self.trained)

    def batches(self, start: int, steps: int, size: int | None = None) -> list[Batch]:
        """Return the batches of `steps` steps from number `start` on, by default at batch_size."""
        size = size or self.spec.batch_size
        examples, keys = draws(self.spec.but(batch_size=size), self.data, start, steps)
        seeds = keys[:, 0].tolist()
        batches = []
        if self.sequences:
            for step, seed in enumerate(seeds, start):
                rows, usual_count = self.sequences.draw(self.spec.seed, step, size)
                inputs = [self.indices(rows.inputs)]
                batches.append(Batch(inputs, self.indices(rows.targets), usual_count, seed))
            return batches

        # A window model gets the MLP's batches, which makes a comparison with it sharper.
        contexts, targets = windows(self.data, "train", self.block_size).examples(examples)
        arguments = [self.indices(contexts)]
        if self.takes_keys:
            arguments.append(self.indices(keys))
        by_step = zip(seeds, self.indices(targets), *arguments, strict=True)
        for seed, step_targets, *inputs in by_step:
            batches.append(Batch(inputs, step_targets, size, seed))
        return batches

    @torch.enable_grad()
    def advance(self, start: int, rates: Array) -> StepLogs:
        began = time.monotonic()
        lrs = torch.tensor(rates, dtype=torch.float32, device=self.device)
        numbers = torch.arange(len(rates), dtype=torch.float32, device=self.device) + (start + 1)
        batches = self.batches(start, len(rates))
        losses = []
        logged = []
        with isolation.isolated(self.threads, self.dtype), blamed(self.source, " in training"):
            self.module.train()
            self.optimizer.train()
            for batch, lr, number in zip(batches, lrs, numbers, strict=True):
                # Each step has its own seed, so that a run resumes exactly.
                isolation.seed(batch.seed, self.device, self.draws_beyond_torch)
                loss, extras = self._loss(batch)
                self.grads = self.optimizer.step(loss, lr, number)
                losses.append(loss.detach().float())
                logged.append(extras)
            self.optimizer.eval()
            if self.is_schedule_free:
                self._measure_batch_norm()
            self.module.eval()
        self._refuse_late_parameters()
        self.chunk = chunk_for(len(rates), began)
        return {"batch_loss": torch.stack(losses).cpu().numpy()} | _by_name(logged)

    def _refuse_late_parameters(self) -> None:
        for name, p in self.module.named_parameters():
            if p.requires_grad and p is not self.trained.get(name):
                raise PartError(
                    f"{self.source.path} makes or unfreezes {name} as it trains, and lmexp trains "
                    "only the parameters that it began with. Make it in __init__, and to hold it "
                    "back, use detach() in forward."
                )

    @property
    def is_schedule_free(self) -> bool:
        return isinstance(self.optimizer, FileOptimizer) and bool(self.optimizer.schedule_free)

    def _measure_batch_norm(self) -> None:
        """Make batch norm's statistics those of the present weights. Call it in training mode."""
        layers = batch_norm.tracking_layers(self.module)
        if layers:
            self.module.eval()
            batch_norm.measure(layers, self.logits, self._measuring_inputs())

    def _measuring_inputs(self) -> list[Tensor]:
        size = min(batch_norm.BATCH_SIZE, self.positions)
        return [batch.inputs[0] for batch in self.batches(0, batch_norm.BATCHES, size)]

    def _loss(self, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        logits = self.logits(*batch.inputs).flatten(0, -2)  # [targets, vocab]
        targets = batch.targets.flatten()
        if self.file_loss:
            return self.file_loss(logits, targets, batch.usual_count)
        return F.cross_entropy(logits, targets, reduction="sum") / batch.usual_count, {}

    def example_nll(self, split: Split) -> Array:
        nll = self.token_nll(self.data, split)
        if split == "val" and part.of(self.spec, "model"):  # a run's result rests on these
            refuse_leak(self, self.data, float(nll.mean()))
        return nll

    def mean_nll(self, split: Split) -> float:
        return self.data.mean(self.token_nll(self.data, split), split)

    def probe_nll(self, size: int) -> float:
        return float(self.token_nll(self.data.sample(size), "train").mean())

    def watch(self) -> Measure:
        before = arrays(self.trained)
        return lambda: update_ratios(before, arrays(self.trained))

    def state(self) -> Weights:
        return arrays(self.module.state_dict()) | self.optimizer.state()

    def load(self, state: Weights) -> None:
        super().load(weights_of(state))
        self.optimizer.load(state)

    def snapshot(self) -> Snapshot:
        return take_snapshot(self._roots())

    def _roots(self) -> dict[str, object]:
        """Return the objects through which a step runs the user's code."""
        roots: dict[str, object] = {"model": self.module}
        if isinstance(self.optimizer, FileOptimizer):
            roots["optimizer"] = self.optimizer.optimizers
        if self.file_loss:
            roots["loss"] = self.file_loss.function
        return roots


def _by_name(logged: list[dict[str, float]]) -> StepLogs:
    """Turn each step's numbers into an array for each name, with NaN where a step lacks it."""
    logs: StepLogs = {}
    for step, numbers in enumerate(logged):
        for name, value in numbers.items():
            if name not in logs:
                logs[name] = np.full(len(logged), np.nan)
            logs[name][step] = value
    return logs

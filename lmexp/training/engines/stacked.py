"""Trains runs that differ only in seed, rate and decay as one model, under vmap.

Each run keeps its own engine, which scores and saves it. The stack only takes their steps: it
records the first one on a tape, and plays that tape for the others.

The tape freezes whatever the model does in Python. That is right if nothing that the model can
reach has changed, since it would then do the same again. So the stack compares snapshots after
each pass through the model, and raises CannotStack unless it is sure.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from lmexp.data.dataset import Array
from lmexp.models.network import logits_in
from lmexp.parts import isolation
from lmexp.parts.blame import blamed
from lmexp.training.engine import CannotStack, StepLogs
from lmexp.training.engines.built_in_optimizer import BuiltInOptimizer, descend
from lmexp.training.engines.module import FIRST_CHUNK, Batch, ModuleEngine, chunk_for
from lmexp.training.engines.reach import take_snapshot
from lmexp.training.engines.tape import Tape
from lmexp.training.engines.tensors import Tensors
from lmexp.training.snapshot import Snapshot

warnings.filterwarnings("ignore", "There is a performance drop")  # vmap loops over some layers
ROW_ALIGNMENT = 16  # numbers; rows that are aligned alike also round alike
_BUFFER_MARKS = {"persistent", "_is_buffer"}  # the attributes that nn.Buffer gives a tensor
_PLAIN_EMBEDDING = {
    "padding_idx": None,
    "max_norm": None,
    "norm_type": 2.0,
    "scale_grad_by_freq": False,
    "sparse": False,
}


class _SwappedLayers(TorchFunctionMode):
    """Hands each dropout to `drop`, and spares vmap its slow forms of two other layers."""

    def __init__(self, drop: Callable[[Tensor, float], Tensor]) -> None:
        self.drop = drop
        self.error: RuntimeError | None = None

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        if self.error:  # A model that has caught it went another way than it would go alone.
            raise self.error

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._call(func, args, kwargs or {})
        except RuntimeError as error:
            self.error = error
            raise

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is F.dropout and kwargs["training"] and kwargs["p"] and not kwargs["inplace"]:
            return self.drop(args[0], kwargs["p"])
        if func is F.linear and len(args) == 3 and args[2] is not None:
            x, weight, bias = args
            return F.linear(x, weight) + bias
        if func is F.embedding and kwargs == _PLAIN_EMBEDDING:
            return _embedding(*args)
        return func(*args, **kwargs)


def _embedding(tokens: Tensor, table: Tensor) -> Tensor:
    """Look tokens up with a backward pass that adds in the same order every time.

    By torch's notes on use_deterministic_algorithms, gather has one only on a CPU, and indexing
    has one only on a GPU.
    """
    if not table.is_cpu:
        return table[tokens]
    rows = tokens.reshape(-1, 1).expand(-1, table.shape[1])
    return table.gather(0, rows).unflatten(0, tokens.shape)


def hidden_state(engine: ModuleEngine) -> Snapshot:
    """Describe what the model can reach besides its parameters and buffers."""
    return take_snapshot({"model": engine.module}, tensor_values=False)


def require_same(expected: Snapshot, actual: Snapshot) -> None:
    """Raise CannotStack unless one tape is sure to serve for both of these hidden states."""
    if doubt := expected.doubt(actual):
        raise CannotStack(
            f"needs all that varies between runs or steps to be a parameter or a buffer ({doubt})"
        )
    if actual.draws_random:
        raise CannotStack("cannot draw random numbers outside torch")


@contextmanager
def errors_as_reasons() -> Iterator[None]:
    """Turn any error into CannotStack. If the model is at fault, the plain loop will say so."""
    try:
        yield
    except CannotStack:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise CannotStack(f"cannot take its step ({first_line[:90]})") from error


def _assigned_again(name: str) -> CannotStack:
    return CannotStack(f"needs {name} to be changed in place, and not assigned again")


def _places(module: nn.Module) -> dict[str, str]:
    """Map each place that holds a parameter or a buffer to the first name of its tensor.

    Tied weights have several places. A layer that is used twice is listed once, since torch would
    otherwise swap its tensors twice, and put the wrong ones back.
    """
    first_names = {tensor: name for name, tensor in tensors_of(module).items()}
    places = {}
    for prefix, layer in module.named_modules():
        for name, tensor in [
            *layer.named_parameters(prefix, recurse=False, remove_duplicate=False),
            *layer.named_buffers(prefix, recurse=False, remove_duplicate=False),
        ]:
            places[name] = first_names[tensor]
    return places


def tensors_of(module: nn.Module) -> Tensors:
    """Return every parameter and buffer once, including the buffers that are not stored."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _addresses(engine: ModuleEngine) -> dict[str, int]:
    return {name: tensor.data_ptr() for name, tensor in tensors_of(engine.module).items()}


def _require_plain_modes(module: nn.Module) -> None:
    """Refuse a layer's own train() or eval(), since a stack switches only its first model."""
    for layer in module.modules():
        for name in ("train", "eval"):
            method = getattr(layer, name)
            if getattr(method, "__func__", None) is not getattr(nn.Module, name):
                raise CannotStack(f"would leave out {type(layer).__name__}'s own {name}()")


class Dropout(NamedTuple):
    """One call of dropout in a model's forward pass."""

    ones: Tensor  # in the shape of its input
    rate: float


def _join(runs: Sequence[Tensors]) -> Tensor:
    """Return one tensor with a row for each run. The runs' own tensors become views of it."""
    flat_runs = [torch.cat([tensor.data.flatten() for tensor in run.values()]) for run in runs]
    rows = torch.stack(flat_runs)
    rows = F.pad(rows, (0, -rows.shape[1] % ROW_ALIGNMENT))
    for name, views in _split(rows, like=runs[0]).items():
        for run, view in zip(runs, views, strict=True):
            run[name].data = view
    return rows


def _split(rows: Tensor, like: Tensors) -> Tensors:
    """Return a view [runs, ...] of the joined rows for each of the tensors in `like`."""
    views = {}
    start = 0
    for name, tensor in like.items():
        stop = start + tensor.numel()
        views[name] = rows[:, start:stop].view(len(rows), *tensor.shape)
        start = stop
    return views


def _join_untrained(engines: Sequence[ModuleEngine]) -> Tensors:
    """Stack each buffer and frozen parameter. The runs' own tensors become views of the stacks."""
    runs = []
    for engine in engines:
        tensors = tensors_of(engine.module).items()
        runs.append({name: tensor for name, tensor in tensors if name not in engine.trained})
    stacks = {}
    for name in runs[0]:
        stacks[name] = torch.stack([run[name].data for run in runs])
        for run, view in zip(runs, stacks[name], strict=True):
            run[name].data = view
    return stacks


def _join_slots(engines: Sequence[ModuleEngine]) -> list[Tensor]:
    """Join each of the optimizer's slots as the weights are joined."""
    runs = []
    for engine in engines:
        assert isinstance(engine.optimizer, BuiltInOptimizer)
        runs.append(engine.optimizer.slots)
    return [_join([run[slot] for run in runs]) for slot in runs[0]]


class Stack:
    """Takes the steps of several engines at once. All go through the first one's module."""

    @errors_as_reasons()
    def __init__(self, engines: Sequence[ModuleEngine]) -> None:
        self.engines = engines
        self.first = engines[0]
        self.hidden_state = hidden_state(self.first)
        self.passes_checked: dict[ModuleEngine, int] = {}
        self._require_all_unchanged()
        if any(p._backward_hooks for p in self.first.trained.values()):
            raise CannotStack("would leave out the hooks on the model's parameters")
        if any(isinstance(layer, nn.RNNBase) for layer in self.first.module.modules()):
            raise CannotStack("does not support recurrent layers")  # vmap's own error is obscure
        if any(vars(t).keys() - _BUFFER_MARKS for t in tensors_of(self.first.module).values()):
            raise CannotStack("would leave out the Python attributes of the model's tensors")
        _require_plain_modes(self.first.module)
        self.places = _places(self.first.module)
        self.chunk = FIRST_CHUNK
        self.weights = _join([engine.trained for engine in engines])  # [runs, parameters]
        self.trained = _split(self.weights, like=self.first.trained)
        n_trained = sum(p.numel() for p in self.first.trained.values())
        self.padding = torch.zeros_like(self.weights[:, n_trained:])
        self.untrained = _join_untrained(engines)
        self.addresses = {engine: _addresses(engine) for engine in engines}
        self.slots = _join_slots(engines)
        decays = [engine.spec.weight_decay for engine in engines]
        self.decay = self.weights.new_tensor(decays)[:, None] if any(decays) else None
        # A sequence model's batches have several shapes, and each shape has its own of these.
        self.dropouts: dict[torch.Size, list[Dropout]] = {}
        self.tapes: dict[torch.Size, Tape] = {}
        self.latest_tape: Tape | None = None

    def advance(self, start: int, rates: Array) -> list[StepLogs]:
        """Take steps from number `start` on. `rates` is [runs, steps]."""
        with (
            isolation.isolated(1, self.first.dtype),
            blamed(self.first.source),
            errors_as_reasons(),
        ):
            self._require_all_joined()
            logs = self._take_steps(start, rates)
            self._require_all_unchanged()  # scoring a run may have changed its model
        return logs

    def _require_all_joined(self) -> None:
        """Require that scoring has left each model's tensors as views of the stack's."""
        for engine, joined in self.addresses.items():
            if self.passes_checked[engine] == engine.forward_passes:
                continue
            for name, address in _addresses(engine).items():
                if address != joined.get(name):
                    raise _assigned_again(name)

    def _require_all_unchanged(self) -> None:
        """Check each model whose code has run since its last check. Taping is checked apart."""
        for engine in self.engines:
            if self.passes_checked.get(engine) != engine.forward_passes:
                require_same(self.hidden_state, hidden_state(engine))
                self.passes_checked[engine] = engine.forward_passes

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Require that one pass through the model changes nothing, since a second may undo it."""
        before = hidden_state(self.first)
        yield
        require_same(before, hidden_state(self.first))

    def _forward(self, tensors: Tensors, inputs: tuple[Tensor, ...]) -> Any:
        """Call the model with these parameters and buffers in place of its own."""
        module = self.first.module
        by_place = {place: tensors[name] for place, name in self.places.items()}
        output = functional_call(module, by_place, inputs, tie_weights=False)
        for place, name in self.places.items():
            if by_place[place] is not tensors[name]:  # functional_call has written the new one back
                raise _assigned_again(place)
        return output

    def _take_steps(self, start: int, rates: Array) -> list[StepLogs]:
        began = time.monotonic()
        steps = rates.shape[1]
        seeds = [engine.spec.seed for engine in self.engines]
        batches: dict[int, list[Batch]] = {}  # by seed, since runs of one seed have the same
        for seed, engine in zip(seeds, self.engines, strict=True):
            if seed not in batches:
                batches[seed] = engine.batches(start, steps)

        scalars = np.empty((steps, 3, len(seeds)))  # each run's rate, step number and usual count
        scalars[:, 0] = rates.T
        scalars[:, 1] = np.arange(start + 1, start + steps + 1)[:, None]
        for run, seed in enumerate(seeds):
            scalars[:, 2, run] = [batch.usual_count for batch in batches[seed]]

        losses = self.weights.new_empty(steps, len(seeds))
        self.first.module.train()
        for step, step_scalars in enumerate(self.weights.new_tensor(scalars)):
            tensors = {seed: self._tensors(batches[seed][step]) for seed in batches}
            losses[step], grads = self._play(step_scalars, [tensors[seed] for seed in seeds])
        self.first.module.eval()
        self.chunk = chunk_for(steps, began)

        named_grads = _split(grads, like=self.first.trained)
        for run, engine in enumerate(self.engines):
            engine.grads = {name: grad[run] for name, grad in named_grads.items()}
        return [{"batch_loss": run_losses} for run_losses in losses.T.cpu().numpy()]

    def _tensors(self, batch: Batch) -> list[Tensor]:
        """Return a batch's targets, its inputs, and the masks that its run would draw alone."""
        shape = batch.inputs[0].shape
        if shape not in self.dropouts:
            self.dropouts[shape] = self._find_dropouts(shape)
        dropouts = self.dropouts[shape]
        if dropouts:
            isolation.seed(batch.seed, self.first.device, beyond_torch=False)
        masks = [F.dropout(ones, rate) for ones, rate in dropouts]
        return [batch.targets, *batch.inputs, *masks]

    def _find_dropouts(self, shape: torch.Size) -> list[Dropout]:
        """Run the model once on an input of this shape, and note each call of dropout."""
        dropouts = []

        def note(x: Tensor, rate: float) -> Tensor:
            dropouts.append(Dropout(torch.ones_like(x), rate))
            return x

        # The pass gets copies of the buffers, since batch norm would update them.
        copies = {name: tensor[0].clone() for name, tensor in self.untrained.items()}
        tokens = self.first.indices(np.zeros(shape))
        with self._leaving_no_trace(), _SwappedLayers(note), torch.no_grad():
            self._forward(self.first.trained | copies, (tokens,))
        return dropouts

    def _play(self, scalars: Tensor, runs: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        """Take one step on each run's tensors, with the tape for batches of their shape."""
        batch = [torch.stack(tensors) for tensors in zip(*runs, strict=True)]
        shape = batch[0].shape
        tape = self.tapes.get(shape)
        if self.latest_tape and self.latest_tape is not tape:
            self.latest_tape.release()  # so the memory holds one tape at a time
        if tape:
            output = tape.play([scalars, *batch])
        else:
            tape = Tape(self._step, may_be_released=self.first.sequence)
            with self._leaving_no_trace():
                output = tape.record([scalars, *batch])
            self.tapes[shape] = tape
        self.latest_tape = tape
        return output

    def _step(self, scalars: Tensor, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step, and return each run's loss and gradients. A tape records this."""
        lr, number, usual_count = scalars  # each [runs]
        # Only grad_and_value lets autograd work under vmap. Its own gradients are not used.
        for_each_run = vmap(grad_and_value(self._loss_and_grads, has_aux=True))
        _, (losses, grads) = for_each_run(self.trained, self.untrained, usual_count, *batch)
        flat_grads = [grad.reshape(len(self.engines), -1) for grad in grads]
        joined_grads = torch.cat([*flat_grads, self.padding], 1)
        clipped = descend(
            parameters=[self.weights],
            grads=[joined_grads],
            slots=[self.slots],
            lr=lr[:, None],
            decay=self.decay,
            step=number[:, None],
            spec=self.first.spec,
        )
        return losses, clipped[0]

    def _loss_and_grads(
        self, trained: Tensors, untrained: Tensors, usual_count: Tensor, *batch: Tensor
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return one run's loss and gradients. torch.func.grad would import the slow compiler."""
        n_inputs = 2 if self.first.takes_keys else 1
        targets = batch[0]
        inputs = batch[1 : 1 + n_inputs]
        masks = iter(batch[1 + n_inputs :])
        with _SwappedLayers(lambda x, _: x * next(masks)), sdpa_kernel(SDPBackend.MATH):
            logits = logits_in(self._forward(trained | untrained, inputs))
        if self.first.sequence:
            summed = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
            loss = summed / usual_count
        else:  # no target is padding, so fewer kernels give the same
            target_log_probs = logits.log_softmax(-1).gather(1, targets[:, None])
            loss = target_log_probs.sum() / -usual_count
        grads = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        return loss.detach(), grads

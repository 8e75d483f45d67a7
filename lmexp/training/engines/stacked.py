"""Runs that differ only in seed, rate and decay, as one model under vmap. The kernels of its step
are recorded once and called again on the same memory, which leaves out Python, autograd, vmap,
views and allocation: most of a small model's step."""

import random
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad_and_value, vmap
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lmexp.data.dataset import Array
from lmexp.models.network import logits_in
from lmexp.parts import isolation
from lmexp.training.engine import Numbers
from lmexp.training.engines.module import Batch, BuiltIn, ModuleEngine, Tensors, chunk_for, descend

aten = torch.ops.aten
_QUICKER = {aten.tanh.default: np.tanh, aten.sqrt.default: np.sqrt, aten.bmm.default: np.matmul}
SMALL = 2**18  # multiplications in one product, above which NumPy would start threads


@cache
def _writing(op: Any) -> tuple[Any, list[str]]:
    """The form of this operation that writes into given tensors, and its names for them."""
    wanted = [(a.name, a.type) for a in op._schema.arguments]
    for other in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        outs = [a.name for a in other._schema.arguments if a.is_out]
        if outs and [(a.name, a.type) for a in other._schema.arguments[: -len(outs)]] == wanted:
            return other._op, outs
    return None, []


def _copying(call: Callable[[], Any], results: tuple[Any, ...]) -> None:
    found = call()
    for result, new in zip(results, found if isinstance(found, tuple) else [found], strict=True):
        if result is not None:
            result.copy_(new)


class Tape(TorchDispatchMode):
    """Of one function on tensors of one shape. Unless it is `lasting`, it may be released."""

    def __init__(self, function: Callable[..., Any], lasting: bool) -> None:
        super().__init__()
        self.function, self.lasting = function, lasting
        self.calls: list[Callable[[], object]] = []
        self.memory: list[tuple[torch.UntypedStorage, int]] = []
        self.released = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would import the compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(op._op, *args, **kwargs or {})
        found = call()
        results, (writing, names) = found if isinstance(found, tuple) else (found,), _writing(op)
        if op.is_view or op is aten._unsafe_view.default:
            return found
        if op._schema.is_mutable:
            self.calls.append(call)
            return found
        made = [result for result in results if result is not None]
        if not all(isinstance(result, torch.Tensor) for result in made):
            raise RuntimeError(f"it takes a number out of a tensor, with {op}")
        self.memory += [(t.untyped_storage(), t.untyped_storage().nbytes()) for t in made]
        quicker = op in _QUICKER and self.lasting and found.is_cpu and found.dtype == torch.float32
        if quicker and (op is not aten.bmm.default or args[0][0].numel() * found.shape[2] <= SMALL):
            call = partial(_QUICKER[op], *(t.numpy(force=True) for t in (*args, found)))
            call()  # so that the first step rounds as the others do, and a run resumes exactly
        elif op in (aten.zeros_like.default, aten.new_zeros.default):
            call = found.zero_
        elif writing and len(made) == len(results):
            call = partial(writing, *args, **call.keywords, **dict(zip(names, made, strict=True)))
        else:
            call = partial(_copying, call, results)
        self.calls.append(call)
        return found

    @torch.no_grad()
    def play(self, given: list[torch.Tensor]) -> Any:
        """The result is overwritten the next time."""
        if not self.calls:
            self.given = [tensor.clone() for tensor in given]
            with self:
                self.found = self.function(*self.given)
            return self.found
        for storage, size in self.memory if self.released else ():
            storage.resize_(size)
        self.released = False
        torch._foreach_copy_(self.given, given)
        for call in self.calls:
            call()
        return self.found

    def release(self) -> None:
        """Free its intermediate results until it is played again."""
        for storage, _ in self.memory:
            storage.resize_(0)
        self.released = True


warnings.filterwarnings("ignore", "There is a performance drop")  # vmap loops over some layers
STEPS = 6  # of the check; by then a sequence model has met some shape twice
HIDDEN = "needs all that varies between runs or steps to be a parameter or a buffer"
_PLAIN_EMBEDDING = {"padding_idx": None, "max_norm": None, "norm_type": 2.0}
_PLAIN_EMBEDDING |= {"scale_grad_by_freq": False, "sparse": False}


class _Layers(TorchFunctionMode):
    """Hands dropout to `drop`, and spares vmap its slow forms of two layers."""

    def __init__(self, drop: Callable[[Tensor, float], Tensor]) -> None:
        self.drop = drop

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if func is F.dropout and named["training"] and named["p"] and not named["inplace"]:
            return self.drop(args[0], named["p"])
        if func is F.linear and len(args) == 3 and args[2] is not None:
            return F.linear(*args[:2]) + args[2]
        if func is F.embedding and named == _PLAIN_EMBEDDING:
            tokens, table = args
            rows = tokens.reshape(-1, 1).expand(-1, table.shape[1])
            return table.gather(0, rows).unflatten(0, tokens.shape)
        return func(*args, **named)


def _joined(members: Sequence[Tensors]) -> Tensor:
    """A row for each. Their tensors become views of it, so each still scores and saves itself."""
    rows = torch.stack([torch.cat([t.data.flatten() for t in own.values()]) for own in members])
    rows = F.pad(rows, (0, -rows.shape[1] % 16))  # every row is aligned alike, and so rounds alike
    for name, views in _views(rows, members[0]).items():
        for own, view in zip(members, views, strict=True):
            own[name].data = view
    return rows


def _views(rows: Tensor, like: Tensors) -> Tensors:
    sizes = [tensor.numel() for tensor in like.values()]
    pieces = zip(like.items(), rows[:, : sum(sizes)].split(sizes, 1), strict=True)
    return {name: piece.view(len(rows), *tensor.shape) for (name, tensor), piece in pieces}


def hidden_state(member: ModuleEngine) -> str:
    """All that its forward pass may read besides its parameters and buffers. A stack would give
    each run the first one's, as it was at the first step."""
    scopes = [vars(layer) for layer in member.module.modules()]
    scopes += [{**vars(type(member.module))}, type(member.module).forward.__globals__]
    values = [v for own in scopes for k, v in own.items() if k not in ("_parameters", "_buffers")]
    leaves = [v.tolist() if isinstance(v, Tensor | np.ndarray) else v for v in tree_leaves(values)]
    return repr([leaf for leaf in leaves if isinstance(leaf, int | float | str | list)])


class Stack:
    chunk = 2  # until its steps have been timed

    def __init__(self, members: Sequence[ModuleEngine]) -> None:
        self.members, self.first, self.spec = members, members[0], members[0].spec
        self.weights = _joined([member.trained for member in members])
        self.trained = _views(self.weights, self.first.trained)
        self.padding = self.weights[:, sum(p[0].numel() for p in self.trained.values()) :].clone()
        updates = [m.update for m in members if isinstance(m.update, BuiltIn)]
        self.slots = [_joined(own) for own in zip(*(u.slots for u in updates), strict=True)]
        every = [dict([*m.module.named_parameters(), *m.module.named_buffers()]) for m in members]
        self.others: Tensors = {}
        for name in every[0].keys() - self.trained.keys():
            self.others[name] = torch.stack([own[name].data for own in every])
            for own, view in zip(every, self.others[name], strict=True):
                own[name].data = view
        decays = [[member.spec.weight_decay] for member in members]
        self.decay = self.weights.new_tensor(decays) if np.any(decays) else None
        self.dropouts = cache(self._dropouts)
        self.tapes = cache(lambda shape: Tape(self._step, lasting=not self.first.rows))
        self.playing: Tape | None = None

    def _dropouts(self, shape: torch.Size) -> list[tuple[Tensor, float]]:
        """Ones in the shape of each dropout's input, and its rate, for a batch of this shape."""
        found: list[tuple[Tensor, float]] = []

        def note(x: Tensor, rate: float) -> Tensor:
            found.append((torch.ones_like(x), rate))
            return x

        spare = {name: tensor[0].clone() for name, tensor in self.others.items()}
        with _Layers(note), torch.no_grad():
            functional_call(self.first.module, spare, self.first.indices(np.zeros(shape)))
        return found

    def _tensors(self, batch: Batch) -> list[Tensor]:
        """Its targets, its inputs, and the masks that the run would draw alone."""
        inputs, targets, _, seed = batch
        if dropouts := self.dropouts(inputs[0].shape):
            isolation.seed(seed, self.first.device, beyond_torch=False)
        return [targets, *inputs, *(F.dropout(ones, rate) for ones, rate in dropouts)]

    def _loss(self, trained: Tensors, others: Tensors, count: Tensor, *batch: Tensor) -> Any:
        """One run's, and its gradients. `grad` would import the compiler to take them itself."""
        targets, inputs, masks = batch[0], batch[1 : 2 + self.first.keyed], iter(batch[2:])
        with _Layers(lambda x, _: x * next(masks)), sdpa_kernel(SDPBackend.MATH):
            logits = logits_in(functional_call(self.first.module, trained | others, inputs))
        if self.first.rows:
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum") / count
        else:  # the same in fewer kernels, since no target is padding
            loss = logits.log_softmax(-1).gather(1, targets[:, None]).sum() / -count
        return loss.detach(), torch.autograd.grad(loss, [*trained.values()], materialize_grads=True)

    def _step(self, numbers: Tensor, *batch: Tensor) -> tuple[Tensor, Tensor]:
        lr, step, count = numbers[..., None]
        each = vmap(grad_and_value(self._loss, has_aux=True))
        _, (losses, apart) = each(self.trained, self.others, count[:, 0], *batch)
        grads = torch.cat([*(grad.reshape(len(lr), -1) for grad in apart), self.padding], 1)
        (grads,) = descend([self.weights], [grads], [self.slots], lr, self.decay, step, self.spec)
        return losses, grads

    def _take(self, numbers: Tensor, batches: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        """The first step on batches of one shape serves for all the others."""
        given = [numbers, *map(torch.stack, zip(*batches, strict=True))]
        tape = self.tapes(given[1].shape)
        if self.playing and self.playing is not tape:
            self.playing.release()
        self.playing = tape
        return tape.play(given)

    def advance(self, start: int, rates: Array) -> list[Numbers]:
        """`rates` is [members, steps]."""
        first, steps, began = self.first, rates.shape[1], time.monotonic()
        seeds = [member.spec.seed for member in self.members]
        drawn = {seed: self.members[seeds.index(seed)].batches(start, steps) for seed in {*seeds}}
        counts = [[count for _, _, count, _ in drawn[seed]] for seed in seeds]
        table = np.array(np.broadcast_arrays(rates, np.arange(steps) + start + 1, counts))
        losses = self.weights.new_empty(steps, len(seeds))
        with isolation.isolated(1, first.dtype):
            first.module.train()
            before = random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]
            for step, numbers in enumerate(self.weights.new_tensor(table).permute(2, 0, 1)):
                own = {seed: self._tensors(batches[step]) for seed, batches in drawn.items()}
                losses[step], grads = self._take(numbers, [own[seed] for seed in seeds])
            if before != (random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]):
                raise RuntimeError("it draws random numbers outside torch")
            first.module.eval()
        self.chunk = chunk_for(steps, began)
        named = _views(grads, first.trained)
        for place, member in enumerate(self.members):
            member.grads = {name: grad[place] for name, grad in named.items()}
        return [{"batch_loss": own} for own in losses.T.cpu().numpy()]


def mismatch(start: Callable[[int], ModuleEngine]) -> str | None:
    """How the first steps of a stack depart from those of its runs alone. `start` takes a seed."""
    seeds = 0, 0 if start(0).rows else 1
    alone, members = ([*map(start, seeds)] for _ in range(2))
    rates, hidden = np.outer([0.05, 0.02], np.ones(STEPS)), hidden_state(members[0])
    try:
        Stack(members).advance(0, rates)
        if {hidden} != {*map(hidden_state, members)}:
            return HIDDEN
    except Exception as error:
        return f"cannot take its step ({str(error).strip().partition(chr(10))[0][:90]})"
    for engine, member, own in zip(alone, members, rates, strict=True):
        before, found = engine.state(), member.state()
        engine.advance(0, own)
        for name, expected in engine.state().items():
            values = np.array([found[name], before[name], 0 * expected], float) - expected
            off, step, size = np.linalg.norm(values.reshape(3, -1), axis=1)
            if not off <= 1e-3 * step + 1e-6 * (size + 0.1):
                return f"would give {name} other values than the plain loop does"
    return None

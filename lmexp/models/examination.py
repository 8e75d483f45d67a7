"""Checks that a model in a file does not cheat and can be stored, and measures its size."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from lmexp.data.dataset import Array
from lmexp.models.family import Profile
from lmexp.models.network import Network
from lmexp.parts import isolation
from lmexp.parts.blame import PartError
from lmexp.parts.patching import torch_unpatched
from lmexp.parts.source import Source
from lmexp.settings.values import Value
from lmexp.terminal import say_once

# The shape of the trial input. The two differ, so that a transposed output shows.
ROWS = 5
LENGTH = 8
FEW_VALUES = 8  # a tensor with no more than these was hardly drawn at random
TOLERANCE = 1e-3  # nats; rounding stays far below
PRODUCTS = (torch.matmul, torch.mm, torch.bmm, Tensor.matmul, Tensor.mm, nn.functional.linear)


@lru_cache(maxsize=4096)
@isolation.isolated()
def examine(
    source: Source, settings: tuple[tuple[str, Value], ...], vocab: int, batch_size: int
) -> Profile:
    """Return the model's profile, or raise PartError with all of its faults."""
    with torch_unpatched(source):
        network = Network(source, dict(settings), vocab, seed=0)
    if not source.bundled:
        _warn_of_a_fixed_seed(network)
    faults = [*_output_faults(network), *_tensor_faults(network.module)]
    if faults:
        raise PartError("\n".join(f"{source.path} {fault}" for fault in faults))

    module = network.module
    n_params = sum(p.numel() for p in module.parameters())
    units = sum(len(p) for p in module.parameters() if p.requires_grad and p.ndim > 1)
    activations = units * max(batch_size, network.positions)
    multiplications = _multiplications(network) or n_params
    return Profile(
        shapes={name: tuple(tensor.shape) for name, tensor in module.state_dict().items()},
        embedding=_embedding_name(module, vocab),
        n_params=n_params,
        step_flops=6 * batch_size * multiplications,
        bytes=4 * (10 * n_params + 4 * activations),  # with gradients, optimizer slots and copies
        sequence=network.sequence,
    )


def _warn_of_a_fixed_seed(network: Network) -> None:
    """Seeds that share their first weights cannot show how much of a score is the luck of those."""
    try:
        other = Network(network.source, network.settings, network.vocab, seed=1)
    except PartError:  # only a run with that seed should fail
        return
    pairs = zip(network.module.parameters(), other.module.parameters(), strict=False)
    made = [(a, b) for a, b in pairs if not is_lazy(a)]
    looks_random = any(a.unique().numel() > FEW_VALUES for a, _ in made)
    if looks_random and all(torch.equal(a, b) for a, b in made):
        say_once(
            f"Warning: {network.source.path} starts from the same weights on every seed, so each "
            "answer holds for those weights alone. If it calls manual_seed, leave that to lmexp."
        )


def _embedding_name(module: nn.Module, vocab: int) -> str | None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Embedding) and layer.num_embeddings == vocab:
            return f"{name}.weight"
    return None


class _ProductCounter(TorchFunctionMode):
    """It counts the multiplications in matrix products.

    torch's FlopCounterMode would import its compiler, which takes seconds.
    """

    multiplications = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func in PRODUCTS and args:
            self.multiplications += output.numel() * args[0].shape[-1]
        return output


def _multiplications(network: Network) -> int:
    """Count the multiplications that predict one token.

    The layers do not show a bare or tied weight that is used many times, and the products do not
    show a recurrent layer or a convolution. So this is the larger of the two counts.
    """
    with _ProductCounter() as products:
        uses = _layer_uses(network)
    total = 0
    for layer in network.module.modules():
        if isinstance(layer, nn.Embedding):  # its rows are only looked up
            continue
        weights = sum(p.numel() for p in layer.parameters(recurse=False) if p.ndim > 1)
        total += weights * uses.get(layer, 1)
    return max(total, products.multiplications)


def _layer_uses(network: Network) -> dict[nn.Module, int]:
    """Count how often each layer is applied for one token. A convolution is applied many times."""
    uses: dict[nn.Module, int] = defaultdict(int)

    def count(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        assert isinstance(layer, nn.Linear | nn.Conv1d)
        uses[layer] += output.numel() // len(layer.weight)

    for layer in network.module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d):
            layer.register_forward_hook(count)
    length = 1 if network.sequence else network.block_size
    network.log_probs(np.zeros((1, length), int))
    return uses


def _tensor_faults(module: nn.Module) -> Iterator[str]:
    """Yield what would keep the module's tensors from being trained or stored."""
    if not any(p.requires_grad for p in module.parameters()):
        yield "has no parameters to train. Assign its layers to self."
    for name, value in module.state_dict().items():
        if not isinstance(value, Tensor):
            yield f"keeps {name}, which is no tensor. Use a buffer in place of get_extra_state."
        elif value.is_complex() or value.dtype in (torch.bfloat16, torch.float16):
            fix = "Use float32, or for a constant register_buffer(..., persistent=False)."
            yield f"keeps {name} as {value.dtype}, which a run cannot store or train. {fix}"
            return


def _output_faults(network: Network) -> Iterator[str]:
    """Yield what would make the model's scores mean something else than they seem to."""
    length = network.block_size
    if network.sequence:
        length = min(network.block_size or LENGTH, LENGTH)
    inputs = np.random.default_rng(0).integers(network.vocab, size=(ROWS, length))
    network.log_probs(inputs)  # this checks the shape, and completes any lazy layer
    _perturb(network.module)
    if _gives_probabilities(network, inputs):
        yield "returns probabilities, and not logits. Leave out its last softmax."

    whole_output = network.log_probs(inputs)

    def differs_alone(piece: Any) -> bool:
        """Tell whether this slice of the input gives other outputs when the rest is left out."""
        output = network.log_probs(inputs[piece])
        expected = whole_output[piece]
        return not np.allclose(output, expected, rtol=1e-4, atol=TOLERANCE, equal_nan=True)

    isolation.seed(1)
    if differs_alone(np.s_[:]):
        yield (
            "gives other logits each time for the same input, even in evaluation. "
            "Pass training=self.training to dropout, and keep no state between calls."
        )
        return
    if differs_alone(np.s_[-2:]):
        yield (
            "mixes the rows of a batch, so a score would depend on the other words. Give torch's "
            "recurrent and attention layers batch_first=True, or if it is time-major, wrap it: "
            "return self.inner(tokens.T).transpose(0, 1)"
        )
    if network.sequence and any(differs_alone(np.s_[:, :seen]) for seen in range(1, length)):
        yield (
            "can see the token that it predicts: its logits depend on later input. Make it causal: "
            "mask its attention, pad convolutions on the left, and read in one direction."
        )


@torch.no_grad()
def _perturb(module: nn.Module) -> None:
    """Add noise to every parameter, since a layer that starts at zero would hide a leak."""
    for p in module.parameters():
        fan_in = math.prod(p.shape[1:])
        p.add_(torch.randn_like(p) / (2 * math.sqrt(fan_in)))


@torch.no_grad()
def _gives_probabilities(network: Network, inputs: Array) -> bool:
    torch.set_default_dtype(network.dtype)
    output = network.logits(network.indices(inputs)).float()
    sums_to_one = (output.sum(-1) - 1).abs().max() < TOLERANCE
    return bool(output.min() >= 0 and sums_to_one)

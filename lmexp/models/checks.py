"""Try a model from a file before it trains: a score from one that cheats would mean nothing."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from lmexp.models import isolation
from lmexp.models.family import Profile, Source
from lmexp.models.loading import ModelError
from lmexp.models.network import Network
from lmexp.settings.fields import Value

ROWS, LENGTH = 5, 8  # unlike, so that a transposed output shows
TOLERANCE = 1e-3  # nats; rounding stays far below


@lru_cache(maxsize=4096)
@isolation.isolated()
def examine(
    source: Source, settings: tuple[tuple[str, Value], ...], vocab: int, batch_size: int
) -> Profile:
    network = Network(source, dict(settings), vocab, seed=0)
    _refuse_leaks(network)
    module = network.module
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    if not trained:
        raise ModelError(f"{source.path} has no parameters to train. Assign its layers to self.")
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
    size = sum(p.numel() for p in trained.values())
    units = sum(len(p) for p in trained.values() if p.ndim > 1)
    return Profile(
        shapes={name: tuple(tensor.shape) for name, tensor in module.state_dict().items()},
        embedding=next(iter(embeddings), None),
        n_params=size,
        step_flops=6 * batch_size * (multiplied or size),
        bytes=4 * (10 * size + 4 * units * max(batch_size, network.positions)),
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


def _refuse_leaks(network: Network) -> None:
    length = network.block_size
    if network.sequence:
        length = min(length or LENGTH, LENGTH)
    inputs = np.random.default_rng(0).integers(network.vocab, size=(ROWS, length))
    network.log_probs(inputs)  # which checks the shape, and completes any lazy layer
    with torch.no_grad():
        for p in network.module.parameters():  # a layer that starts at zero would hide a leak
            fan_in = math.prod(p.shape[1:])
            p.add_(torch.randn_like(p) / (2 * math.sqrt(fan_in)))
    whole, path = network.log_probs(inputs), network.source.path

    def differs(found: np.ndarray, expected: np.ndarray) -> bool:
        return not np.allclose(found, expected, rtol=1e-4, atol=TOLERANCE, equal_nan=True)

    isolation.seed(1)
    if differs(network.log_probs(inputs), whole):
        raise ModelError(
            f"{path} gives other logits each time for the same input, even in evaluation. "
            "Pass training=self.training to dropout, and keep no state between calls."
        )
    if differs(network.log_probs(inputs[-2:]), whole[-2:]):
        raise ModelError(
            f"{path} mixes the rows of a batch, so a score would depend on the other words. "
            "Give torch's recurrent and attention layers batch_first=True."
        )
    for seen in range(1, length) if network.sequence else ():
        if differs(network.log_probs(inputs[:, :seen]), whole[:, :seen]):
            raise ModelError(
                f"{path} can see the token that it predicts: its logits at position {seen - 1} "
                "or before depend on later input. Make it causal: mask its attention, pad "
                "convolutions on the left, and read in one direction."
            )

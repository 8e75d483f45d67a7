"""Measures batch norm's statistics again, for weights that never saw a batch.

A schedule-free optimizer trains at one set of weights and is scored at another. The running
statistics that training leaves behind belong to the first.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

BATCHES = 16
BATCH_SIZE = 256  # tokens


def tracking_layers(module: nn.Module) -> list[_BatchNorm]:
    """Return the batch norm layers that update their statistics in the module's present mode."""
    layers = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
    return [layer for layer in layers if layer.training and layer.track_running_stats]


@torch.no_grad()
def measure(
    layers: Sequence[_BatchNorm], forward: Callable[[Tensor], object], inputs: Sequence[Tensor]
) -> None:
    """Set the layers' statistics to their means over these inputs. The model is in evaluation."""
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None  # which makes torch take a plain mean
        layer.train()
    for batch in inputs:
        forward(batch)
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
        layer.eval()


def other_statistics(module: nn.Module) -> dict[str, Tensor]:
    """Return the buffers that could be running statistics, and that `measure` does not reach."""
    buffers: dict[str, Tensor] = {}
    for prefix, layer in module.named_modules():
        if not isinstance(layer, _BatchNorm):
            buffers.update(layer.named_buffers(prefix, recurse=False))
    return {name: buffer for name, buffer in buffers.items() if buffer.is_floating_point()}

"""Look inside a stored run's network: each layer's outputs and their gradients, on one batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lmexp.data.dataset import Array, Dataset
from lmexp.data.sequences import IGNORED, Sequences
from lmexp.data.windows import windows
from lmexp.models import families
from lmexp.models.network import Network
from lmexp.models.trust import runnable
from lmexp.parts import isolation
from lmexp.parts.blame import blamed
from lmexp.store import WEIGHTS, Run, Store

TOKENS = 256  # in the batch
# A layer is a call of one of these functions of torch, so that no model has to name its own.
ACTIVATIONS = {"tanh", "relu", "gelu", "silu", "elu", "leaky_relu", "sigmoid"}
RECURRENT_LAYERS = {"lstm", "gru", "rnn_tanh"}


class Layer(NamedTuple):
    name: str
    outputs: Array
    gradients: Array  # of the batch's summed loss


class _LayerRecorder(TorchFunctionMode):
    """While it is active, it keeps the name and output of each layer that is called."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.outputs: list[torch.Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in ACTIVATIONS or name in RECURRENT_LAYERS:
            output = result[0] if isinstance(result, tuple) else result
            self.names.append(name)
            self.outputs.append(output.requires_grad_())
        return result


def layers(store: Store, run: Run, data: Dataset, trust: bool) -> dict[str, list[Layer]]:
    """Return the run's layers at the "start", and at the "end" unless it diverged."""
    source = families.bundled("model", str(run.settings["model"])) or runnable(store, run, trust)
    spec = families.stored(run.settings, source)
    family = families.of(spec)
    weights_at = {"start": family.initial(spec, data)}
    if spec.init_from:
        weights_at["start"] = store.tensors(store.find(spec.init_from), WEIGHTS)
    if run.trained:
        weights_at["end"] = store.tensors(run, WEIGHTS)

    layers_at = {}
    for moment, weights in weights_at.items():
        network = Network(family.source, spec.model_arguments(), data.vocab, spec.seed)
        with isolation.isolated(dtype=network.dtype), torch.enable_grad():
            if weights:  # otherwise the model has drawn its first weights itself
                network.load(weights)
            layers_at[moment] = _probe(network, data)
    return layers_at


def _probe(network: Network, data: Dataset) -> list[Layer]:
    inputs, targets = _training_batch(network, data)
    network.module.train()  # batch norm has no running statistics at the start
    isolation.seed(0)
    with _LayerRecorder() as recorder:
        logits = network.logits(network.indices(inputs)).flatten(0, -2)
    if not recorder.outputs:
        return []

    flat_targets = network.indices(targets).flatten()
    loss = F.cross_entropy(logits, flat_targets, ignore_index=IGNORED, reduction="sum")
    with blamed(network.source):
        gradients = torch.autograd.grad(loss, recorder.outputs, materialize_grads=True)

    probed = []
    for i, name in enumerate(recorder.names):
        outputs = recorder.outputs[i].detach().numpy().ravel()
        probed.append(Layer(f"{i + 1}: {name}", outputs, gradients[i].numpy().ravel()))
    return probed


def _training_batch(network: Network, data: Dataset) -> tuple[Array, Array]:
    """Return the inputs and targets of a fixed batch."""
    sample = data.sample(8 * TOKENS)
    if network.sequence:
        batch, _ = Sequences(sample, "train", network.block_size).draw(0, 0, TOKENS)
        return batch.inputs, batch.targets
    evenly_spread = np.linspace(0, sample.size("train") - 1, TOKENS).astype(int)
    return windows(sample, "train", network.block_size).examples(evenly_spread)

"""Look inside a stored run's network: each layer's outputs and their gradients, on one batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lmexp.data.dataset import Array, Dataset
from lmexp.data.sequences import IGNORED, Sequences
from lmexp.data.windows import windows
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.models.network import Network
from lmexp.models.trust import runnable
from lmexp.parts import isolation
from lmexp.parts.blame import blamed
from lmexp.store import WEIGHTS, Run, Store

TOKENS = 256
LAYERS = {"tanh", "relu", "gelu", "silu", "elu", "leaky_relu", "sigmoid", "lstm", "gru", "rnn_tanh"}


class Layer(NamedTuple):
    name: str
    outputs: Array
    gradients: Array  # of the batch's summed loss


class _Taps(TorchFunctionMode):
    """A layer is a call of one of torch's LAYERS, so no model has to name its own."""

    def __init__(self) -> None:
        self.found: list[tuple[str, torch.Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", "")) in LAYERS:
            output = result[0] if isinstance(result, tuple) else result
            self.found.append((name, output.requires_grad_()))
        return result


def layers(store: Store, run: Run, data: Dataset, trust: bool) -> dict[str, list[Layer]]:
    """At the "start", and at the "end" unless the run diverged."""
    bundled = families.bundled("model", str(run.settings["model"]))
    spec = families.stored(run.settings, bundled or runnable(store, run, trust))
    family = families.of(spec)
    moments = {"start": family.initial(spec, data)}
    if spec.init_from:
        moments["start"] = store.tensors(store.find(spec.init_from), WEIGHTS)
    if run.trained:
        moments["end"] = store.tensors(run, WEIGHTS)
    network = partial(Network, family.source, spec.model_arguments(), data.vocab, spec.seed)
    return {moment: _probe(network(), weights, data) for moment, weights in moments.items()}


@isolation.isolated()
@torch.enable_grad()
def _probe(network: Network, weights: Weights | None, data: Dataset) -> list[Layer]:
    if weights:
        network.load(weights)
    few = data.sample(8 * TOKENS)
    if network.sequence:
        batch, _ = Sequences(few, "train", network.block_size).draw(0, 0, TOKENS)
        inputs, targets = batch.inputs, batch.targets
    else:
        spread = np.linspace(0, few.size("train") - 1, TOKENS).astype(int)
        inputs, targets = windows(few, "train", network.block_size).examples(spread)
    network.module.train()  # batch norm has no running statistics at the start
    isolation.seed(0)
    torch.set_default_dtype(network.dtype)
    with _Taps() as taps:
        logits = network.logits(network.indices(inputs)).flatten(0, -2)
    if not taps.found:
        return []
    wanted = network.indices(targets).flatten()
    loss = F.cross_entropy(logits, wanted, ignore_index=IGNORED, reduction="sum")
    with blamed(network.source):
        grads = torch.autograd.grad(loss, [out for _, out in taps.found], materialize_grads=True)
    return [
        Layer(f"{number}: {name}", output.detach().numpy().ravel(), grad.numpy().ravel())
        for number, ((name, output), grad) in enumerate(zip(taps.found, grads, strict=True), 1)
    ]

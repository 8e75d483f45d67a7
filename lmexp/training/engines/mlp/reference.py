"""The MLP under the plain loop."""

import numpy as np
import torch
from torch import nn

from lmexp.data.dataset import Array
from lmexp.models.family import Weights
from lmexp.models.mlp import definition
from lmexp.models.mlp.family import MLP, MlpSpec
from lmexp.models.mlp.trainee import Trainee
from lmexp.parts.isolation import isolated
from lmexp.training.engines.mlp.diagnostics import Diagnosed
from lmexp.training.engines.module import ModuleEngine
from lmexp.training.engines.updates import arrays


class Reference(Diagnosed, ModuleEngine):
    spec: MlpSpec
    keyed = True

    def _module(self) -> nn.Module:
        return Trainee(self.spec, MLP.initial(self.spec, self.data)).to(self.device).eval()

    def probe_nll(self, size: int) -> float:
        contexts, targets = self.probe(size)
        return -float(self.log_probs(contexts)[np.arange(size), targets].mean())

    def hidden(self, contexts: Array) -> list[Array]:
        with isolated(), torch.no_grad():
            inputs = self.indices(contexts)
            _, *layers = definition.layers(dict(self.module.state_dict()), inputs, self.spec)
        return [h.cpu().numpy() for h in layers]

    def parameters(self) -> Weights:
        return arrays(self.trained)

    def gradients(self) -> Weights:
        return arrays(self.grads)

"""The MLP behind the family interface. Nothing here imports torch."""

from functools import cached_property
from pathlib import Path

import numpy as np

from lmexp.data.dataset import Dataset
from lmexp.errors import unknown
from lmexp.models.family import Profile, Source, Weights
from lmexp.models.mlp.spec import MlpSpec
from lmexp.models.mlp.weights import GAINS, init, layout, n_params, step_flops
from lmexp.settings.fields import Config, Flat, described, validated
from lmexp.settings.spec import RunSpec

_HELPS = {k: text for k, text in described(MlpSpec).items() if k not in described(RunSpec)}


class Mlp:
    @cached_property
    def source(self) -> Source:
        path = Path(__file__).with_name("definition.py")
        return Source(str(path), path.read_text("utf-8"), bundled=True)

    def helps(self) -> dict[str, str]:
        return _HELPS

    def defaults(self) -> Flat:
        return {}

    def spec(self, config: Config) -> MlpSpec:
        spec = validated(MlpSpec, config)
        if spec.activation not in GAINS:
            raise unknown("activation", spec.activation, GAINS)
        return spec

    def initial(self, spec: RunSpec, data: Dataset) -> Weights:
        assert isinstance(spec, MlpSpec)
        weights = init(spec, data.vocab)
        if data.vocabulary.of_words:  # or thousands of steps would go on learning frequencies
            counts = np.log(np.bincount(data.tokens[data.spans["train"]], minlength=data.vocab) + 1)
            weights["b_out"] = (counts - counts.mean()).astype(np.float32)
        return weights

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        assert isinstance(spec, MlpSpec)
        size = n_params(spec, vocab)
        units = max(spec.block_size * spec.emb_dim, spec.n_hidden, vocab)
        activations = (spec.n_layers + 2) * units * max(spec.batch_size, 128)
        return Profile(
            shapes={name: slot.shape for name, slot in layout(spec, vocab).items()},
            embedding="C",
            n_params=size,
            step_flops=step_flops(spec, vocab),
            bytes=4 * (10 * size + 8 * activations),  # with gradients, optimizer slots and copies
        )


MLP = Mlp()

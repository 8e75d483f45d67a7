"""The settings of the built-in MLP."""

from typing import Self

from pydantic import model_validator

from lmexp.settings.spec import RunSpec
from lmexp.settings.validation import Float, Int, Positive, setting


class MlpSpec(RunSpec):
    """A run of the MLP, whose shape these settings decide."""

    block_size: Int = setting("Characters of context", ge=1, le=256)
    emb_dim: Int = setting("Size of a character's embedding", ge=1)
    n_hidden: Int = setting("Units in each hidden layer", ge=1)
    n_layers: Int = setting("Hidden layers", ge=1, le=64)
    activation: str = setting("tanh, relu or gelu")
    batchnorm: bool = setting("Normalise each hidden layer over the batch")
    dropout: Float = setting("Share of hidden units dropped in training", ge=0, lt=1)
    emb_dropout: Float = setting("Share of embedding values dropped in training", ge=0, lt=1)
    direct: bool = setting("Also connect the embeddings straight to the output")
    init_scale: Positive | None = setting(
        "Deviation of the initial hidden weights; null is gain / sqrt(fan_in)"
    )

    @model_validator(mode="after")
    def _check_batch_size(self) -> Self:
        if self.batchnorm and self.batch_size < 2:
            raise ValueError("batchnorm=true needs a batch_size of 2 or more")
        return self

"""Every setting, typed and validated. The defaults are in conf/."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from lmexp.errors import LmexpError, unknown


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Int = Annotated[int, BeforeValidator(_number)]
Float = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Float, Field(gt=0)]


def _setting(text: str, **limits: Any) -> Any:
    return Field(description=text, **limits)


class _Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class DataSpec(_Settings):
    path: str | None = _setting("Your word list: one word per line, or a CSV or TSV table")
    url: str | None = _setting("Where to fetch the list when there is no path")
    sha256: str | None = _setting("The hash that the fetched list must have")
    encoding: str = _setting("The file's text encoding, such as cp1252 or utf-16")
    lowercase: bool = _setting("Lower-case every word")
    column: Annotated[Int, Field(ge=0)] | str | None = _setting(
        "The table column that holds the words: a name, or a number from 0"
    )
    delimiter: Literal["auto", "none", "comma", "semicolon", "tab", "pipe"] = _setting(
        "What parts a table's cells: comma, semicolon, tab, pipe, or none for whole lines"
    )
    skip_rows: Int = _setting("Lines to skip at the top of the file", ge=0)
    split: Literal["random", "grouped"] = _setting(
        "random, or grouped to keep all copies of a word in one split"
    )
    split_seed: Int = _setting("Seed of the 80/10/10 split")


class FinderSpec(_Settings):
    start: Positive = _setting("First learning rate of the range test")
    stop: Positive = _setting("Last learning rate of the range test")
    steps: Int = _setting("Steps from the first rate to the last", ge=1, le=10**6)
    repeats: Int = _setting("Range tests to combine, each with its own seed", ge=1, le=1000)

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.start >= self.stop:
            raise ValueError("finder.start must be below finder.stop")
        return self


class RunSpec(_Settings):
    """What one run computes."""

    task: Literal["train", "lr_find"] = _setting("train, or lr_find for the range test")
    block_size: Int = _setting("Characters of context", ge=1, le=256)
    emb_dim: Int = _setting("Size of a character's embedding", ge=1)
    n_hidden: Int = _setting("Units in each hidden layer", ge=1)
    n_layers: Int = _setting("Hidden layers", ge=1, le=64)
    activation: str = _setting("tanh, relu or gelu")
    batchnorm: bool = _setting("Normalise each hidden layer over the batch")
    dropout: Float = _setting("Share of hidden units dropped in training", ge=0, lt=1)
    emb_dropout: Float = _setting("Share of embedding values dropped in training", ge=0, lt=1)
    direct: bool = _setting("Also connect the embeddings straight to the output")
    init_scale: Positive | None = _setting(
        "Deviation of the initial hidden weights; null is gain / sqrt(fan_in)"
    )
    optimizer: str = _setting("sgd or adamw; each brings its own default lr")
    lr: Positive | Literal["auto"] = _setting("Peak learning rate, or auto to run the finder first")
    weight_decay: Float = _setting("Each step shrinks every parameter by lr times this", ge=0)
    beta1: Float = _setting("AdamW's decay of the mean gradient", ge=0, lt=1)
    beta2: Float = _setting("AdamW's decay of the mean squared gradient", ge=0, lt=1)
    schedule: str = _setting("step (a tenth of lr from half-way), constant, cosine or linear")
    warmup: Float = _setting("Share of the steps over which lr rises from zero", ge=0, lt=1)
    steps: Int = _setting("Training steps", ge=1, le=10**8)
    batch_size: Int = _setting("Examples in a step, drawn with replacement", ge=1)
    seed: Int = _setting("Seed of the initial weights, batches and dropout", ge=0, lt=2**63)
    evals: Int = _setting("Points at which exact NLL is measured", ge=1, le=10**4)
    data: DataSpec
    finder: FinderSpec
    engine: Literal["auto", "reference", "fused", "stacked"] = _setting(
        "auto, reference (autograd), fused (Numba, CPU) or stacked (many runs at once, GPU)"
    )
    device: str = _setting("auto, cpu, cuda or cuda:N", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    @model_validator(mode="after")
    def _normalisable(self) -> Self:
        if self.batchnorm and self.batch_size < 2:
            raise ValueError("batchnorm=true needs a batch_size of 2 or more")
        return self

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class WandbOptions(_Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = _setting(
        "online, offline, disabled, or auto: WANDB_MODE if set, else online when logged in"
    )
    project: str = _setting("The wandb project", pattern=r"^[^/\\#?%:]{1,128}$")
    entity: str | None = _setting("The wandb team or user; null is your default")
    weights: bool = _setting("Log each run's weights as an artifact")


class Options(_Settings):
    """How a sweep is carried out. Nothing here changes a result."""

    workers: Annotated[Int, Field(ge=1)] | Literal["auto"] | None = _setting(
        "Runs at a time; null is all usable cores"
    )
    shard: str | None = _setting(
        "i/n trains slice i of n; i runs from 0 or from 1", pattern=r"^\d+/\d+$"
    )
    store: str = _setting("The folder that keeps every result", min_length=1)
    force: bool = _setting("Retrain runs that have finished")
    checkpoint_seconds: Positive = _setting("Time between the checkpoints of a long run")
    wandb: WandbOptions

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        index, count = self.slice
        if index > count or not count:
            raise ValueError(f"shard={self.shard} does not exist: i/n needs 0 <= i <= n and n >= 1")
        return self

    @property
    def slice(self) -> tuple[int, int]:
        index, count = (self.shard or "0/1").split("/")
        return int(index), int(count)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"data": {"path": p}} becomes {"data.path": p}, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested


def _described(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, field in model.model_fields.items():
        if field.description:
            yield prefix + name, field.description
        else:
            yield from _described(field.annotation, f"{name}.")  # type: ignore[arg-type]


SETTINGS = dict([*_described(RunSpec), *_described(Options)])
_SYNONYMS = {
    "n_embd": "emb_dim",
    "n_embed": "emb_dim",
    "learning_rate": "lr",
    "context": "block_size",
    "epochs": "steps",
} | {key.partition(".")[2]: key for key in SETTINGS if "." in key}


def unknown_setting(key: str) -> LmexpError:
    if key in _SYNONYMS:
        return LmexpError(f"Unknown setting '{key}'. Did you mean {_SYNONYMS[key]}?")
    return unknown("setting", key, [*SETTINGS, "experiment", "+sweep"])


def parse(config: Mapping[str, Any]) -> tuple[RunSpec, Options]:
    """Validate a composed config."""
    how = {key: value for key, value in config.items() if key in Options.model_fields}
    what = {key: value for key, value in config.items() if key not in how}
    try:
        return RunSpec.model_validate(what), Options.model_validate(how)
    except ValidationError as error:
        problem = error.errors()[0]
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        raise unknown_setting(".".join(path))
    key = ".".join(path[:1] if path and path[0] in SETTINGS else path[:2])
    reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
    if problem["type"] == "missing":
        raise LmexpError(f"{key} is not set. Give it a value, as in {key}=VALUE.")
    if key not in SETTINGS:
        raise LmexpError(f"Invalid settings: {f'{key}: ' if key else ''}{reason}.")
    raise LmexpError(f"{key}={problem['input']} is not valid: {reason}. {key}: {SETTINGS[key]}.")

"""What one run computes, the options of a sweep, which change no result, and their defaults in
conf/."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from lmexp.errors import LmexpError
from lmexp.package import CONF

Value = bool | int | float | str | None
Flat = dict[str, Value]  # settings as on the command line: {"data.path": "towns.txt"}
Config = Mapping[str, Any]  # settings as Hydra composes them: nested, and not yet validated
RULES = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class Record:
    """An answer, as a dataclass with `lines` in plain words."""

    def as_dict(self: Any) -> dict[str, object]:
        return asdict(self)

    def _repr_mimebundle_(self: Any, **_: object) -> dict[str, str]:
        return {"text/plain": "\n".join(self.lines)}


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Int = Annotated[int, BeforeValidator(_number)]
Float = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Float, Field(gt=0)]


def setting(text: str, *, before: object = ..., **limits: Any) -> Any:
    """`before` is the value that reproduces the runs stored before this setting existed."""
    return Field(before, description=text, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", **RULES)

    @classmethod
    def former_values(cls) -> Flat:
        return {key: field.default for key, field in _fields(cls) if not field.is_required()}


S = TypeVar("S", bound=Settings)


def flatten(nested: Config, prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Value]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        parent = nested.setdefault(group, {}) if group else nested
        parent[name] = value
    return nested


def _fields(kind: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in kind.model_fields.items():
        if field.description:
            yield prefix + name, field
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _fields(field.annotation, f"{name}.")


def described(kind: type[Settings]) -> dict[str, str]:
    return {key: field.description for key, field in _fields(kind)}


def reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input", "it")


def validated(kind: type[S], values: Config) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem, why = error.errors()[0], reason(error)
    helps, path = described(kind), [str(part) for part in problem["loc"]]
    # Below a setting, pydantic's path goes on with the member of a union that it tried.
    depth = 1 if path and path[0] in helps else 2
    key = ".".join(path[:depth])
    if problem["type"] == "missing":
        raise LmexpError(f"{key} is not set. Give it a value, as in {key}=VALUE.")
    if key in helps:
        raise LmexpError(f"{key}={problem['input']} is not valid: {why}. {key}: {helps[key]}.")
    where = f"{key}: " if key else ""
    raise LmexpError(f"Invalid settings: {where}{why}.")


NEWER_NAMES = {"loss", "data_id", "trust_source", "parts"}  # a released model may have them too


class DataSpec(Settings):
    path: str | None = setting("Your file or folder: a word on each line, a table, JSON or text")
    kind: Literal["list", "text"] = setting("list, or text for running text", before="list")
    unit: Literal["char", "word", "token"] = setting(
        "A text's tokens: char, word, or token to split at white space only", before="char"
    )
    min_count: Int = setting("A text's words that are rarer become <unk>", before=2, ge=1)
    format: Literal["auto", "plain", "json", "jsonl", "xlsx", "fasta", "brown"] = setting(
        "plain, json, jsonl, xlsx, fasta or brown; auto goes by the file's name", before="auto"
    )
    url: str | None = setting("Where to fetch the list when there is no path")
    sha256: str | None = setting("The hash that the fetched list must have")
    encoding: str = setting("The file's text encoding, such as cp1252 or utf-16")
    lowercase: bool = setting("Lower-case every word of a list")
    column: Annotated[Int, Field(ge=0)] | str | None = setting(
        "The table column that holds the words: a name, or a number from 0"
    )
    weight: Annotated[Int, Field(ge=0)] | str | None = setting(
        "The table column that holds each word's count", before=None
    )
    delimiter: Literal["auto", "none", "comma", "semicolon", "tab", "pipe", "space"] = setting(
        "What parts a table's cells: comma, semicolon, tab, pipe, space, or none for whole lines"
    )
    skip_rows: Int = setting("Lines to skip at the top of the file", ge=0)
    strip: bool = setting("Remove numbering, bullets, quotes, markup, counts, totals", before=False)
    val_path: str | None = setting("Your own validation file", before=None)
    test_path: str | None = setting("Your own test file", before=None)
    train_size: Positive = setting("A text's training part: a share, or tokens", before=0.8)
    val_size: Positive = setting("The validation part after it; the rest is test", before=0.1)
    split: Literal["random", "grouped"] = setting(
        "random, or grouped to keep all copies of a word in one split"
    )
    split_seed: Int = setting("Seed of the 80/10/10 split")
    folds: Int = setting(
        "Cross-validate over this many folds, test left out", before=1, ge=1, le=20
    )
    fraction: Float = setting("Share of the training words to train on", before=1.0, gt=0, le=1)
    legacy: bool = setting("Misread files as older runs did, to repeat one of those", before=True)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "list" and (self.unit != "char" or self.format == "brown"):
            raise ValueError("data.unit=word or token, and data.format=brown, need data.kind=text")
        if self.kind == "text" and self.weight is not None:
            raise ValueError("data.weight is for lists, so remove it or data.kind=text")
        if self.weight is not None and self.column is None:
            raise ValueError("data.weight needs data.column, to say where the words are")
        return self


class FinderSpec(Settings):
    start: Positive = setting("First learning rate of the range test")
    stop: Positive = setting("Last learning rate of the range test")
    steps: Int = setting("Steps from the first rate to the last", ge=1, le=10**6)
    repeats: Int = setting("Range tests to combine, each with its own seed", ge=1, le=1000)

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.start >= self.stop:
            raise ValueError("finder.start must be below finder.stop")
        return self


class RunSpec(Settings):
    task: Literal["train", "lr_find"] = setting("train, or lr_find for the range test")
    model: str = setting("mlp, lstm, or the name of a file in ./models", before="mlp")
    optimizer: str = setting("sgd, adamw, muon, or a file in ./optimizers; each brings its own lr")
    lr: Positive | Literal["auto"] = setting("Peak learning rate, or auto to run the finder first")
    weight_decay: Float = setting("Each step shrinks every parameter by lr times this", ge=0)
    grad_clip: Positive | None = setting("Scale the gradient down to this norm", before=None)
    beta1: Float = setting("AdamW's decay of the mean gradient", ge=0, lt=1)
    beta2: Float = setting("AdamW's decay of the mean squared gradient", ge=0, lt=1)
    schedule: str = setting("step, constant, cosine, linear, wsd, or a file in ./schedules")
    loss: str = setting("cross_entropy, smoothed, or a file in ./losses", before="cross_entropy")
    warmup: Float = setting("Share of the steps over which lr rises from zero", ge=0, lt=1)
    steps: Int = setting("Training steps", ge=1, le=10**8)
    batch_size: Int = setting("Tokens predicted in a step, drawn with replacement", ge=1)
    seed: Int = setting("Seed of the initial weights, batches and dropout", ge=0, lt=2**63)
    evals: Int = setting("Points at which exact NLL is measured", ge=1, le=10**4)
    average: bool = setting("Score and keep a moving average of the weights", before=False)
    early_stop: bool = setting(
        "Keep the weights that do best on a held-out tenth of the training words", before=False
    )
    init_from: str | None = setting("Start from the weights of this run", before=None)
    data: DataSpec
    finder: FinderSpec
    engine: Literal["auto", "reference", "fused", "stacked"] = setting(
        "auto, reference (autograd), fused (Numba, CPU) or stacked (many runs at once)"
    )
    device: str = setting("auto, cpu, cuda or cuda:N", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    parts: tuple[Any, ...] = ()  # each a parts.part.Part, for what is not built in

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def own(self) -> Flat:
        """The arguments of its model."""
        given = [dict(part.values) for part in self.parts if part.kind == "model"]
        return given[0] if given else self.model_dump(exclude=set(RunSpec.model_fields))

    def flat(self) -> Flat:
        shared = flatten(self.model_dump(include=set(RunSpec.model_fields) - {"parts"}))
        own = self.model_dump(exclude=set(RunSpec.model_fields))
        own |= {key: value for part in self.parts for key, value in part.settings().items()}
        return {"task": self.task, "model": self.model} | own | shared


class WandbOptions(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = setting(
        "online, offline, disabled, or auto: as wandb is set up, and offline if not logged in"
    )
    project: str | None = setting(
        "null is wandb's own setting, or else lmexp", pattern=r"^[^/\\#?%:]{1,128}$"
    )
    entity: str | None = setting("The wandb team or user; null is your default")
    weights: bool = setting("Log each run's weights as an artifact")

    @property
    def wanted(self) -> bool:
        return (os.getenv("WANDB_MODE") if self.mode == "auto" else self.mode) != "disabled"

    @property
    def place(self) -> tuple[str | None, str | None]:
        """The project and the entity. A run keeps them for a later `lmexp sync`."""
        return self.project or os.getenv("WANDB_PROJECT"), self.entity or os.getenv("WANDB_ENTITY")


class Options(Settings):
    name: str | None = setting("A name for the sweep, or for a series of challenges", max_length=80)
    settle: bool = setting("Go on training until the sweep's answer is settled")
    budget: Positive = setting("Seconds that settle=true, lmexp.tune or lmexp.challenge may take")
    eps: Positive = setting("The smallest gain that is worth a larger model, in nats")
    workers: Annotated[Int, Field(ge=1)] | Literal["auto"] | None = setting(
        "Runs at a time; null is all usable cores"
    )
    shard: str | None = setting("i/n trains slice i of n, from 0 or from 1", pattern=r"^\d+/\d+$")
    store: str = setting("The folder that keeps every result", min_length=1)
    data_id: str | None = setting("Refuse any words but those with this id, as printed commands do")
    trust_source: bool = setting("Let NAME@RUN execute stored files that were never yours")
    force: bool = setting("Retrain runs that have finished")
    checkpoint_seconds: Positive = setting("Time between the checkpoints of a long run")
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


GROUPS = ("model", "optimizer", "schedule", "loss")  # each choice brings defaults of its own


@cache
def conf_file(name: str) -> Config:
    path = CONF / f"{name}.yaml"
    return yaml.safe_load(path.read_text("utf-8")) if path.exists() else {}


def presets() -> list[str]:
    return sorted(path.stem for path in CONF.glob("experiment/*.yaml"))


def preset_keys(name: str) -> set[str]:
    experiment = conf_file(f"experiment/{name}")
    groups = {key.removeprefix("override /") for e in experiment.get("defaults", []) for key in e}
    return (groups | flatten(experiment).keys()) - {"defaults"}


def defaults(
    preset: str | None = None, chosen: Flat | None = None, own: Flat | None = None
) -> Flat:
    """What Hydra composes for this experiment and these choices of GROUPS."""
    experiment = conf_file(f"experiment/{preset}")
    choices: Flat = {}
    for entry in [*conf_file("config")["defaults"], *experiment.get("defaults", [])]:
        if isinstance(entry, dict):
            choices |= {key.removeprefix("override /"): name for key, name in entry.items()}
    choices |= chosen or {}
    values = flatten(conf_file("config")) | flatten(conf_file("data/names"), "data.")
    values |= flatten(conf_file(f"data/{choices['data']}"), "data.")
    for group in GROUPS:
        values |= flatten(conf_file(f"{group}/{choices[group]}")) | {group: choices[group]}
    return values | (own or {}) | flatten(experiment)


def _overrides(settings: Flat, preset: str | None, own: Flat) -> Flat:
    usual = defaults(preset)
    chosen = {group: settings[group] for group in GROUPS if settings[group] != usual[group]}
    for path in CONF.glob("data/*.yaml"):
        if conf_file(f"data/{path.stem}").get("url") == settings["data.url"] != usual["data.url"]:
            chosen["data"] = path.stem
    base = defaults(preset, chosen, own)
    changed = {key: value for key, value in settings.items() if base.get(key, ...) != value}
    named: Flat = {"experiment": preset} if preset else {}
    return named | chosen | changed


def shortest(settings: Flat, own: Flat) -> Flat:
    """The fewest overrides that give these settings. `own` is the defaults in its parts' files."""
    alike = [name for name in presets() if defaults(name)["model"] == settings["model"]]
    fitting = [name for name in alike if defaults(name)["data.url"] in (None, settings["data.url"])]
    return min((_overrides(settings, name, own) for name in [None, *fitting]), key=len)

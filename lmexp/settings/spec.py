"""The settings of one run, which decide what it computes."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lmexp.settings.validation import Float, Int, Positive, Settings, setting
from lmexp.settings.values import Flat, flatten

DataFormat = Literal["auto", "plain", "json", "jsonl", "xlsx", "fasta", "brown"]

# Why a setting that older commands may hold is gone, and what to do instead.
REMOVED = {
    "data.legacy": (
        "it had lmexp misread files as its first releases did. Remove it. A run whose file was "
        "misread cannot be repeated, though its model still samples and scores"
    )
}


class DataSpec(Settings):
    """Where the words are, how they are read, and how they are split."""

    path: str | None = setting("Your file or folder: a word on each line, a table, JSON or text")
    kind: Literal["list", "text"] = setting("list, or text for running text", before="list")
    unit: Literal["char", "word", "token"] = setting(
        "A text's tokens: char, word, or token to split at white space only", before="char"
    )
    min_count: Int = setting("A text's words that are rarer become <unk>", before=2, ge=1)
    format: DataFormat = setting(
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

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.kind == "list" and (self.unit != "char" or self.format == "brown"):
            raise ValueError("data.unit=word or token, and data.format=brown, need data.kind=text")
        if self.kind == "text" and self.weight is not None:
            raise ValueError("data.weight is for lists, so remove it or data.kind=text")
        if self.weight is not None and self.column is None:
            raise ValueError("data.weight needs data.column, to say where the words are")
        return self


class FinderSpec(Settings):
    """The range test that suggests a learning rate."""

    start: Positive = setting("First learning rate of the range test")
    stop: Positive = setting("Last learning rate of the range test")
    steps: Int = setting("Steps from the first rate to the last", ge=1, le=10**6)
    repeats: Int = setting("Range tests to combine, each with its own seed", ge=1, le=1000)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.start >= self.stop:
            raise ValueError("finder.start must be below finder.stop")
        return self


class RunSpec(Settings):
    """The settings that every model has. The MLP adds its own in a subclass."""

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
        """Return a copy with these changes, which are not validated."""
        return self.model_copy(update=changes)

    def model_arguments(self) -> Flat:
        """Return the keyword arguments that build the run's model."""
        for part in self.parts:
            if part.kind == "model":
                return dict(part.values)
        return self._subclass_settings()

    def flat(self) -> Flat:
        """Return every setting under its key on the command line, the model's own first."""
        settings: Flat = {"task": self.task, "model": self.model}
        settings |= self._subclass_settings()
        for part in self.parts:
            settings |= part.settings()
        shared_names = set(RunSpec.model_fields) - {"parts"}
        settings |= flatten(self.model_dump(include=shared_names))
        return settings

    def _subclass_settings(self) -> Flat:
        return self.model_dump(exclude=set(RunSpec.model_fields))

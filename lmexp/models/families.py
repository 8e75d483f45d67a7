"""Finds the family of a run, which is the built-in MLP or a model in a file."""

from dataclasses import dataclass

from lmexp.data.dataset import Dataset
from lmexp.models.family import Family, Profile
from lmexp.models.mlp.family import MLP
from lmexp.parts import finding, part
from lmexp.parts.part import Part
from lmexp.parts.source import Source
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.settings.validation import validated
from lmexp.settings.values import Flat, nest


@dataclass(frozen=True)
class FileFamily:
    """A torch module in a file, which may be the user's or one that is bundled."""

    source: Source

    def initial(self, spec: RunSpec, data: Dataset) -> None:
        return None

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        from lmexp.models.examination import examine  # torch is slow to import

        arguments = tuple(spec.model_arguments().items())
        return examine(self.source, arguments, vocab, spec.batch_size)


def of(spec: RunSpec) -> Family:
    """Return the run's family."""
    model_part = part.of(spec, "model")
    return FileFamily(model_part.source) if model_part else MLP


def profile(spec: RunSpec, vocab: int) -> Profile:
    """Return the profile of the run's model."""
    return of(spec).profile(spec, vocab)


def bundled(kind: str, name: str) -> Source | None:
    """Return lmexp's own source of this name, unless a file of the user's hides it."""
    if kind == "model" and name == "mlp":
        return MLP.source
    path = finding.files(kind).get(name)
    if path and path.is_absolute():  # a user's file is relative to the current folder
        return finding.find(kind, name)
    return None


def sources(spec: RunSpec) -> dict[str, Source]:
    """Return the source of the model and of each other part that is a file, by kind."""
    by_kind = {file_part.kind: file_part.source for file_part in spec.parts}
    return {"model": of(spec).source} | by_kind


def stored(settings: Flat, source: Source) -> RunSpec:
    """Return the spec of a stored run, with its model but none of its other parts."""
    is_mlp = settings["model"] == "mlp"
    fields = MlpSpec.model_fields if is_mlp else RunSpec.model_fields
    config = {key: value for key, value in nest(settings).items() if key in fields}
    if is_mlp:
        return MlpSpec.model_validate(config)
    config["parts"] = [Part("model", source).bound(settings)]
    return validated(RunSpec, config)

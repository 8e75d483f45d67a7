"""From composed settings to a run of the MLP, or of a model in a file, with its other parts."""

from collections.abc import Iterable
from dataclasses import replace

from lmexp.errors import LmexpError, unknown
from lmexp.models.family import Family, FileFamily, Profile
from lmexp.models.mlp.family import MLP
from lmexp.parts import finding, part
from lmexp.parts.kinds import KINDS
from lmexp.parts.part import Part
from lmexp.parts.source import Source
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.options import Options
from lmexp.settings.spec import REMOVED, RunSpec
from lmexp.settings.validation import described, validated
from lmexp.settings.values import Config, Flat, flatten, nest

Parts = dict[tuple[str, str], Part]  # by kind, and name as typed
SHARED = described(RunSpec) | described(Options)
MLP_HELPS = {key: text for key, text in described(MlpSpec).items() if key not in SHARED}
_SYNONYMS = {"n_embd": "emb_dim", "n_embed": "emb_dim", "learning_rate": "lr", "epochs": "steps"}
_SYNONYMS |= {"context": "block_size"} | {k.partition(".")[2]: k for k in SHARED if "." in k}


def bundled(kind: str, name: str) -> Source | None:
    """lmexp's own source of this name, unless a file of the user's hides it."""
    if (kind, name) == ("model", "mlp"):
        return MLP.source
    path = finding.files(kind).get(name)
    return finding.find(kind, name) if path and path.is_absolute() else None


def of(spec: RunSpec) -> Family:
    return FileFamily(own.source) if (own := part.of(spec, "model")) else MLP


def sources(spec: RunSpec) -> dict[str, Source]:
    """Return the source of the model and of each other part that is a file, by kind."""
    return {"model": of(spec).source} | {one.kind: one.source for one in spec.parts}


def stored(settings: Flat, source: Source) -> RunSpec:
    """A stored run, as far as its model goes."""
    known = (MlpSpec if settings["model"] == "mlp" else RunSpec).model_fields
    config = {key: value for key, value in nest(settings).items() if key in known}
    if settings["model"] == "mlp":
        return MlpSpec.model_validate(config)
    return validated(RunSpec, config | {"parts": [Part("model", source).bound(settings)]})


def profile(spec: RunSpec, vocab: int) -> Profile:
    return of(spec).profile(spec, vocab)


def unknown_setting(key: str, own: Iterable[str]) -> LmexpError:
    """For a key that none of the parts in use has, which have the settings `own`."""
    if key in MLP_HELPS:
        return LmexpError(
            f"{key} is a setting of the MLP, and no model of this command has it. Remove it, or "
            f"the preset that sets it. Their settings are: {', '.join(own) or 'none'}."
        )
    if key in REMOVED:
        return LmexpError(f"{key} is no longer a setting: {REMOVED[key]}.")
    if key in _SYNONYMS:
        return LmexpError(f"Unknown setting '{key}'. Did you mean {_SYNONYMS[key]}?")
    return unknown("setting", key, {*SHARED, *own, "experiment", "+sweep"})


class Parser:
    """Validates a sweep's configs. A setting that only some of its parts have is left out of the
    other runs."""

    def __init__(self, known: Parts) -> None:
        self.known = known  # each file is read once, so an edit cannot split a sweep
        self.used: dict[str, None] = {}  # the settings of the parts so far
        self._spare: set[str] = set()

    def __call__(self, config: Config) -> tuple[RunSpec, Options]:
        if not self.used:  # hydra.job.env_set may have changed the environment since they were read
            self.known |= {k: replace(v, source=replace(v.source)) for k, v in self.known.items()}
        names = {kind: str(config.get(kind)) for kind in KINDS}
        parts = [self.known[pair].bound(config) for pair in names.items() if pair in self.known]
        names = {kind: name.partition("@")[0] for kind, name in names.items()}
        own = MLP_HELPS if names["model"] == "mlp" else {}
        self.used |= dict.fromkeys([*own, *(key for one in parts for key in one.helps())])
        for key in flatten(config).keys() - SHARED.keys() - self.used.keys():
            if "." in key:
                raise unknown_setting(key, self.used)
            self._spare.add(key)
        what = {k: v for k, v in config.items() if k in own or k in RunSpec.model_fields}
        how = {k: v for k, v in config.items() if k in Options.model_fields}
        what |= names | {"parts": parts}
        return MLP.spec(what) if own else validated(RunSpec, what), validated(Options, how)

    def refuse_unused(self) -> None:
        if unused := self._spare - self.used.keys():
            raise unknown_setting(min(unused), self.used)

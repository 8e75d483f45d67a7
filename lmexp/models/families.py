"""Find a family by its name, and turn composed settings into a run of that family."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from lmexp.errors import LmexpError, unknown
from lmexp.models.family import Family, FileFamily, FileSpec, Profile
from lmexp.models.mlp.family import MLP as MLP
from lmexp.models.mlp.family import MlpSpec
from lmexp.parts.loading import gather, text_of
from lmexp.parts.source import Source
from lmexp.paths import PACKAGE
from lmexp.settings.fields import Config, Flat, described, flatten, former_values, validated
from lmexp.settings.spec import Options, RunSpec

BUNDLED, OWN = PACKAGE / "models" / "bundled", Path("models")
SHARED = described(RunSpec) | described(Options)
_SYNONYMS = {
    "n_embd": "emb_dim",
    "n_embed": "emb_dim",
    "learning_rate": "lr",
    "context": "block_size",
    "epochs": "steps",
} | {key.partition(".")[2]: key for key in SHARED if "." in key}


def files() -> dict[str, Path]:
    """By name. A file in ./models hides a bundled one, but never the MLP."""
    found = [file for folder in (BUNDLED, OWN) for file in sorted(folder.glob("[!_.]*.py"))]
    return {file.stem: file for file in found if file.stem != "mlp"}


def find(name: str) -> Family:
    if name == "mlp":
        return MLP
    if not (path := files().get(name)):
        raise LmexpError(f"{unknown('model', name, ['mlp', *files()])} Or write models/{name}.py.")
    if path.parent == BUNDLED:
        return FileFamily(Source(f"lmexp/models/bundled/{path.name}", text_of(path), bundled=True))
    return FileFamily(gather(Source(path.as_posix(), text_of(path))))


def bundled(name: str) -> Source | None:
    """lmexp's own model of this name, unless a file of the user's hides it."""
    return find(name).source if name == "mlp" or files().get(name, OWN).parent == BUNDLED else None


def of(spec: RunSpec) -> Family:
    return FileFamily(spec.source) if isinstance(spec, FileSpec) else MLP


def stored(name: str, source: Source) -> Family:
    return MLP if name == "mlp" else FileFamily(source)


@cache
def former_settings(name: str) -> Flat:
    """For each setting that was added later, the value that runs had before it existed."""
    return former_values(MlpSpec if name == "mlp" else RunSpec)


def profile(spec: RunSpec, vocab: int) -> Profile:
    return of(spec).profile(spec, vocab)


def unknown_setting(key: str, used: Iterable[Family]) -> LmexpError:
    """For a key that none of the families in use has."""
    own = [name for family in used for name in family.helps()]
    if key in MLP.helps():
        return LmexpError(
            f"{key} is a setting of the MLP, and no model of this command has it. Remove it, or "
            f"the preset that sets it. Their settings are: {', '.join(own) or 'none'}."
        )
    if key in _SYNONYMS:
        return LmexpError(f"Unknown setting '{key}'. Did you mean {_SYNONYMS[key]}?")
    return unknown("setting", key, {*SHARED, *own, "experiment", "+sweep"})


class Parser:
    """Validates a sweep's configs. A setting that only some of its models have is left out of
    the others' runs."""

    def __init__(self, known: dict[str, Family]) -> None:
        self.known = known  # each file is read once, so an edit cannot split a sweep
        self.families: dict[str, Family] = {}  # those in use
        self._spare: set[str] = set()

    def __call__(self, config: Config) -> tuple[RunSpec, Options]:
        name = str(config.get("model"))
        if name not in self.families:
            self.families[name] = self.known.get(name) or find(name)
        family = self.families[name]
        own = family.helps()
        for key in flatten(config).keys() - SHARED.keys() - own.keys():
            if "." in key:
                raise unknown_setting(key, [family])
            self._spare.add(key)
        what = {k: v for k, v in config.items() if k in own or k in RunSpec.model_fields}
        what["model"] = name.partition("@")[0]
        how = {k: v for k, v in config.items() if k in Options.model_fields}
        return family.spec(what), validated(Options, how)

    def refuse_unused(self) -> None:
        used = self.families.values()
        if unused := self._spare - {key for family in used for key in family.helps()}:
            raise unknown_setting(min(unused), used)

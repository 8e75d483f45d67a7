"""Turns composed settings into a run's spec. Which settings exist depends on the run's parts."""

from collections.abc import Iterable
from dataclasses import replace

from lmexp.errors import LmexpError, unknown
from lmexp.models.mlp.family import MLP
from lmexp.parts.kinds import KINDS
from lmexp.parts.part import Part
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.options import Options
from lmexp.settings.spec import REMOVED, RunSpec
from lmexp.settings.validation import described, validated
from lmexp.settings.values import Config, flatten

Parts = dict[tuple[str, str], Part]  # by kind, and by name as it was typed

# The help of the settings that every model has, and of those that only the MLP has.
SHARED = described(RunSpec) | described(Options)
MLP_HELPS = {key: text for key, text in described(MlpSpec).items() if key not in SHARED}

# What other programs call a setting, and each nested setting without its group.
_SYNONYMS = {
    "n_embd": "emb_dim",
    "n_embed": "emb_dim",
    "learning_rate": "lr",
    "epochs": "steps",
    "context": "block_size",
}
_SYNONYMS |= {key.partition(".")[2]: key for key in SHARED if "." in key}


def unknown_setting(key: str, part_settings: Iterable[str]) -> LmexpError:
    """Return the error for a key that is neither shared nor a setting of the parts in use."""
    if key in MLP_HELPS:
        names = ", ".join(part_settings) or "none"
        return LmexpError(
            f"{key} is a setting of the MLP, and no model of this command has it. Remove it, or "
            f"the preset that sets it. Their settings are: {names}."
        )
    if key in ("metric", "maximize"):
        return LmexpError(
            f"{key} is for your own command, which goes after --, as in\n"
            "  metric=val_loss -- python train.py --seed {seed} --lr {lr=3e-4}"
        )
    if key in REMOVED:
        return LmexpError(f"{key} is no longer a setting: {REMOVED[key]}.")
    if key in _SYNONYMS:
        return LmexpError(f"Unknown setting '{key}'. Did you mean {_SYNONYMS[key]}?")
    return unknown("setting", key, {*SHARED, *part_settings, "experiment", "+sweep"})


class Parser:
    """Validates the configs of one sweep.

    A setting that only some of the sweep's parts have is left out of the other runs. Whether any
    part has it is known only after the last config, when `refuse_unused` is called.
    """

    def __init__(self, known: Parts) -> None:
        self.known = known  # each file is read once, so an edit cannot split a sweep
        self.used: list[str] = []  # the settings of the parts so far
        self._unclaimed: set[str] = set()  # keys that no part had when they were met

    def __call__(self, config: Config) -> tuple[RunSpec, Options]:
        if not self.used:
            self._reread_environment()

        names = {}
        parts = []
        for kind in KINDS:
            name = str(config.get(kind))
            names[kind] = name.partition("@")[0]  # NAME@RUN is the file as that run had it
            if (kind, name) in self.known:
                parts.append(self.known[kind, name].bound(config))

        is_mlp = names["model"] == "mlp"
        if is_mlp:
            self._note_used(MLP_HELPS)
        for part in parts:
            self._note_used(part.helps())
        self._note_unclaimed(config)

        run_config = _only(config, RunSpec.model_fields) | names | {"parts": parts}
        spec: RunSpec
        if is_mlp:
            spec = MLP.spec(run_config | _only(config, MLP_HELPS))
        else:
            spec = validated(RunSpec, run_config)
        return spec, validated(Options, _only(config, Options.model_fields))

    def refuse_unused(self) -> None:
        """Refuse a setting that no part of the whole sweep has."""
        unused = self._unclaimed.difference(self.used)
        if unused:
            raise unknown_setting(min(unused), self.used)

    def _reread_environment(self) -> None:
        """Copy each source, which reads its variables again: hydra.job.env_set may have set any."""
        for key, part in self.known.items():
            self.known[key] = replace(part, source=replace(part.source))

    def _note_used(self, keys: Iterable[str]) -> None:
        self.used += [key for key in keys if key not in self.used]

    def _note_unclaimed(self, config: Config) -> None:
        for key in flatten(config):
            if key in SHARED or key in self.used:
                continue
            if "." in key:  # no part has a nested setting
                raise unknown_setting(key, self.used)
            self._unclaimed.add(key)


def _only(config: Config, keys: Iterable[str]) -> dict[str, object]:
    return {key: config[key] for key in keys if key in config}

"""Compose each job's config, as Hydra would, but many times as fast."""

import copy
import pickle
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, open_dict

from lmexp.settings.values import Config


def resolved(config: DictConfig) -> Config:
    """Return the config as plain dictionaries, with each ${...} filled in."""
    return cast(Config, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def as_given(overrides: Sequence[str]) -> list[str]:
    """Return one of Hydra's lists of overrides. Reading it directly would fill in each ${...}."""
    return cast(list[str], OmegaConf.to_container(overrides))


def without_hydra(config: DictConfig) -> DictConfig:
    with open_dict(config):
        del config["hydra"]
    return config


class Base(NamedTuple):
    """The config for one choice of config groups."""

    pickled: bytes  # unpickling copies a config nine times as fast as deepcopy does
    refers_to_hydra: bool


class Composer:
    """It composes the jobs of one sweep.

    Hydra reads every YAML file again for each job. Here they are read once for each choice of
    config groups, and the job's other overrides are applied to a copy.
    """

    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self._loader = loader
        self._master = master
        self._parse = cache(OverridesParser.create(loader).parse_override)
        self._group_options = cache(loader.get_group_options)
        self._base = cache(self._compose_base)

    def __call__(self, overrides: Sequence[str], number: int = 0) -> Config:
        """Return the settings of the job that has these overrides, and this place in its sweep."""
        group_choices = tuple(text for text in overrides if self._chooses_group(text))
        base = self._base(group_choices)
        if base.refers_to_hydra or any("hydra" in text for text in overrides):
            config = self.whole(overrides, number)
            HydraConfig.instance().set_config(config)
            return resolved(without_hydra(copy.deepcopy(config)))
        config = pickle.loads(base.pickled)
        values = [self._parse(text) for text in overrides if text not in group_choices]
        ConfigLoaderImpl._apply_overrides_to_config(values, config)
        return resolved(config)

    def whole(self, overrides: Sequence[str], number: int = 0) -> DictConfig:
        """Compose the job in Hydra's slow way, which also gives its `hydra` node."""
        config = self._loader.load_sweep_config(self._master, list(overrides))
        with open_dict(config):
            config.hydra.job.id = number
            config.hydra.job.num = number
        return config

    def _compose_base(self, group_choices: tuple[str, ...]) -> Base:
        config = without_hydra(self.whole(group_choices))
        return Base(pickle.dumps(config), "${hydra" in OmegaConf.to_yaml(config))

    def _chooses_group(self, text: str) -> bool:
        override = self._parse(text)
        if not self._group_options(override.key_or_group):
            return False
        return not isinstance(override.value(), dict)

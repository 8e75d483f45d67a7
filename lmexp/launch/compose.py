"""Compose each job's config as Hydra would, a hundred times as fast."""

import copy
import pickle
from collections.abc import Sequence
from functools import cache
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict


def resolved(config: DictConfig) -> dict[str, Any]:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


class Composer:
    """Hydra reads every YAML file again for each job. Here they are read once for each choice
    of config groups, and the job's other overrides are applied to a copy."""

    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self.loader, self.master = loader, master
        self.parse = cache(OverridesParser.create(loader).parse_override)
        self.is_group = cache(lambda key: bool(loader.get_group_options(key)))
        self.base = cache(self._base)

    def _full(self, overrides: Sequence[str]) -> DictConfig:
        return self.loader.load_sweep_config(self.master, list(overrides))

    def _base(self, groups: tuple[str, ...]) -> tuple[bytes, bool]:
        config = _without_hydra(self._full(groups))
        # Unpickling copies a config nine times as fast as deepcopy does.
        return pickle.dumps(config), "${hydra" in OmegaConf.to_yaml(config)

    def _chooses_group(self, override: Override) -> bool:
        return self.is_group(override.key_or_group) and not isinstance(override.value(), dict)

    def __call__(self, overrides: Sequence[str], number: int = 0) -> dict[str, Any]:
        groups = tuple(text for text in overrides if self._chooses_group(self.parse(text)))
        base, needs_hydra = self.base(groups)
        if needs_hydra or any("hydra" in text for text in overrides):
            config = self._full(overrides)
            with open_dict(config):
                config.hydra.job.id = config.hydra.job.num = number
            HydraConfig.instance().set_config(config)
            return resolved(_without_hydra(copy.deepcopy(config)))
        config = pickle.loads(base)
        values = [self.parse(text) for text in overrides if text not in groups]
        ConfigLoaderImpl._apply_overrides_to_config(values, config)
        return resolved(config)


def _without_hydra(config: DictConfig) -> DictConfig:
    with open_dict(config):
        del config["hydra"]
    return config

"""From a sweep's overrides to each job's config, as Hydra composes it but far more quickly."""

import copy
import math
import pickle
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from itertools import islice

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from omegaconf import DictConfig, OmegaConf, open_dict

from lmexp.settings.spec import Config
from lmexp.terminal import LmexpError

Jobs = Sequence[Sequence[str]]  # each job's overrides


def resolved(config: DictConfig) -> Config:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


def typed(overrides: Sequence[str]) -> list[str]:
    """As the user typed them: reading Hydra's list would fill in each ${...}."""
    return OmegaConf.to_container(overrides)  # type: ignore[return-value]


class Composer:
    """Hydra reads every YAML file again for each job. Here they are read once for each choice
    of config groups, and the job's other overrides are applied to a copy."""

    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self.loader, self.master = loader, master
        self.parse = cache(OverridesParser.create(loader).parse_override)
        self.is_group = cache(lambda key: bool(loader.get_group_options(key)))
        self.base = cache(self._base)

    def whole(self, overrides: Sequence[str], number: int = 0) -> DictConfig:
        config = self.loader.load_sweep_config(self.master, list(overrides))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        return config

    def _base(self, groups: tuple[str, ...]) -> tuple[bytes, bool]:
        config = without_hydra(self.whole(groups))
        # Unpickling copies a config nine times as fast as deepcopy does.
        return pickle.dumps(config), "${hydra" in OmegaConf.to_yaml(config)

    def _chooses_group(self, override: Override) -> bool:
        return self.is_group(override.key_or_group) and not isinstance(override.value(), dict)

    def __call__(self, overrides: Sequence[str], number: int = 0) -> Config:
        groups = tuple(text for text in overrides if self._chooses_group(self.parse(text)))
        base, needs_hydra = self.base(groups)
        if needs_hydra or any("hydra" in text for text in overrides):
            config = self.whole(overrides, number)
            HydraConfig.instance().set_config(config)
            return resolved(without_hydra(copy.deepcopy(config)))
        config = pickle.loads(base)
        values = [self.parse(text) for text in overrides if text not in groups]
        ConfigLoaderImpl._apply_overrides_to_config(values, config)
        return resolved(config)


def without_hydra(config: DictConfig) -> DictConfig:
    with open_dict(config):
        del config["hydra"]
    return config


MAX_JOBS = 100_000


def parse(arguments: list[str], loader: ConfigLoader) -> dict[str, Override]:
    """By key. The last of several wins, so the command line overrides a sweep file."""
    parsed = OverridesParser.create(loader).parse_overrides(arguments)
    for override in parsed:
        if isinstance(span := override.value(), RangeSweep):
            _mend(span)
    return {override.key_or_group: override for override in parsed}


def _mend(span: RangeSweep) -> None:
    """Hydra counts in the binary values of 0.1 and 0.4, and so can reach a range's end."""
    ends = span.start, span.stop, span.step
    if any(isinstance(end, float) for end in ends):
        span.start, span.stop, span.step = (Decimal(str(end)) for end in ends)  # type: ignore[assignment]


def expand(axes: dict[str, Override]) -> Jobs:
    for key, override in axes.items():
        if override.is_interval_sweep():
            raise LmexpError(
                f"A sweep needs a list of values for {key}; lmexp.tune takes intervals."
            )
    sizes = {
        key: len(list(islice(override.sweep_string_iterator(), MAX_JOBS + 1)))
        for key, override in axes.items()
        if override.is_discrete_sweep()
    }
    if not 0 < math.prod(sizes.values()) <= MAX_JOBS:
        raise LmexpError(
            f"A sweep holds from 1 to {MAX_JOBS:,} jobs, and this one is outside that limit. "
            f"Change the values of {', '.join(sizes)}."
        )
    return BasicSweeper.split_arguments(list(axes.values()), None)[0]

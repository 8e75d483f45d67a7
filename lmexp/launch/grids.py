"""From a sweep's overrides to each job's."""

import math
from decimal import Decimal
from itertools import islice

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep

from lmexp.errors import LmexpError
from lmexp.launch.compose import Jobs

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

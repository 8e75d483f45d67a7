"""A sweep's axes, which are its overrides by key, and the grid that they span."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.grammar import grammar_functions
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep

from lmexp.errors import LmexpError

MAX_JOBS = 100_000
Axes = dict[str, Override]


def parse(arguments: list[str], loader: ConfigLoader) -> Axes:
    """Index the overrides by key. The last wins, so the command line overrides a sweep file."""
    parser = OverridesParser.create(loader)
    parser.functions.functions["sort"] = _sort
    overrides = parser.parse_overrides(arguments)
    for override in overrides:
        span = override.value()
        if isinstance(span, RangeSweep):
            _count_in_decimals(span)
    return {override.key_or_group: override for override in overrides}


def _sort(*values: Any, **named: Any) -> Any:
    """Stand in for Hydra's sort(), and list a range's values before sorting them.

    Hydra sorts a range by swapping its ends, which may give other values than it had.
    """
    listed = [_as_choice(value) for value in values]
    return grammar_functions.sort(*listed, **{k: _as_choice(v) for k, v in named.items()})


def _as_choice(value: Any) -> Any:
    if not isinstance(value, RangeSweep):
        return value
    _count_in_decimals(value)
    return ChoiceSweep(tags=value.tags, list=list(islice(value.range(), MAX_JOBS + 1)))


def _count_in_decimals(span: Any) -> None:
    """Make a range of floats count in decimals.

    Hydra counts in the binary values of 0.1 and 0.4, and so can reach a range's end.
    """
    if any(isinstance(number, float) for number in (span.start, span.stop, span.step)):
        span.start = Decimal(str(span.start))
        span.stop = Decimal(str(span.stop))
        span.step = Decimal(str(span.step))


def expand(axes: Axes) -> Sequence[Sequence[str]]:
    """Return the overrides of each job in the grid."""
    lengths = {}
    for key, axis in axes.items():
        if axis.is_interval_sweep():
            raise LmexpError(
                f"A sweep needs a list of values for {key}; lmexp.tune takes intervals."
            )
        if axis.is_discrete_sweep():
            lengths[key] = len(list(islice(axis.sweep_string_iterator(), MAX_JOBS + 1)))
    if not 0 < math.prod(lengths.values()) <= MAX_JOBS:
        raise LmexpError(
            f"A sweep holds from 1 to {MAX_JOBS:,} jobs, and this one is outside that limit. "
            f"Change the values of {', '.join(lengths)}."
        )
    (jobs,) = BasicSweeper.split_arguments(list(axes.values()), max_batch_size=None)
    return jobs


def single_values(axes: Axes) -> dict[str, str]:
    """Return the text of each override that gives only one value, by key."""
    single = {key: axis for key, axis in axes.items() if not axis.is_sweep_override()}
    return {key: str(axis.input_line) for key, axis in single.items()}

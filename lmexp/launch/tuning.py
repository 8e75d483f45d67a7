"""The overrides of lmexp.tune, with conf/tune.yaml for the rest, as a space to search."""

from collections.abc import Collection
from itertools import islice
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.launch import axes
from lmexp.launch.axes import Axes
from lmexp.launch.jobs import HydraJobs, JobReader
from lmexp.models import parsing
from lmexp.parts import part
from lmexp.search.settle import can_fold
from lmexp.search.space import Dimensions, Space, ends
from lmexp.settings.defaults import conf_file, preset_keys
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Config, Flat
from lmexp.studies.study import names_data
from lmexp.training import cost


def tuning_space(given: Axes, factory: HydraJobs, loader: ConfigLoader) -> tuple[Space, HydraJobs]:
    """Return the space, and the factory whose jobs have every setting that is not searched."""
    dimensions = _dimensions(given)
    factory = factory.with_base(axes.single_values(given))
    corner: Flat = {key: ends(dimension)[0] for key, dimension in dimensions.items()}
    assert isinstance(factory.reader, JobReader)  # a ScriptReader has refused to tune
    parser = factory.reader.parser
    start = factory.training_job(corner)
    _validate(dimensions, corner, factory)

    fixed_keys = given.keys() - dimensions.keys()
    if "experiment" in fixed_keys:
        fixed_keys |= preset_keys(str(given["experiment"].value())) - dimensions.keys()
    data = load(start.spec.data)
    tier = _tier(data)
    usual = _usual_settings(tier, start.spec, dimensions, fixed_keys)
    known_keys = {*parsing.SHARED, *parser.used}
    open_keys = known_keys - fixed_keys - dimensions.keys()
    added = axes.parse([f"{key}={text}" for key, text in usual.items() if key in open_keys], loader)
    dimensions |= _dimensions(added)
    factory = factory.with_base(axes.single_values(added))
    if not dimensions:
        raise LmexpError("Every setting is held fixed, so there is nothing to tune. Remove some.")
    _limit_context(dimensions, data)

    fixed = {key: value for key, value in start.settings.items() if key in fixed_keys}
    if "optimizer" not in dimensions:
        fixed["optimizer"] = factory.training_job(corner).spec.optimizer
    if "data.folds" not in fixed_keys and can_fold(start.settings):
        trial_folds, final_folds = tier["folds"]
    else:
        trial_folds = final_folds = start.spec.data.folds

    def step_seconds(point: Flat) -> float:
        spec = factory.training_job(point).spec
        return cost.step_seconds(spec, load(spec.data).vocab)

    space = Space(dimensions, fixed, trial_folds, final_folds, start.spec.seed, step_seconds)
    return space, factory


def _dimensions(overrides: Axes) -> Dimensions:
    """Return a dimension for each override that gives more than one value."""
    dimensions = {}
    for key, override in overrides.items():
        if not override.is_sweep_override():
            continue
        try:
            dimensions[key] = dimension_of(override)
        except ValueError as error:
            raise LmexpError(f"{override.input_line} is no range to search: {error}") from error
        if key in ("seed", "data") or names_data(key):
            raise LmexpError(f"lmexp.tune takes one value of {key}. Give each its own command.")
    return dimensions


def dimension_of(override: Override) -> BaseDistribution:
    span = override.value()
    if isinstance(span, IntervalSweep):
        assert span.start is not None and span.end is not None
        is_log = "log" in span.tags
        if isinstance(span.start, int):
            return IntDistribution(span.start, int(span.end), log=is_log)
        return FloatDistribution(span.start, span.end, log=is_log)
    values: list[Any] = list(islice(override.sweep_iterator(Transformer.encode), axes.MAX_JOBS))
    if isinstance(span, RangeSweep) and values and isinstance(span.step, int):
        return IntDistribution(min(values), max(values), step=abs(span.step))
    return CategoricalDistribution(values)


def _validate(dimensions: Dimensions, corner: Flat, factory: HydraJobs) -> None:
    """Try each choice and each end of a range before anything trains. That loads every model."""
    settings = factory.job(corner).settings
    for key, dimension in dimensions.items():
        if isinstance(dimension, FloatDistribution) and type(settings.get(key)) is int:
            span = f"int(interval({dimension.low:g},{dimension.high:g}))"
            raise LmexpError(f"{key} takes whole numbers, so write its range as '{key}={span}'.")
        values: Collection[Any] = ends(dimension)
        if isinstance(dimension, CategoricalDistribution):
            values = dimension.choices
        for value in values:
            factory.job(corner | {key: value})
    factory.reader.refuse_unused()


def _tier(data: Dataset) -> Config:
    """Return the first tier of conf/tune.yaml that the list's training tokens fit."""
    tiers = conf_file("tune")["tiers"]
    return next(tier for tier in tiers if data.size("train") <= tier["tokens"])


def _usual_settings(
    tier: Config, start: RunSpec, dimensions: Dimensions, fixed_keys: Collection[str]
) -> dict[str, Any]:
    """Return the values and ranges for what the command leaves open, in the words of overrides."""
    conf = conf_file("tune")
    usual = conf["always"] | tier["space"]
    names_an_optimizer = "optimizer" in fixed_keys
    if "optimizer" in dimensions or (names_an_optimizer and start.optimizer != "adamw"):
        usual |= conf["other_optimizers"]
    optimizer_part = part.of(start, "optimizer")
    if names_an_optimizer and optimizer_part:  # so search around the file's own rate
        rate = 1.0 if start.lr == "auto" else float(start.lr)
        usual["lr"] = f"tag(log,interval({rate / 5:.2g},{rate * 10:.2g}))"
        if "schedule" in optimizer_part.defaults():  # it is schedule-free
            del usual["schedule"]
    return usual


def _limit_context(dimensions: Dimensions, data: Dataset) -> None:
    """A context that is longer than the longest word would only add padding."""
    context = dimensions.get("block_size")
    if isinstance(context, IntDistribution) and not data.is_text:
        longest = int(data.position.max())
        context.high = max(context.low, min(context.high, longest))

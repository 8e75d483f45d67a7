"""Connect lmexp.tune to a command: its overrides and conf/tune.yaml become a space to search."""

from itertools import islice

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna import distributions

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.runner import workers
from lmexp.launch import configs
from lmexp.launch.driver import Driver
from lmexp.models import parsing
from lmexp.parts import part
from lmexp.search.settle import can_fold
from lmexp.search.tune import Space, Tuning, ends
from lmexp.settings.defaults import conf_file, preset_keys
from lmexp.settings.values import Flat
from lmexp.studies import answer
from lmexp.studies.study import names_data
from lmexp.training import cost


def prepare(driver: Driver, given: dict[str, Override]) -> Tuning:
    command, conf = driver.command, conf_file("tune")
    space = _split(driver, given)
    for key in space:
        if key == "seed" or key == "data" or names_data(key):
            raise LmexpError(f"lmexp.tune takes one value of {key}. Give each its own command.")
    # Each end of each range is validated before anything trains, and so each model is loaded.
    first: Flat = {key: ends(dimension)[0] for key, dimension in space.items()}
    start = driver.job(first)
    for key, dimension in space.items():
        continuous = isinstance(dimension, distributions.FloatDistribution)
        if continuous and type(start.settings.get(key)) is int:
            span = "int(interval({:g},{:g}))".format(*ends(dimension))
            raise LmexpError(f"{key} takes whole numbers, so write its range as '{key}={span}'.")
        for value in getattr(dimension, "choices", ends(dimension)):
            driver.job(first | {key: value})
    command.parse.refuse_unused()

    data = load(start.spec.data)
    tier = next(tier for tier in conf["tiers"] if data.size("train") <= tier["tokens"])
    usual = conf["always"] | tier["space"]
    held = {key for key in given if key not in space}
    if "experiment" in held:
        held |= preset_keys(str(given["experiment"].value())) - space.keys()
    if "optimizer" in space or ("optimizer" in held and start.spec.optimizer != "adamw"):
        usual |= conf["other_optimizers"]
        if "optimizer" in held and part.of(start.spec, "optimizer"):  # around the file's own rate
            rate = float(start.spec.lr if start.spec.lr != "auto" else 1)
            usual["lr"] = f"tag(log,interval({rate / 5:.2g},{rate * 10:.2g}))"
    known = {*parsing.SHARED, *command.parse.used}
    added = [f"{k}={v}" for k, v in usual.items() if k in known and k not in {*held, *space}]
    space |= _split(driver, configs.parse(added, driver.context.config_loader))
    if (
        isinstance(context := space.get("block_size"), distributions.IntDistribution)
        and not data.is_text
    ):
        context.high = max(context.low, min(context.high, int(data.position.max())))
    if not space:
        raise LmexpError("Every setting is held fixed, so there is nothing to tune. Remove some.")

    def step_seconds(point: Flat) -> float:
        spec = driver.job(point).spec
        return cost.step_seconds(spec, load(spec.data).vocab)

    foldable = "data.folds" not in held and can_fold(start.settings)
    fixed = {key: value for key, value in start.settings.items() if key in held}
    if "optimizer" not in space:
        fixed["optimizer"] = driver.job(first).spec.optimizer
    return Tuning(
        space=space,
        held=fixed,
        folds=tuple(tier["folds"]) if foldable else (start.spec.data.folds,) * 2,
        budget=command.options.budget,
        workers=workers(command.options),
        seed=start.spec.seed,
        step_seconds=step_seconds,
        choose=lambda: answer(driver.study()).ranking.choice.values,
        began=driver.command.began,
    )


def _split(driver: Driver, overrides: dict[str, Override]) -> Space:
    """Single values join the driver's base, and the rest are returned as dimensions."""
    space = {}
    for key, override in overrides.items():
        if not override.is_sweep_override():
            driver.base[key] = str(override.input_line)
            continue
        try:
            space[key] = dimension_of(override)
        except ValueError as error:
            raise LmexpError(f"{override.input_line} is no range to search: {error}") from error
    return space


def dimension_of(override: Override) -> distributions.BaseDistribution:
    span = override.value()
    if isinstance(span, IntervalSweep):
        assert span.start is not None and span.end is not None
        if isinstance(span.start, int):
            return distributions.IntDistribution(span.start, int(span.end), log="log" in span.tags)
        return distributions.FloatDistribution(span.start, span.end, log="log" in span.tags)
    values = list(islice(override.sweep_iterator(Transformer.encode), configs.MAX_JOBS))
    if isinstance(span, RangeSweep) and values and isinstance(span.step, int):
        return distributions.IntDistribution(min(values), max(values), step=abs(span.step))  # type: ignore[type-var, arg-type]
    return distributions.CategoricalDistribution(values)  # type: ignore[arg-type]

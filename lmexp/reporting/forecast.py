"""A forecast in plain words: what a size that was not trained would reach."""

from contextlib import suppress
from dataclasses import dataclass

from lmexp.answer import Record
from lmexp.errors import LmexpError
from lmexp.reporting import command_lines
from lmexp.reporting.amounts import amount
from lmexp.stats.estimator import Array
from lmexp.stats.forecast import Obstacle
from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Study, trends
from lmexp.studies.trends import Extrapolation
from lmexp.wording import label, listed

MULTIPLES_IN_WORDS = {"2": "Twice", "4": "Four times", "10": "Ten times"}
RATE_FACTORS = (0.5, 1, 2, 4)  # the rates that a suggested sweep tries, around the one it had


@dataclass
class Forecast(Record):
    """What `lmexp forecast` gives. The first three fields are None when it declines."""

    value: float | None
    low: float | None  # the ends of the 90% interval
    high: float | None
    backtest_error: float | None  # by how much the smaller sizes missed the largest run
    summary: str
    notes: list[str]
    next_command: str | None = None  # the sweep that would help

    @property
    def lines(self) -> list[str]:
        lines = [self.summary]
        if self.next_command:
            lines.append(f"  {self.next_command}")
        return lines + self.notes


def forecast(extrapolation: Extrapolation, study: Study | None = None) -> Forecast:
    """Give the forecast, or say why there is none. With `study`, name a sweep that would help."""
    obstacle = extrapolation.obstacle
    if obstacle:
        return _declined(extrapolation, obstacle, study)
    band = extrapolation.band
    losses = extrapolation.trend.predict(extrapolation.target)
    scores = map(band.metric.to_score, losses)
    value, *ends = map(band.metric.within_range, scores)
    low, high = sorted(ends)  # the ends change places if higher is better
    miss = extrapolation.trend.miss
    summary = (
        f"{_target_in_words(extrapolation)} would reach about {amount(value, band)} "
        f"({amount(low, band)} to {amount(high, band)}). "
        f"The same method missed the largest run tried by {amount(miss, band)}."
    )
    notes = _on_fixed_keys(extrapolation) + _on_best_split(extrapolation)
    if extrapolation.rate_unfound:
        notes.append("Some size's best lr was not found, so this is for the rates that were tried.")
    if study and study.sweep.script:
        notes.append("The runs' noise is that of seeds only, and not of the evaluation data.")
    return Forecast(value, low, high, miss, summary, notes)


def _target_in_words(extrapolation: Extrapolation) -> str:
    """Name the target, as in "Four times the steps (steps=80000)"."""
    sizes = _sizes_label(extrapolation, extrapolation.target)
    if len(extrapolation.at) > 1:
        return sizes
    [(key, target)] = extrapolation.at.items()
    multiple = f"{target / extrapolation.trend.sizes.max():.3g}"
    times = MULTIPLES_IN_WORDS.get(multiple, f"{multiple} times")
    noun = "words" if key == FRACTION else key
    return f"{times} the {noun} ({sizes})"


def _sizes_label(extrapolation: Extrapolation, sizes: Array) -> str:
    shown = {}
    for key, size in zip(extrapolation.at, sizes, strict=True):
        shown[key] = f"{size:.0f}" if 100 < size < 1e7 else f"{size:.3g}"
    return label(shown)


def _on_fixed_keys(extrapolation: Extrapolation) -> list[str]:
    if not extrapolation.fixed:
        return []
    return [f"That is with {label(extrapolation.fixed)}."]


def _on_best_split(extrapolation: Extrapolation) -> list[str]:
    """Say how the target's compute is best divided between parameters and tokens."""
    if not _names_parameters_and_tokens(list(extrapolation.at)):
        return []
    trend = extrapolation.trend
    another_split = extrapolation.target * [2, 0.5]
    if not trend.spans(another_split):
        return []  # the runs keep the two in one proportion
    best_split = trend.best_split(extrapolation.target)
    sizes = _sizes_label(extrapolation, best_split)
    score = amount(extrapolation.metric.to_score(trend.value(best_split)), extrapolation.band)
    return [f"The same compute is best split near {sizes}, for about {score}."]


def _names_parameters_and_tokens(keys: list[str]) -> bool:
    """Say whether the product of the sizes is compute. A table's columns may be n_params etc."""
    if len(keys) != 2:
        return False
    first, second = (key.lower() for key in keys)
    return ("param" in first and "token" in second) or ("token" in first and "param" in second)


def _declined(extrapolation: Extrapolation, obstacle: Obstacle, study: Study | None) -> Forecast:
    command = _helpful_sweep(extrapolation, obstacle, study) if study else None
    ending = ":" if command else "."
    summary = f"No forecast: {_obstacle_in_words(extrapolation, obstacle)}{ending}"
    self_tested = obstacle in (Obstacle.UPWARD, Obstacle.FAILED, Obstacle.OVERFITS)
    miss = extrapolation.trend.miss if self_tested else None
    return Forecast(None, None, None, miss, summary, _on_fixed_keys(extrapolation), command)


def _obstacle_in_words(extrapolation: Extrapolation, obstacle: Obstacle) -> str:
    """Say what stands in the way and what to do about it, with no full stop at the end."""
    keys = listed(extrapolation.at)
    match obstacle:
        case Obstacle.FEW:
            return f"there are too few sizes of {keys} to fit a curve and test it. Try five sizes"
        case Obstacle.CONTEXT:
            return "the gains from a longer context end too abruptly to foresee. Train it"
        case Obstacle.TIED:
            return f"the runs keep {keys} in one proportion, and this is another. Vary them apart"
        case Obstacle.UPWARD:
            return (
                f"the {extrapolation.metric.name} gets worse again at the largest {keys}. "
                "It may overfit there, or need another rate"
            )
        case Obstacle.FAILED:
            miss = amount(extrapolation.trend.miss, extrapolation.band)
            return f"the smaller sizes missed the largest by {miss}. Try larger ones"
        case Obstacle.OVERFITS:
            passes = f"{extrapolation.passes:.0f}" if extrapolation.passes else "many"
            return (
                "the model can learn its training words by heart, and that run would see "
                f"each of them {passes} times. It may overfit, and do worse than now. Train it"
            )


def _helpful_sweep(extrapolation: Extrapolation, obstacle: Obstacle, study: Study) -> str | None:
    """Return the sweep that would remove the obstacle, if the target is one of its settings."""
    key, *other_keys = extrapolation.at
    best_run = study.best()
    if other_keys or key not in best_run.settings:
        return None
    size_type = type(best_run.number(key))
    sizes = [*extrapolation.trend.sizes[:, 0], *_sizes_to_add(extrapolation, obstacle)]
    valid_sizes = {size_type(size) for size in sizes} - {0}
    changes = {key: ",".join(map(str, sorted(valid_sizes)))}
    rate = best_run.settings.get("lr")
    if "lr" not in study.keys and isinstance(rate, float):
        changes["lr"] = ",".join(f"{rate * factor:g}" for factor in RATE_FACTORS)
    if obstacle in (Obstacle.UPWARD, Obstacle.OVERFITS) and not best_run.script:
        changes["early_stop"] = "true"
    return command_lines.of_sweep(study.sweep, **changes)


def _sizes_to_add(extrapolation: Extrapolation, obstacle: Obstacle) -> list[float]:
    largest = extrapolation.trend.sizes.max()
    match obstacle:
        case Obstacle.CONTEXT | Obstacle.OVERFITS:
            return list(extrapolation.target)
        case Obstacle.UPWARD:
            return []
        case Obstacle.FAILED:
            return [2 * largest, 4 * largest]
        case _:
            return [largest / divisor for divisor in (16, 8, 4, 2)]


def foreseeable(study: Study, keys: list[str], eps: float, times: int) -> list[Extrapolation]:
    """Extrapolate each of these keys that has a forecast at `times` its largest value."""
    if study.sweep.kind is SweepKind.TUNE or not study.trained:
        return []  # a tuning's trials differ in everything at once
    extrapolations = []
    for key in study.keys:
        if key not in keys or any(key not in run.settings for run in study.trained):
            continue
        largest = max(run.number(key) for run in study.trained)
        # It is refused if a size is 0, or if each configuration has diverged on some seed.
        with suppress(LmexpError):
            extrapolations.append(trends.of_sweep(study, {key: times * largest}, study.band(eps)))
    return [extrapolation for extrapolation in extrapolations if not extrapolation.obstacle]

"""A forecast in plain words: what a size that was not trained would reach."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lmexp.answer import Record
from lmexp.errors import LmexpError
from lmexp.reporting import command_lines
from lmexp.stats import Band
from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Study
from lmexp.studies.trends import Extrapolation, of_sweep
from lmexp.wording import label, listed

CONTEXT = "block_size"  # a power law through 1, 2, 3 and 5 promises 0.12 at 20, and it gains 0


_TIMES = {"2": "Twice", "4": "Four times", "10": "Ten times"}


@dataclass
class Forecast(Record):
    value: float | None  # with its 90% interval; None when it declines
    low: float | None
    high: float | None
    backtest_error: float | None  # by how much the smaller sizes missed the largest run
    summary: str
    notes: list[str]
    next_command: str | None = None  # the sweep that would help

    @property
    def lines(self) -> list[str]:
        return [self.summary, *[f"  {self.next_command}"] * bool(self.next_command), *self.notes]


def _sizes(scale: Extrapolation, sizes: np.ndarray) -> str:
    pairs = zip(scale.at, sizes, strict=True)
    return " ".join(f"{key}={size:{'.0f' if 100 < size < 1e7 else '.3g'}}" for key, size in pairs)


def forecast(scale: Extrapolation, eps: float, study: Study | None = None) -> Forecast:
    trend, target, (key, *others) = scale.trend, scale.target, scale.at
    notes = [f"That is with {label(scale.fixed)}."] if scale.fixed else []
    if obstacle := "context" if study and CONTEXT in scale.at else trend.obstacle(target, eps):
        return _declined(scale, obstacle, notes, study)
    value, *ends = (scale.metric.to_score(figure) for figure in trend.predict(target))
    times, what = f"{target[0] / trend.sizes[:, 0].max():.3g}", _sizes(scale, target)
    if not others:
        more = _TIMES.get(times, f"{times} times")
        what = f"{more} the {'words' if key == FRACTION else key} ({what})"
    summary = (
        f"{what} would reach about {value:.3f} ({min(ends):.3f} to {max(ends):.3f}). "
        f"The same method missed the largest run tried by {trend.miss:.3f}."
    )
    names = " ".join(sorted(scale.at))
    if re.fullmatch(r"(?i)\S*param\S* \S*token\S*", names) and trend.spans(target * [2, 0.5]):
        best = trend.best_split(target)
        notes.append(
            f"The same compute is best split near {_sizes(scale, best)}, for about "
            f"{scale.metric.to_score(trend.value(best)):.3f}."
        )
    if scale.rate_unfound:
        notes.append("Some size's best lr was not found, so this is for the rates that were tried.")
    return Forecast(value, min(ends), max(ends), trend.miss, summary, notes)


def _declined(
    scale: Extrapolation, obstacle: str, notes: list[str], study: Study | None
) -> Forecast:
    keys, tried = listed(scale.at), scale.trend.sizes[:, 0]
    miss = None if obstacle in ("few", "tied", "context") else scale.trend.miss
    why = {
        "few": f"there are too few sizes of {keys} to fit a curve and test it. Try five sizes",
        "context": "the gains from a longer context end too abruptly to foresee. Train it",
        "tied": f"the runs keep {keys} in one proportion, and this is another. Vary them apart",
        "upward": f"the {scale.metric.name} gets worse again at the largest {keys}. More is "
        "of no use until it stops overfitting, or has a rate that suits it",
        "failed": f"the smaller sizes missed the largest by {miss or 0:.3f}. Try larger ones",
    }[obstacle]
    command, key = None, next(iter(scale.at))
    if study and len(scale.at) == 1 and key in (settings := study.best().settings):
        more = tried.max() * 2.0 ** np.array([1, 2] if obstacle == "failed" else range(-4, 1))
        more = scale.target if obstacle == "context" else more
        kind = type(study.best().number(key))
        sizes = sorted({*map(kind, [*tried, *more * (obstacle != "upward")])} - {0})
        changes = {key: ",".join(map(str, sizes))}
        if "lr" not in study.keys and isinstance(rate := settings["lr"], float):
            changes["lr"] = ",".join(f"{rate * times:g}" for times in (0.5, 1, 2, 4))
        changes |= {"early_stop": "true"} if obstacle == "upward" else {}
        command = command_lines.of_sweep(study.sweep, **changes)
    summary = f"No forecast: {why}{':' if command else '.'}"
    return Forecast(None, None, None, miss, summary, notes, command)


def foreseeable(study: Study, keys: list[str], eps: float, times: int) -> list[Extrapolation]:
    """For each key that the sweep varies, and that has a forecast: `times` its largest value."""
    found = []
    for key in (k for k in study.keys if k in keys and k != CONTEXT and study.trained):
        sizes = [run.number(key) for run in study.trained if key in run.settings]
        if (
            study.sweep.kind != SweepKind.TUNE
            and len(sizes) == len(study.trained)
            and min(sizes) > 0
        ):
            with suppress(LmexpError):  # each has diverged on some seed
                found.append(of_sweep(study, {key: times * max(sizes)}, Band(eps)))
    return [scale for scale in found if not scale.trend.obstacle(scale.target, eps)]

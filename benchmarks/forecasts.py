"""lmexp forecast against what training then gives."""

from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import pandas as pd

import lmexp
from benchmarks.harness import NO_WANDB, Bench, NotMeasured, section, swept
from benchmarks.project import project
from lmexp.data.files import BUNDLED
from lmexp.reporting.forecast import Forecast

SGD = "lr=0.05,0.1,0.2,0.4,0.8"
ADAMW = "optimizer=adamw schedule=linear lr=0.001,0.003,0.009,0.027"
TEXT = "data=shakespeare"
FEW = "early_stop=true steps=8000 batch_size=64"
KNOWN = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # the sizes that a forecast sees, in units of the largest
AHEAD = (4, 10)  # and those that it predicts


class Curve(NamedTuple):
    settings: str
    key: str
    largest: int | float

    def sizes(self, factors: tuple[float, ...]) -> str:
        """Return the override that sweeps the key over these multiples of its largest size."""
        whole_or_share = type(self.largest)
        return swept(self.key, [whole_or_share(self.largest * factor) for factor in factors])


# The method was chosen on the curves in even places, and the targets are for the others.
CURVES = [
    Curve(f"{SGD} data=makemore block_size=8", "steps", 16_000),
    Curve(f"{SGD} block_size=5", "steps", 16_000),
    Curve(f"{ADAMW} block_size=6 activation=gelu", "steps", 8000),
    Curve(f"{ADAMW} block_size=4 emb_dim=24 activation=relu dropout=0.1", "steps", 8000),
    Curve(f"{SGD} n_hidden=50 emb_dim=4", "steps", 4000),
    Curve(f"{SGD} data=makemore n_hidden=100 n_layers=2", "steps", 4000),
    Curve(f"{SGD} {TEXT} block_size=6", "steps", 16_000),
    Curve(f"{ADAMW} {TEXT} block_size=8 emb_dim=16 activation=gelu", "steps", 8000),
    Curve(f"{ADAMW} data.fraction=0.2 block_size=5 dropout=0.2", "steps", 2400),
    Curve(f"{ADAMW} data.fraction=0.3 data=makemore", "steps", 2400),
    Curve(f"{ADAMW} model=lstm n_hidden=64 batch_size=64", "steps", 800),
    Curve(f"{ADAMW} model=gru n_hidden=48 batch_size=64", "steps", 480),
    Curve(f"{ADAMW} model=wavenet n_hidden=48 emb_dim=12 block_size=4", "steps", 1600),
    Curve(f"{ADAMW} model=transformer emb_dim=32 n_hidden=48 n_layers=1", "steps", 800),
    Curve(f"{ADAMW} model=residual {TEXT} block_size=5", "steps", 1600),
    Curve(f"{ADAMW} model=lstm {TEXT} n_hidden=64 batch_size=128", "steps", 480),
    Curve(f"{SGD} steps=20000", "n_hidden", 64),
    Curve(f"{SGD} steps=20000 data=makemore block_size=5 activation=relu", "n_hidden", 64),
    Curve(f"{ADAMW} steps=10000 {TEXT} block_size=6 activation=gelu", "n_hidden", 64),
    Curve(f"{ADAMW} steps=10000 {TEXT} block_size=4 emb_dim=16 batch_size=64", "n_hidden", 48),
    Curve(f"{ADAMW} steps=1000 model=lstm batch_size=64", "n_hidden", 16),
    Curve(f"{ADAMW} steps=2000 model=wavenet block_size=4 emb_dim=12", "n_hidden", 32),
    Curve(f"{ADAMW} steps=10000 block_size=5 activation=gelu", "n_hidden", 32),
    Curve(f"{ADAMW} steps=10000 data=makemore n_layers=2", "n_hidden", 32),
    Curve(f"{ADAMW} {FEW} block_size=5 activation=gelu", "data.fraction", 0.1),
    Curve(f"{ADAMW} {FEW} data=makemore block_size=4 dropout=0.1", "data.fraction", 0.1),
    Curve(f"{ADAMW} {FEW} {TEXT} block_size=6 activation=gelu", "data.fraction", 0.1),
    Curve(f"{ADAMW} {FEW} {TEXT} block_size=4 n_hidden=300", "data.fraction", 0.1),
]
TINY_CURVES = [Curve("lr=0.1", "steps", 320), Curve(f"lr=0.1 {TEXT}", "steps", 320)]

# Small lists, on which the larger models can overfit before the sizes ahead. None chose the method.
# Each number keeps one in so many of the bundled names.
SMALL_LISTS = [
    (16, Curve(SGD, "steps", 2000)),
    (16, Curve("lr=0.1", "steps", 2000)),
    (8, Curve("lr=0.1", "steps", 2000)),
    (16, Curve("lr=0.1 n_hidden=30", "steps", 2000)),
    (32, Curve(f"{SGD} block_size=4", "steps", 1600)),
    (8, Curve(f"{ADAMW} block_size=5 activation=gelu", "steps", 1600)),
    (64, Curve(f"{ADAMW} activation=relu", "steps", 320)),
    (8, Curve(f"{SGD} n_layers=2 n_hidden=100", "steps", 3200)),
    (16, Curve(f"{ADAMW} steps=3000 block_size=4", "n_hidden", 16)),
]
TINY_SMALL_LISTS = [(64, Curve("lr=0.1", "steps", 320))]


class Case(NamedTuple):
    """A forecast and its rivals' guesses, beside the loss that training gave."""

    forecast: Forecast
    truth: float
    baselines: dict[str, float]  # by name


def baselines(sizes: pd.DataFrame, losses: pd.Series, target: list[float]) -> dict[str, float]:
    """Guess the loss at the target in two plain ways, from runs with a column for each size.

    The last value is the loss of the largest run, by the product of its sizes. The power law is a
    straight line through the logarithms, fitted by least squares, so it has no floor.
    """
    log_sizes = np.log(sizes.to_numpy(float))  # [runs, keys]
    last_value = losses.iloc[log_sizes.sum(axis=1).argmax()]
    terms = np.column_stack([np.ones(len(log_sizes)), log_sizes])
    factors, *_ = np.linalg.lstsq(terms, np.log(losses.to_numpy(float)), rcond=None)
    power_law = np.exp(factors[0] + factors[1:] @ np.log(target))
    return {"the last value": float(last_value), "a plain power law": float(power_law)}


class Answer(NamedTuple):
    """A case that lmexp did not decline, with the forecast's interval."""

    value: float
    low: float
    high: float
    truth: float
    baselines: dict[str, float]

    @property
    def error(self) -> float:
        return self.error_of(self.value)

    def error_of(self, guess: float) -> float:
        return abs(guess / self.truth - 1)

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2 / self.truth

    @property
    def covered(self) -> bool:
        return self.low <= self.truth <= self.high


def _answers(cases: list[Case]) -> list[Answer]:
    """Leave out the cases in which lmexp declined."""
    answers = []
    for forecast, truth, guesses in cases:
        if forecast.value is None or forecast.low is None or forecast.high is None:
            continue
        answers.append(Answer(forecast.value, forecast.low, forecast.high, truth, guesses))
    return answers


def _report_baselines(bench: Bench, answers: list[Answer]) -> None:
    """Give each baseline's errors on the very cases that lmexp answered."""
    for name in answers[0].baselines:
        errors = [answer.error_of(answer.baselines[name]) for answer in answers]
        bench.line(f"{name}: median error", median(errors), "{:.1%}")
        bench.line(f"{name}: worst error", max(errors), "{:.1%}")


def _at_best_rates(store: Path, sweep: str, key: str) -> pd.Series:
    runs = lmexp.load_runs(store, sweep=sweep).query("status == 'finished'")
    return runs.groupby(key).val_nll.min()


def _forecast_and_train(bench: Bench, curve: Curve, store: Path) -> list[Case]:
    """Return a case for each size ahead."""
    overrides = (*curve.settings.split(), *bench.copy_for(curve.settings), "evals=1", NO_WANDB)
    known = bench.call(lmexp.run_sweep, curve.sizes(KNOWN), *overrides, store=store)
    ahead = bench.call(lmexp.run_sweep, curve.sizes(AHEAD), *overrides, store=store)
    known_losses = _at_best_rates(store, known, curve.key)
    known_sizes = known_losses.index.to_frame()
    cases = []
    for size, truth in _at_best_rates(store, ahead, curve.key).to_dict().items():
        forecast = lmexp.forecast({curve.key: size}, known, store=store)
        cases.append(Case(forecast, truth, baselines(known_sizes, known_losses, [size])))
    return cases


@section
def forecasts(bench: Bench) -> None:
    """28 curves of five sizes, each at its best rate on one seed, at 4 and 10 times the largest."""
    curves = bench.size(CURVES, tiny=TINY_CURVES)
    halves = {"the half that chose the method": curves[::2], "the other half": curves[1::2]}
    store = bench.new_store()
    with project(bench):
        for name, half in halves.items():
            cases = []
            for curve in half:
                cases += _forecast_and_train(bench, curve, store)
            answers = _answers(cases)
            bench.line(f"{name}: answered", len(answers) / len(cases), "{:.0%}", least=0.75)
            covered = fmean(answer.covered for answer in answers)
            bench.line("covered", covered, "{:.0%}", least=0.85)
            error = median(answer.error for answer in answers)
            bench.line("median error", error, "{:.1%}", most=0.01)
            bench.line("worst error", max(answer.error for answer in answers), "{:.1%}")
            half_width = median(answer.half_width for answer in answers)
            bench.line("median half-width", half_width, "{:.1%}", most=0.03)
            _report_baselines(bench, answers)


@section
def overfitting(bench: Bench) -> None:
    """Nine curves on small lists, where a forecast should cover the truth or decline."""
    names = BUNDLED.read_text("utf-8").split()
    store = bench.new_store()
    cases = []
    for stride, curve in bench.size(SMALL_LISTS, tiny=TINY_SMALL_LISTS):
        path = bench.folder / f"every{stride}.txt"
        path.write_text("\n".join(names[::stride]), "utf-8")
        on_list = curve._replace(settings=f"{curve.settings} data.path={path}")
        cases += _forecast_and_train(bench, on_list, store)
    answers = _answers(cases)
    missed = sum(not answer.covered for answer in answers)
    bench.line(f"of {len(cases)} forecasts, answered", len(answers), "{}", least=1)
    bench.line("answered, and missed the truth", missed, "{}", most=1)


@section
def scaling(bench: Bench) -> None:
    """Gadre et al.'s runs of 1.4 and 6.9 billion parameters, from those of at most 412 million."""
    if not bench.scaling:
        raise NotMeasured("give their table with --scaling")
    table = pd.read_csv(bench.scaling)
    small = table[table.parameters < 5e8]
    large = table[table.parameters > 5e8]
    cases = []
    for run in large.itertuples():
        known = small[small.training_set == run.training_set]
        at = {"parameters": run.parameters, "tokens": run.tokens}
        forecast = lmexp.forecast(at, table=known, metric="c4_val_loss")
        guesses = baselines(known[list(at)], known.c4_val_loss, list(at.values()))
        cases.append(Case(forecast, run.c4_val_loss, guesses))

    answers = _answers(cases)
    covered = sum(answer.covered for answer in answers)
    bench.line(f"covered, of {len(cases)}", covered, "{}", least=5)
    errors = [answer.error for answer in answers]
    bench.line("median error", median(errors), "{:.1%}", most=0.02)
    bench.line("worst error", max(errors), "{:.1%}", most=0.05)
    half_width = median(answer.half_width for answer in answers)
    bench.line("median half-width", half_width, "{:.1%}", most=0.06)
    _report_baselines(bench, answers)

"""From a sweep to its curves: which runs are compared with which, and at what settings."""

import math
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from lmexp.analysis import sentences, verdicts
from lmexp.analysis.statistics import Losses, cross_fit
from lmexp.analysis.study import Entry, Study, grouped
from lmexp.analysis.verdicts import Point
from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.runs.records import Run
from lmexp.runs.store import WORDS
from lmexp.terminal import label, literal

EPS = 0.01
SIZES = ("block_size", "emb_dim", "n_hidden", "n_layers", "steps", "batch_size")
TUNED = ("lr", "weight_decay")


@dataclass
class Curve:
    """The verdict on one key, with every other varied key held at the values in `fixed`."""

    key: str
    fixed: dict[str, Any]
    ordered: bool
    eps: float
    plateau: Any
    winner: Any
    provisional: bool
    values: list[Point]
    summary: str
    warnings: list[str]
    settle: str | None  # the command that should decide what is undecided
    data_id: str

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def judged_keys(study: Study) -> list[str]:
    """The keys that a sweep asks about. A tuned key is one only when nothing else varies."""
    if len(study.trained) < 2:
        return []
    keys = [key for key in study.keys if not key.startswith("data.") and key != "task"]
    return [key for key in keys if key not in TUNED] or keys


def every_curve(study: Study, eps: float = EPS) -> dict[str, list[Curve]]:
    return {key: found for key in judged_keys(study) if (found := _curves(study, key, eps))}


def curves(study: Study, key: str, eps: float = EPS) -> list[Curve]:
    if key.startswith("data.") and key in study.keys:
        raise LmexpError(
            f"Runs on different data or splits cannot be compared, so {key} has no verdict."
        )
    if key not in study.keys:
        varied = f"It varies {', '.join(study.keys)}" if study.keys else "It varies no setting"
        raise LmexpError(
            f"Sweep {study.sweep.id} does not vary {key}. {varied}; name another with --sweep."
        )
    if not (found := _curves(study, key, eps)):
        raise LmexpError(
            f"Sweep {study.sweep.id} has no trained runs that differ only in {key}, or too few "
            f"validation words to compare them. {' '.join(study.troubles())}"
        )
    return found


def _curves(study: Study, key: str, eps: float) -> list[Curve]:
    if not 0 < eps < math.inf:
        raise LmexpError(f"eps={eps} is not valid. Give a gain above 0, in nats, such as 0.01.")
    tuned = [other for other in study.keys if other in TUNED and other != key]
    fixed = [other for other in study.keys if other not in (key, *tuned)]
    found = []
    for values, entries in grouped(study.entries, fixed).items():
        runs = [entry.run for entry in entries if entry.run and entry.run.trained]
        if len(grouped(entries, [key])) < 2 or len({run.data for run in runs}) != 1:
            continue
        tokens = study.store.tensors(runs[0], WORDS)["tokens"]
        if len(tokens) > 1:
            found.append(
                _curve(
                    study, key, eps, dict(zip(fixed, values, strict=True)), tuned, entries, tokens
                )
            )
    return found


def _curve(
    study: Study,
    key: str,
    eps: float,
    fixed: dict[str, Any],
    tuned: list[str],
    entries: list[Entry],
    tokens: Array,
) -> Curve:
    by_value = {value: some for (value,), some in grouped(entries, [key]).items()}
    if all(isinstance(value, int | float) for value in by_value):
        by_value = dict(sorted(by_value.items()))
    tunings = {value: _tune(study, some, tuned) for value, some in by_value.items()}
    losses = {value: tuning[0] for value, tuning in tunings.items()}
    is_size = key in SIZES
    judgement = (
        verdicts.ordered(losses, tokens, eps) if is_size else verdicts.unordered(losses, tokens)
    )

    edges, improving, used = [], [], []
    for point in judgement.points:
        _, point.tuned, runs = tunings[point.value]
        if not runs:
            continue
        used += runs
        point.train_nll = fmean(run.metrics["train_nll"] for run in runs)
        if fmean(run.metrics.get("late_gain", 0) for run in runs) > eps / 2:
            improving.append(literal(point.value))
        for name in tuned:
            grid = {e.values[name] for e in by_value[point.value]} - {"auto"}
            # Nothing lies below a weight decay of zero.
            if at_edge := {t[name] for t in point.tuned} & {
                min(grid, default=0),
                max(grid, default=0),
            } - {0}:
                edges.append(f"{label({name: min(at_edge)})} for {label({key: point.value})}")
    warnings = study.troubles(entries) + sentences.cautions(key, edges, improving)
    seeds = min(point.seeds for point in judgement.points if point.seeds)
    summary, settle = sentences.summarise(key, judgement, is_size, eps, tuned, used, study.sweep)
    return Curve(
        key=key,
        fixed=fixed,
        ordered=is_size,
        eps=eps,
        plateau=judgement.answer if is_size else None,
        winner=None if is_size else judgement.answer,
        provisional=seeds < 2,
        values=judgement.points,
        summary=summary,
        warnings=warnings,
        settle=settle,
        data_id=used[0].data,
    )


def _tune(
    study: Study, entries: list[Entry], tuned: list[str]
) -> tuple[Losses, list[dict[str, Any]], list[Run]]:
    """One value's losses at its own best settings, those settings, and their runs."""
    runs = {
        setting: [entry.run for entry in some if entry.run and entry.run.trained]
        for setting, some in grouped(entries, tuned).items()
    }
    # A rate that survives on one seed in three must not win on that seed's luck.
    most = max(map(len, runs.values()))
    if not most:
        return {}, [], []
    candidates = {
        setting: {r.settings["seed"]: np.array(study.store.tensors(r, WORDS)["nll"]) for r in some}
        for setting, some in runs.items()
        if len(some) == most
    }
    losses, chosen = cross_fit(candidates)
    chosen = list(dict.fromkeys(chosen))
    settings = [dict(zip(tuned, setting, strict=True)) for setting in chosen if tuned]
    return losses, settings, [run for setting in chosen for run in runs[setting]]

"""Pools the folds of a cross-validated run into one result."""

from collections.abc import Sequence

import numpy as np

from lmexp.store.records import Row
from lmexp.training.result import Result, finite, summarise


def pooled(folds: Sequence[Result], sizes: Sequence[float]) -> Result:
    """Return a result with every fold's validation words, and the first fold's weights.

    `sizes` counts each fold's validation tokens. If any fold diverged, the run has.
    """
    first = folds[0]
    if len(folds) == 1:
        return first
    for fold in folds:
        if fold.diverged:
            return Result(fold.history, fold.metrics, diverged=True)

    histories = [fold.history for fold in folds]
    history = [_pooled_row(rows, sizes) for rows in zip(*histories, strict=True)]
    train_nll = _mean([fold.metrics.train_nll for fold in folds], sizes)
    val_nll = _mean([fold.metrics.val_nll for fold in folds], sizes)
    metrics = summarise(history, train_nll, val_nll)
    metrics.kept_step = first.metrics.kept_step
    word_nll = np.concatenate([fold.word_nll for fold in folds if fold.word_nll is not None])
    return Result(history, metrics, weights=first.weights, word_nll=word_nll, opening=first.opening)


def _pooled_row(rows: Sequence[Row], sizes: Sequence[float]) -> Row:
    """Average the folds' rows for one step."""
    pooled_row: Row = {}
    for name, value in rows[0].items():
        if name in ("step", "lr"):  # these are the same in every fold, and averaging would round
            pooled_row[name] = value
        else:
            pooled_row[name] = _mean([row.get(name) for row in rows], sizes)
    return pooled_row


def _mean(values: Sequence[float | None], sizes: Sequence[float]) -> float | None:
    """Return the weighted mean, or None if any value is missing."""
    return finite(np.average(np.array(values, float), weights=sizes))

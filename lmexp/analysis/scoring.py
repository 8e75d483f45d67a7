"""One model's NLL on a split, taken apart."""

from itertools import product
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Split
from lmexp.model import ngram
from lmexp.runs.model import Model

LAST_POSITION = 16  # later characters are counted together
_WEIGHTS = np.linspace(0, 1, 51)


def _part(nll: Array) -> dict[str, Any]:
    return {"nll": float(nll.mean()) if len(nll) else None, "examples": len(nll)}


def _mix(network: Array, counts: Array, weight: float) -> Array:
    return -np.log(weight * network + (1 - weight) * counts + 1e-300)


def _fit(network: Array, counts: Array) -> tuple[int, float]:
    """The row of `counts` and the network's weight that mix best."""
    pairs = product(range(len(counts)), _WEIGHTS)
    return min(pairs, key=lambda pair: _mix(network, counts[pair[0]], pair[1]).sum())


def _mixture(model: Model, split: Split) -> dict[str, Any]:
    """Bengio's mixture. The network smooths the counts, so their back-off is fitted again with
    its weight: on validation for test words, and on the other half for validation words."""
    data, (context, backoff) = model.data, ngram.tune(model.data)
    backoffs = np.array(ngram.BACKOFFS)[:, None]
    both = {
        s: (np.exp(-model.example_nll(s)), ngram.probabilities(data, s, context, backoffs))
        for s in {"val", split}
    }
    (val_network, val_counts), (network, counts) = both["val"], both[split]
    odd, whole = data.val_word % 2 == 1, slice(None)
    folds: Any = [(odd, ~odd), (~odd, odd)] if split == "val" else [(whole, whole)]
    mixed, weights = np.empty((2, len(network)))
    for fitted, scored in folds:
        row, weight = _fit(val_network[fitted], val_counts[:, fitted])
        mixed[scored], weights[scored] = _mix(network[scored], counts[row, scored], weight), weight
    return {
        "ngram_nll": float(-np.log(counts[ngram.BACKOFFS.index(backoff)]).mean()),
        "mixed_nll": float(mixed.mean()),
        "network_weight": float(weights.mean()),
    }


def evaluate(model: Model, split: Split, mix: bool) -> dict[str, Any]:
    data, nll = model.data, model.example_nll(split)
    words, known = data.words(split), set(data.words("train"))
    seen = np.repeat([word in known for word in words], [len(word) + 1 for word in words])
    position = np.minimum(data.position[data.spans[split]] + 1, LAST_POSITION)
    return {
        "id": model.id,
        "split": split,
        **_part(nll),
        "perplexity": float(np.exp(nll.mean())),
        "seen": _part(nll[seen]),
        "unseen": _part(nll[~seen]),
        "by_position": [
            {"position": int(p)} | _part(nll[position == p]) for p in np.unique(position)
        ],
    } | (_mixture(model, split) if mix else {})

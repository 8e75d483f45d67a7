"""One model's NLL on a split, taken apart."""

from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Split
from lmexp.model import ngram
from lmexp.runs.model import Model

LAST_POSITION = 16  # later characters are counted together
_WEIGHTS = np.linspace(0, 1, 101)


def _part(nll: Array) -> dict[str, Any]:
    return {"nll": float(nll.mean()) if len(nll) else None, "examples": len(nll)}


def _mix(network: Array, counts: Array, weight: Any) -> Array:
    return -np.log(weight * network + (1 - weight) * counts + 1e-300)


def _best_weight(network: Array, counts: Array) -> float:
    return float(min(_WEIGHTS, key=lambda weight: _mix(network, counts, weight).sum()))


def _mixture(model: Model, split: Split) -> dict[str, Any]:
    """Bengio's mixture. Test words get the weight fitted on validation; each half of the
    validation words gets the weight fitted on the other half."""
    data, settings = model.data, ngram.tune(model.data)
    both = {
        s: (np.exp(-model.example_nll(s)), ngram.probabilities(data, s, *settings))
        for s in {"val", split}
    }
    network, counts = both["val"]
    if split == "val":
        odd = data.val_word % 2 == 1
        weight = np.where(odd, *(_best_weight(network[half], counts[half]) for half in (~odd, odd)))
    else:
        weight = np.array(_best_weight(network, counts))
    return {
        "ngram_nll": float(-np.log(both[split][1]).mean()),
        "mixed_nll": float(_mix(*both[split], weight).mean()),
        "network_weight": float(weight.mean()),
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

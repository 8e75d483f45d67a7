"""Where the model puts each character."""

import unicodedata

import numpy as np
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting.figures.style import FAINT, colour, legend_below, legible, panels, styled
from lmexp.store.datasets import stored_audit
from lmexp.store.folder import Store
from lmexp.store.records import Run

MAX_LABELS = 70
FREQUENT = 1000  # words among which neighbours are sought


def is_vowel(character: str) -> bool:
    return unicodedata.normalize("NFD", character.lower())[0] in "aeiouæøœ"


def _words(vectors: Array, words: list[str], counts: list[int] | None) -> Figure:
    """Frequent words, each with the others that point most nearly its way."""
    by_count = np.argsort(-np.array(counts or [0] * len(words)), kind="stable")
    common = [i for i in by_count[: 4 * FREQUENT] if words[i].isalpha()][:FREQUENT] or [by_count[0]]
    directions = vectors[common] / (np.linalg.norm(vectors[common], axis=1, keepdims=True) + 1e-9)
    shown = np.unique(np.geomspace(1, min(len(common), 300), 18).astype(int)) - 1
    figure, (ax,) = panels(1)
    figure.set_size_inches(6.4, 1 + 0.27 * len(shown))
    for row, i in enumerate(shown):
        nearest = [j for j in np.argsort(-directions @ directions[i]) if j != i][:4]
        ax.text(0, -row, legible(words[common[i]], 14), weight="bold", va="center")
        for column, j in enumerate(nearest, 1):
            ax.text(column, -row, legible(words[common[j]], 12), color=colour(0), va="center")
    ax.set(title="Frequent words and their nearest neighbours", xlim=(0, 5), ylim=(-len(shown), 1))
    ax.set_axis_off()
    return figure


@styled
def embeddings(store: Store, run: Run) -> Figure:
    """The commonest characters get labels."""
    model, audit = Model(store, run), stored_audit(store, run.data)
    if not run.embedding:
        raise LmexpError(f"Run {run.id} has no nn.Embedding of its tokens. Name a run that has.")
    counts = audit["character_counts"] if audit else None
    if run.settings["data.unit"] == "word":
        return _words(model.weights[run.embedding][1:].astype(float), list(model.alphabet), counts)
    figure, (ax,) = panels(1)
    figure.set_size_inches(6, 5)
    points, names = model.weights[run.embedding].astype(float), ["dimension 1", "dimension 2"]
    title = "Character embeddings"
    if points.shape[1] > 2:
        u, s, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        title += f", {points.shape[1]} dimensions by PCA"
        names = [f"component {i + 1} ({s[i] ** 2 / (s**2).sum():.0%} of variance)" for i in (0, 1)]
        points = u[:, :2] * s[:2]
    elif points.shape[1] == 1:
        points, names[1] = np.column_stack([points, np.arange(len(points))]), "token number"

    common = np.argsort(-np.array(counts or [0] * len(model.alphabet)), kind="stable") + 1
    x, y = points.T
    ax.scatter(x, y, s=6, color=FAINT, linewidths=0, rasterized=len(common) > 500)
    span, placed = np.ptp(points, axis=0) + 1e-9, list[tuple[np.ndarray, float]]()
    for token in [0, *common[: 10 * MAX_LABELS]]:
        character = (
            model.alphabet[token - 1]
            if token
            else "."
            if run.settings["data.kind"] == "list"
            else "¶"
        )
        text = "␣" if character == " " else legible(character)
        at, half = points[token] / span, 0.012 + 0.009 * len(text)
        crowded = any((abs(at - other) < [half + width, 0.045]).all() for other, width in placed)
        if len(placed) > MAX_LABELS or (crowded and len(common) > MAX_LABELS):
            continue
        placed.append((at, half))
        shade = colour(6 if not token else 1 if is_vowel(character) else 0)
        shape = "circle" if len(text) == 1 and not is_vowel(character) else "square"
        box = {"boxstyle": f"{shape},pad=0.2", "fc": shade, "ec": "white", "alpha": 0.9}
        ax.text(
            x[token],
            y[token],
            text,
            zorder=4 - len(placed) / (MAX_LABELS + 2),
            color="white",
            ha="center",
            va="center",
            bbox=box,
            size=10 if len(text) == 1 else 6.5,
        )
    for marker, rank, name in [("s", 1, "vowel"), ("o", 0, "other"), ("o", 6, "boundary")]:
        ax.plot([], marker, color=colour(rank), label=name)
    legend_below(ax, 3)
    ax.margins(0.08)
    ax.set(title=title, xlabel=names[0], ylabel=names[1])
    return figure
